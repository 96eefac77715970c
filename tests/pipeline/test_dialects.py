"""What one profiler, runtime or device records in its own way. The traces are simulated."""

import pytest

import stepscope
from trace_file import counts, load_one, rows

US = 1000
H100 = {"name": "NVIDIA H100 80GB HBM3", "computeMajor": 9}


@pytest.mark.parametrize(
    ("way", "source", "target", "expected"),
    [
        ("HtoD", "pageable", "device", ("host_to_device", "pageable")),
        ("DtoH", "device", "pinned", ("device_to_host", "pinned")),
        ("DtoD", "device", "device", ("device_to_device", None)),
        (9, "pinned", "pinned", ("host_to_host", "pinned")),
    ],
)
def test_a_copy_may_have_its_kinds_only_in_its_args(file, way, source, target, expected):
    args = {"copy kind": way, "src kind": source, "dst kind": target}
    call = file.call(0, 10, "cudaMemcpyAsync")
    file.kernel("Memcpy", 20, 90, call, category="gpu_memcpy", args=args)

    assert rows(file.table("copies"), "direction", "host_memory") == [expected]
    assert "unknown_copy_direction" not in counts(file.load())


@pytest.mark.parametrize(
    ("call", "way", "returns_us", "ends_us", "blocks"),
    [
        ("cudaMemcpy", "DtoD", 10, 900, False),
        ("cudaMemcpy", "DtoD", 10, 8, False),
        ("cudaMemcpyPeer", "PtoP", 60, 900, False),
        ("hipMemcpy", "DtoD", 10, 900, False),
        ("hipMemcpyWithStream", "DtoD", 899, 900, True),
        ("cudaMemcpy", "DtoH", 10, 8, True),
        ("cudaMemcpy", "Unknown", 10, 8, True),
    ],
)
def test_a_copy_between_device_memories_blocks_only_if_its_call_waited(
    file, call, way, returns_us, ends_us, blocks
):
    file.step(1, 0, 1000 * US)
    file.copy(way, 5 * US, ends_us * US, file.call(0, returns_us * US, call))

    assert len(file.table("syncs")) == blocks
    assert ("sync" in file.table("idle").query("idle_ns > 0")["cause"].tolist()) == blocks


def test_an_allocation_from_the_python_exporter_is_an_instant(file):
    args = {"Bytes": 512, "Addr": 1, "Device Type": 0, "Device Id": -1, "finished": False}
    file.operator("aten::empty", 100, 200)
    file.operator("aten::sort", 300, 900, args={"finished": False})
    file.event("cpu_instant_event", "[memory]", 150, 900, args=args)

    trace = file.load()

    assert counts(trace)["unfinished_operators"] == 1
    assert rows(trace.events.query("role == 'memory'"), "start_ns", "end_ns") == [(150, 150)]


@pytest.mark.parametrize("suffix", ["json", "parquet"])
def test_an_export_keeps_what_the_dialects_mean(file, tmp_path, suffix):
    file.metadata["deviceProperties"] = [H100]
    file.kernel("ahead", 30 * US, 230 * US, file.call(0, 5))
    file.kernel("early", 190 * US, 240 * US, file.call(10, 15, "cudaLaunchKernelExC"))
    args = {"copy kind": "DtoD", "src kind": "device", "dst kind": "device"}
    call = file.call(20, 25, "cudaMemcpy")
    file.kernel("Memcpy", 300 * US, 400 * US, call, category="gpu_memcpy", args=args)
    stepscope.export(file.load(), path := tmp_path / f"export.{suffix}")

    trace = load_one(path)

    assert stepscope.table("syncs", trace).empty
    assert not stepscope.table("launches", trace)["overruns"].any()
