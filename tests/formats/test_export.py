import gzip
import json
from collections import defaultdict
from decimal import Decimal

import pandas as pd
import pytest

import stepscope
from places import RECORDINGS, STORED_EXPORTS
from simulation.dialects import as_cuda
from simulation.run import Run
from stepscope import algebra
from stepscope.formats.xplane.space import XSpace
from trace_file import TraceFile, column, counts, load_one

TABLES = ("steps", "devices", "kernels", "operators", "timelines", "diagnostics")
ENDINGS = ("json", "xplane.pb", "parquet")
formats = pytest.mark.parametrize("ending", ENDINGS)


def assert_same_tables(found, expected, **selection):
    for name in TABLES:
        wanted = stepscope.table(name, expected, **selection)
        pd.testing.assert_frame_equal(stepscope.table(name, found), wanted, obj=name)


def loaded(path, **options):
    """Leave out the diagnostics about the set of files, which an export does not keep."""
    return stepscope.TraceCollection(dict(stepscope.load(path, **options)))


def write_job(folder):
    """Two ranks whose clocks have different bases."""
    folder.mkdir()
    for rank, base_ns in enumerate((1_700_000_000_000_005_000, 1_700_000_000_000_000_000)):
        file = TraceFile(folder / f"{rank}.json")
        file.metadata = {"baseTimeNanoseconds": base_ns, "distributedInfo": {"rank": rank}}
        for number, start in ((3, 1), (4, 101)):
            file.step(number, start, start + 100)
            file.annotation("forward", start + 5, start + 60)
            file.operator(
                "aten::mm", start + 10, start + 30, args={"Input Dims": [[2, 3]], "ok": True}
            )
            file.kernel("sgemm", start + 40, start + 130 + rank, file.call(start + 12, start + 20))
        file.write()
    return folder


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path / "job")


@formats
@pytest.mark.parametrize("source", ["simulated", "jax", "tensorflow_loop"])
def test_an_export_reads_back_to_the_same_tables(tmp_path, command, source, ending):
    path = RECORDINGS / source
    if source == "simulated":
        (path := tmp_path / "simulated.json").write_text(as_cuda(Run()))

    assert command("export", path, "-o", tmp_path / f"out.{ending}").status == 0

    assert_same_tables(stepscope.load(tmp_path / f"out.{ending}"), loaded(path))


@pytest.mark.parametrize("name", ["tf2_v100", "jax_tpu_v6e", "jax_mi300"])
@pytest.mark.slow
def test_so_does_that_of_a_reference_trace(shared, tmp_path, name):
    traces = stepscope.load(shared / "xplane" / f"{name}.xplane.pb")
    for ending in ENDINGS:
        stepscope.export(traces, tmp_path / f"out.{ending}")

        assert_same_tables(stepscope.load(tmp_path / f"out.{ending}"), traces)


@formats
@pytest.mark.slow
def test_several_inputs_make_one_file_that_keeps_their_ranks_and_args(job, command, ending):
    command("export", *job.iterdir(), "-o", out := job.with_name(f"out.{ending}"))

    back = stepscope.load(out)

    assert_same_tables(back, loaded(job))
    events = back[1].events
    assert back[1].args(events.index[events["name"] == "aten::mm"])[0] == {
        "Input Dims": [[2, 3]],
        "ok": True,
    }
    assert [trace.base_time_ns % 10_000 for trace in back.values()] == [5_000, 0]


@formats
def test_a_selection_reads_back_as_the_tables_of_that_selection(job, command, ending):
    command(
        "export", job, "--rank", 1, "--steps", "3:4", "-o", out := job.with_name(f"out.{ending}")
    )

    assert_same_tables(stepscope.load(out), loaded(job), rank=1, steps=range(3, 4))


@formats
@pytest.mark.slow
def test_totals_read_back_with_their_counts_and_a_warning(job, command, ending):
    command("export", job, "--aggregate", "-o", out := job.with_name(f"out.{ending}"))

    result = command("kernels", out, "--format", "json")

    assert [(row["calls"], row["total_ns"]) for row in result.json] == [(2, 182), (2, 180)]
    assert "aggregated" in result.err
    totals = {rank: algebra.aggregate(trace) for rank, trace in loaded(job).items()}
    assert_same_tables(stepscope.load(out), stepscope.TraceCollection(totals))


