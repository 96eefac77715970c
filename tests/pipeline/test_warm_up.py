"""Loading, compiling, the profiler's own time, full queues and narrow formats. All simulated."""

import pytest

import stepscope
from trace_file import rows

US, MS = 1_000, 1_000_000


def held_up(file, record, length_ns=40 * MS):
    """A launch takes 50 µs, and the record's time beside. Its kernel then runs for 10 ms."""
    end = length_ns + 60 * US
    file.step(1, 0, end + 10 * MS)
    file.operator("aten::mm", 0, end)
    file.event("overhead", record, 20 * US, 20 * US + length_ns, process=-1, thread=0)
    file.kernel("gemm", end, end + 10 * MS, file.call(10 * US, end))
    return file


@pytest.mark.parametrize(
    "record", ["Runtime Triggered Module Loading", "Lazy Function Loading", "Driver Compiler"]
)
def test_loading_is_compile_time_and_not_the_launch_around_it(file, record):
    held_up(file, record)

    assert rows(file.table("steps"), "compile_ns", "host_prepare_ns") == [(40 * MS, 50 * US)]
    assert rows(file.table("idle"), "cause", "idle_ns")[0] == ("compile", 40 * MS)
    code = "compile" if "Compiler" in record else "warm_up"
    assert rows(file.table("findings"), "code", "gain_ns") == [(code, 40 * MS)]
    assert rows(file.table("critical-path"), "category", "name")[0] == ("compile", record)
    assert file.table("whatif", scale="host_prepare=0")["gain_ns"][0] <= 50 * US


@pytest.mark.parametrize("record", ["Activity Buffer Request", "Buffer Flush", "Instrumentation"])
def test_the_profilers_own_time_is_other(file, record):
    held_up(file, record)

    assert rows(file.table("steps"), "other_ns", "host_prepare_ns") == [(40 * MS, 50 * US)]
    assert rows(file.table("idle"), "cause", "idle_ns")[0] == ("profiler", 40 * MS)
    assert file.table("critical-path")["category"][0] == "other"
    assert file.table("findings").empty


def test_all_the_records_in_one_launch_hold_up_its_kernel(file):
    file.event("overhead", "Runtime Triggered Module Loading", 20 * US, 5020 * US, process=-1)
    file.event("overhead", "Lazy Function Loading", 5030 * US, 11030 * US, process=-1)
    file.kernel("gemm", 11050 * US, 20 * MS, file.call(0, 11050 * US))

    assert file.table("whatif", scale="compile=0")["gain_ns"].tolist() == [11 * MS]


def test_no_fix_gains_by_hiding_the_profilers_own_time(file):
    for start in range(0, 30 * MS, 10 * MS):
        file.step(start // MS, start, start + 10 * MS)
        call = file.call(start + 10 * US, start + 4040 * US)
        file.event(
            "overhead", "Activity Buffer Request", start + 20 * US, start + 4020 * US, process=-1
        )
        file.kernel("gemm", start + 4050 * US, start + 9950 * US, call)
        file.call(start + 4200 * US, start + 9960 * US, "cudaDeviceSynchronize")

    assert file.table("findings").empty


def test_a_record_of_a_background_thread_takes_no_time_from_a_busy_host(file):
    file.step(1, 0, 10 * MS)
    file.event("overhead", "Buffer Flush", MS, 9 * MS, process=-1, thread=0)
    for start in range(0, 10 * MS, MS):
        file.run("aten::add", start, start + MS, "add", start + MS - US, start + MS)

    assert file.table("steps")["other_ns"].tolist() == [0]
    assert "profiler" not in file.table("idle")["cause"].tolist()


@pytest.mark.parametrize(
    ("frame", "compile_ns"),
    [
        ("triton/compiler/compiler.py(200): compile", 19 * MS),
        ("/venv/site-packages/triton/compiler/compiler.py(214): compile", 19 * MS),
        ("torch/utils/cpp_extension.py(2100): _run_ninja_build", 19 * MS),
        ("triton/compiler/compiler.py(411): __getattribute__", 0),
        ("torch/_inductor/compile_worker/subproc_pool.py(191): _read_thread", 0),
        ("re/_compiler.py(738): compile", 0),
    ],
)
def test_a_compilers_frame_takes_its_time_from_the_operator(file, frame, compile_ns):
    file.operator("engine::experts", 0, 20 * MS)
    file.frame(frame, 100 * US, 100 * US + 19 * MS)
    file.kernel("experts", 20 * MS, 22 * MS, file.call(20 * MS - 10 * US, 20 * MS))

    assert rows(file.table("steps"), "compile_ns", "host_compute_ns") == [
        (compile_ns, 20 * MS - 10 * US - compile_ns)
    ]
    if compile_ns:
        assert rows(file.table("findings"), "code", "gain_ns") == [("compile", compile_ns)]


def test_a_launch_into_a_full_queue_waits_for_the_device(file):
    file.step(1, 0, 20 * MS)
    file.copy("HtoD (Pinned -> Device)", 20 * US, 10 * MS, file.call(0, 10 * US, "cudaMemcpyAsync"))
    file.kernel(
        "small", 10 * MS + 20 * US, 10 * MS + 30 * US, file.call(20 * US, 10 * MS + 10 * US)
    )
    file.event("overhead", "Command Buffer Full", 25 * US, 10 * MS + 5 * US, process=-1, thread=0)
    file.operator("aten::sort", 10 * MS + 10 * US, 20 * MS)

    (step,) = file.table("steps").itertuples()

    assert (step.input_ns, step.host_prepare_ns, step.other_ns) == (9975 * US, 20 * US, 10 * US)
    assert file.table("whatif", scale="input=0.5")["gain_ns"][0] == pytest.approx(5 * MS, rel=0.01)
    assert file.table("whatif", scale="host_prepare=0")["gain_ns"][0] < 50 * US


@pytest.mark.parametrize(
    ("kernels", "words"),
    [
        ({"gemm_e4m3": 6, "gemm_bf16": 3, "sgemm": 1}, "60.0% is FP8, 30.0% is 16-bit"),
        ({"gemm_bf16": 9, "sgemm": 1}, "kernels; 90.0% is 16-bit"),
        ({"gemm_bf16": 4, "mystery": 6}, "at least 40.0% is 16-bit"),
        ({"mystery": 10}, "16-bit share not known"),
    ],
)
def test_the_summary_tells_the_formats_apart(file, kernels, words):
    now = 0
    for name, length_ms in kernels.items():
        file.kernel(name, now, now := now + length_ms * MS)

    assert words in stepscope.summary(file.load())
    assert file.table("steps")["compute_8_ns"][0] == kernels.get("gemm_e4m3", 0) * MS


def test_the_terminal_shows_fp8_as_a_share_of_the_step(file, command):
    file.kernel("gemm_e4m3", 0, 6 * MS)
    file.kernel("gemm_bf16", 6 * MS, 10 * MS)

    assert "60.0%" in command("steps", file.write()).out


def test_a_gain_is_called_an_estimate(file, command):
    path = held_up(file, "Lazy Function Loading").write()

    for arguments in (["summary"], ["findings"], ["whatif", "--scale", "compile=0"]):
        said = command(*arguments, path).out.lower()
        assert "estimate" in said
        assert not any(claim in said for claim in ("up to", "best case", "upper bound"))
