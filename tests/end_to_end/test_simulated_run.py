"""One simulated run, written as CUDA, as ROCm and in both XPU layouts."""

import gzip
from collections import Counter

import pytest
from pandas.testing import assert_frame_equal

import stepscope
import stepscope_cuda
import stepscope_rocm
import stepscope_xpu
from simulation.dialects import KERNELS, as_cuda, as_new_xpu, as_old_xpu, as_rocm
from simulation.run import Run
from stepscope import table
from trace_file import column, load_one

RUN = Run()
DIALECTS = {"cuda": as_cuda, "rocm": as_rocm, "old_xpu": as_old_xpu, "new_xpu": as_new_xpu}
KIND_OF_KERNEL = {name: kind for kind, names in KERNELS.items() for name in names}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    for dialect, write in DIALECTS.items():
        (folder / f"{dialect}.json").write_text(write(RUN))
    return folder


@pytest.fixture(scope="module")
def traces(folder):
    return {dialect: load_one(folder / f"{dialect}.json") for dialect in DIALECTS}


def without_vendor_words(name, trace, **options):
    found = table(name, trace, **options)
    if name == "devices":
        return found.drop(columns=["vendor", "name"])
    if name == "kernels":
        return found.assign(name=found["name"].map(KIND_OF_KERNEL)).drop(columns="tensor_cores")
    if name == "operators":
        return found[found["kind"] != "runtime"].reset_index(drop=True)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["old_xpu", "new_xpu"])
@pytest.mark.parametrize("name", ["steps", "devices", "kernels", "operators", "timelines"])
def test_xpu_gives_the_tables_of_cuda(traces, layout, name):
    for options in [{}, {"by_shape": True}] if name == "operators" else [{}]:
        on_cuda = without_vendor_words(name, traces["cuda"], **options)

        assert len(on_cuda)
        assert_frame_equal(without_vendor_words(name, traces[layout], **options), on_cuda)


def test_rocm_gives_the_steps_of_cuda(traces):
    on_rocm, on_cuda = (table("steps", traces[vendor]) for vendor in ("rocm", "cuda"))

    assert_frame_equal(on_rocm, on_cuda.assign(device=on_cuda["device"] + 2))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_tables_hold_what_was_simulated(traces, dialect):
    by_kind, by_operator = Counter(), Counter()
    for work in RUN.work:
        by_kind[work.kind] += work.device_ns[1] - work.device_ns[0]
        by_operator[work.scope.name] += work.device_ns[1] - work.device_ns[0]
    kernels = without_vendor_words("kernels", traces[dialect])
    operators = table("operators", traces[dialect]).query("device_self_ns > 0")
    launches = traces[dialect].timeline("Launch Summary")

    assert column(kernels, "total_ns") == {kind: by_kind[kind] for kind in KERNELS}
    assert column(kernels, "family") == {
        "matmul": "matmul",
        "attention": "attention",
        "layer_norm": "normalisation",
        "gelu": "elementwise",
        "mean": "reduction",
        "adam": "optimiser",
        "all_reduce": "collective",
    }
    assert column(operators, "device_self_ns") == by_operator
    assert launches["count"].sum() == len(RUN.work)
    assert launches["longest_ns"].max() == max(w.call_ns[1] - w.call_ns[0] for w in RUN.work)
    assert not [one for one in traces[dialect].diagnostics if one.warning]


def test_a_collection_may_mix_vendors(folder):
    traces = stepscope.load([folder / "cuda.json", folder / "new_xpu.json"])

    assert list(map(type, traces.values())) == [stepscope_cuda.CudaTrace, stepscope_xpu.XpuTrace]
    assert table("devices", traces)["vendor"].tolist() == ["cuda", "xpu"]


@pytest.mark.parametrize(
    ("package", "write"),
    [(stepscope_rocm, as_rocm), (stepscope_xpu, as_new_xpu)],
)
def test_a_plugins_sample_is_this_run_and_says_that_it_is_simulated(package, write):
    sample = package.plugin.stepscope_sample()

    assert gzip.decompress(sample.path.read_bytes()).decode() == write(RUN)
    assert "simulated" in sample.description