def test_totals_in_xplane_use_the_formats_own_fields(job, command):
    command("export", job, "--rank", 0, "--aggregate", "-o", out := job.with_name("out.xplane.pb"))

    host = XSpace.FromString(out.read_bytes()).planes[1]
    kinds = host.event_metadata
    children = {
        kind.name: [kinds[child].name for child in kind.child_id] for kind in kinds.values()
    }
    assert host.name == b"/host:CPU"
    assert {event.num_occurrences for event in host.lines[0].events} == {2}
    assert children[b"forward"] == [b"aten::mm"]


EDITS = {
    "two ranks": lambda first, second: algebra.sort(algebra.merge(first, second)),
    "twice the same": lambda first, _: algebra.merge(first, first),
    "no device": lambda first, _: algebra.remove_planes(first, "device 0"),
    "no host": lambda first, _: algebra.remove_planes(first, "host"),
    "a stat": lambda first, _: algebra.set_stat(first, 0, "note", [1, None]),
    "nothing": lambda first, _: algebra.select_time(first, 900, 999),
}


@formats
@pytest.mark.parametrize("edit", EDITS)
def test_what_the_algebra_made_reads_back(job, edit, ending):
    made = EDITS[edit](*loaded(job).values())

    stepscope.export(made, out := job.with_name(f"out.{ending}"))

    assert_same_tables(stepscope.load(out), made)


@formats
@pytest.mark.slow
def test_a_chosen_step_marker_is_kept_and_another_may_be_chosen(job, command, ending):
    out = job.with_name(f"out.{ending}")
    command("export", job, "--step-marker", "^forward$", "-o", out)

    assert_same_tables(stepscope.load(out), loaded(job, step_marker="^forward$"))
    again = stepscope.table("steps", stepscope.load(out, step_marker="ProfilerStep"))
    pd.testing.assert_frame_equal(again, stepscope.table("steps", loaded(job)))


def test_a_plugin_installed_later_gets_its_columns_and_its_trace(job):
    stepscope.export(loaded(job, registry=stepscope.Registry(discover=False)), job / "out.parquet")

    class Dims:
        STEPSCOPE_API = 1

        @stepscope.hookimpl
        def stepscope_event_fields(self):
            return [stepscope.EventField("dims", "Input Dims", str)]

    trace = stepscope.load(job / "out.parquet", registry=stepscope.Registry([Dims()]))[0]

    assert trace.events["dims"].dropna().tolist() == ["[[2, 3]]"] * 2
    assert (trace.vendor, "no_plugin" in counts(trace)) == ("cuda", False)
    assert len(trace.timeline("Launch Summary")) == 2


def test_json_has_named_tracks_on_one_clock_and_flows_between_their_events(job, command):
    command("export", job, "-o", out := job.with_name("out.json.gz"))

    entries = json.loads(gzip.decompress(out.read_bytes()), parse_float=Decimal)["traceEvents"]

    names = {entry["args"]["name"] for entry in entries if entry["name"].endswith("_name")}
    assert {"device 0 [rank 1]", "Steps", "Name Scopes", "Framework Ops", "Launch Summary"} <= names
    slices = [entry for entry in entries if entry["ph"] == "X"]
    first_steps = [one["ts"] for one in slices if one["cat"] != "derived" and "#3" in one["name"]]
    assert first_steps == [Decimal("5.001"), Decimal("0.001")]
    name_at = {(one["tid"], one["ts"]): one["name"] for one in slices}
    flows = defaultdict(list)
    for entry in entries:
        if entry["ph"] in "sf":
            flows[entry["id"]].append(name_at[entry["tid"], entry["ts"]])
    assert list(flows.values()) == [["cudaLaunchKernel", "sgemm"]] * 4


def test_json_that_was_saved_again_in_another_order_reads_the_same(tmp_path):
    out, traces = tmp_path / "out.json", loaded(RECORDINGS / "jax")
    stepscope.export(traces, out)

    out.write_text(json.dumps(dict(reversed(json.loads(out.read_text()).items()))))

    assert_same_tables(stepscope.load(out), traces)


def test_events_that_overlap_in_part_get_tracks_of_their_own(file):
    file.operator("a", 0, 20)
    file.event("python_function", "frame", 10, 30)

    stepscope.export(file.load(), out := file.path.with_name("out.json"))

    track = {
        entry["name"]: entry.get("tid") for entry in json.loads(out.read_text())["traceEvents"]
    }
    assert track["a"] != track["frame"]
    assert load_one(out).events["line"][:2].nunique() == 1


def test_parquet_is_a_plain_table_of_events(job):
    stepscope.export(loaded(job), job / "out.parquet")

    kernels = pd.read_parquet(job / "out.parquet").query("role == 'kernel' and rank == 1")

    columns = ["plane", "line_name", "step", "duration_ns", "family"]
    assert kernels[columns].iloc[0].tolist() == ["device 0", "stream 7", 3, 91, "matmul"]


@pytest.mark.parametrize("target", ["job/0.json", "link.json"])
def test_an_input_is_never_replaced(job, command, target):
    (job.parent / "link.json").symlink_to(job / "0.json")
    before = (job / "0.json").read_bytes()

    result = command("export", job, "--rank", 1, "-o", job.parent / target)

    assert (result.status, "among the inputs" in result.err) == (2, True)
    with pytest.raises(stepscope.StepscopeError, match="among the inputs"):
        stepscope.export(loaded(job), job.parent / target)
    assert (job / "0.json").read_bytes() == before


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(job, command, monkeypatch):
    monkeypatch.setattr("stepscope.formats.export.xplane._LARGEST_FILE", 3_000)
    (out := job.with_name("out.xplane.pb")).write_text("old")

    result = command("export", job, "-o", out)

    assert (result.status, "2 GB" in result.err) == (2, True)
    assert (out.read_text(), sorted(job.parent.iterdir())) == ("old", [job, out])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "out.txt"], "extension"),
        (["-o", "o.json", "--steps", "9:"], "no step"),
        (["-o", "o.json", "--rank", 7], "no rank"),
    ],
)
def test_bad_usage_writes_nothing(job, command, monkeypatch, arguments, cause):
    monkeypatch.chdir(job.parent)

    result = command("export", job, *arguments)

    assert (result.status, cause in result.err, list(job.parent.iterdir())) == (2, True, [job])


@formats
def test_a_cut_off_export_is_refused_unless_it_is_json(job, command, ending):
    command("export", job, "-o", out := job.with_name(f"out.{ending}"))
    out.write_bytes(out.read_bytes()[:-300])

    result = command("steps", out)

    assert (result.status, "cut off" in result.err) == (0 if "json" in ending else 2, True)


def test_a_later_format_version_asks_for_an_upgrade(job, command):
    command("export", job, "-o", out := job.with_name("out.json"))
    out.write_text(out.read_text().replace('"version": 1', '"version": 2', 1))

    assert "format version 2" in command("steps", out).err


def test_a_parquet_table_is_not_taken_for_a_trace(job, command):
    command("steps", job, "-o", out := job.with_name("steps.parquet"))

    assert "not a trace" in command("steps", out).err


@formats
@pytest.mark.slow
def test_the_tables_that_read_args_survive_an_export(shared, tmp_path, ending):
    traces = loaded(shared / "cuda/h100_memory_stack.json.gz")

    stepscope.export(traces, tmp_path / f"export.{ending}")

    again = stepscope.load(tmp_path / f"export.{ending}")
    for name in ("kernels", "memory", "modules", "roofline", "gaps", "phases"):
        wanted = stepscope.table(name, traces)
        assert len(wanted)
        pd.testing.assert_frame_equal(stepscope.table(name, again), wanted, obj=name)


@formats
def test_files_of_format_version_1_open_whole(ending):
    """They are exports of `write_job`, and are never written again."""
    traces = stepscope.load(STORED_EXPORTS / f"version_1.{ending}")

    steps = stepscope.table("steps", traces)
    assert steps[["rank", "step", "duration_ns", "device_compute_ns"]].to_numpy().tolist() == [
        [0, 3, 130, 90],
        [0, 4, 100, 90],
        [1, 3, 131, 91],
        [1, 4, 100, 91],
    ]
    by_shape = stepscope.table("operators", traces, rank=1, by_shape=True)
    assert column(by_shape, "device_self_ns", by="input_shapes")["[[2, 3]]"] == 182
    assert traces[0].timeline("Launch Summary")["longest_ns"].tolist() == [8, 8]
    assert traces[0].base_time_ns == 1_700_000_000_000_005_000


@pytest.mark.parametrize("ending", ["xplane.pb", "parquet"])
def test_a_rank_of_an_export_holds_no_args_of_other_ranks(job, ending):
    stepscope.export(stepscope.load(job), out := job.with_name(f"out.{ending}"))

    first, second = stepscope.load(out).values()

    theirs = second.events.loc[second.events["category"] == "cpu_op", "record"].to_numpy()
    assert [args["ok"] for args in second.arg_store.get(theirs)] == [True, True]
    assert first.arg_store.get(theirs) == [{}, {}]
