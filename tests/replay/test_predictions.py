"""Predicted gains, against a simulator that runs the changed job again, and against real runs."""

from functools import cache

import pytest

import predictions
import stepscope
from places import RECORDINGS, ROOT
from simulated_machine import Job


def host_bound(host):
    host.load(900)
    yield from host.operators(40, host=40, device=15)


def device_bound(host):
    host.load(300)
    yield from host.upload(250)
    yield from host.operators(15, host=30, device=200)
    yield from host.operators(10, host=20, device=60, name="aten::relu", kernel="relu")


def balanced(host):
    """The host and the device take turns at being the limit, and a sync ends the step."""
    host.load(500)
    yield from host.operators(15, host=60, device=20, name="aten::relu", kernel="relu")
    yield from host.operators(15, host=20, device=120)
    yield from host.item()


def sync_heavy(host):
    for _ in range(20):
        yield from host.operators(2, host=50, device=150)
        yield from host.item()


def pageable(host):
    yield from host.upload(1500, memory="Pageable")
    yield from host.operators(20, host=50, device=110)


def two_streams(host):
    """The side stream is hidden until it slows down, or the main one speeds up."""
    yield from host.operator(20, 300)
    host.wait(9, on=7)
    yield from host.operators(4, host=20, device=350, name="aten::relu", kernel="relu", stream=9)
    yield from host.operators(5, host=20, device=400)
    host.wait(7, on=9)
    yield from host.operator(20, 300)
    yield from host.item()


def with_backward(host):
    host.load(2000)
    yield from host.operators(10, host=40, device=80)
    yield from host.backward(20, host=70, device=60)
    yield from host.operators(10, host=30, device=10, name="aten::add_", kernel="add")
    yield from host.item()


def full_queue(host):
    yield from host.operators(450, host=8, device=70)


def data_parallel(host):
    """Rank 1 loads slowly. Gradients are reduced beside the backward pass."""
    host.load(3000 if host.rank.number == 1 else 500)
    yield from host.operators(8, host=30, device=150)
    yield from host.backward(5, 40, 500, after_each=lambda thread: thread.all_reduce(350))
    host.wait(7, on=20)
    yield from host.operators(3, host=20, device=40, name="aten::add_", kernel="add")
    yield from host.item()


def tensor_parallel(host):
    """Collectives run in line, and rank 2 has the slow device."""
    for _ in range(6):
        yield from host.operators(2, host=30, device=260 if host.rank.number == 2 else 200)
        yield from host.all_reduce(150, stream=7)


def on_the_host(host):
    """Two buckets are in flight at once."""
    host.load(9000 if host.rank.number == 1 else 1000)
    host.busy("aten::mm", 6000)
    first = host.host_all_reduce(2500)
    host.busy("aten::mm", 1000)
    second = host.host_all_reduce(4000)
    for bucket in (first, second):
        yield from host.join(bucket)
        host.busy("aten::copy_", 300)
    host.busy("aten::add_", 3000)


def recorded_late(host):
    """One rank records the collective's end long after it resumed, in a gap that is no wait."""
    host.load(9000 if host.rank.number == 1 else 1000)
    yield from host.join(host.host_all_reduce(2000, 1500 * (host.rank.number == 0)))
    host.busy("aten::add_", 600)
    host.python(5000)


def partly_hidden(host, hidden_us=6000):
    transfer = host.host_all_reduce(10_000)
    host.busy("aten::mm", hidden_us)
    yield from host.join(transfer)


HOST = {"host_compute": 0.4, "host_prepare": 0.4}
JOBS = {
    "host_bound": (host_bound, {}),
    "device_bound": (device_bound, {}),
    "balanced": (balanced, {}),
    "balanced on rocm": (balanced, {"vendor": "rocm"}),
    "balanced on xpu": (balanced, {"vendor": "xpu"}),
    "sync_heavy": (sync_heavy, {}),
    "sync_heavy with no sync recorded": (sync_heavy, {"hidden": ["sync"]}),
    "pageable": (pageable, {}),
    "two_streams": (two_streams, {}),
    "with_backward": (with_backward, {}),
    "full_queue": (full_queue, {"queue": 512}),
    "data_parallel": (data_parallel, {"ranks": 3}),
    "data_parallel with no wait recorded": (data_parallel, {"ranks": 3, "hidden": ["wait"]}),
    "tensor_parallel": (tensor_parallel, {"ranks": 3}),
    "recorded_late": (recorded_late, {"ranks": 2}),
    "partly_hidden": (partly_hidden, {"ranks": 2}),
    "hidden": (lambda host: partly_hidden(host, 14_000), {"ranks": 2}),
    "slow_calls": (lambda host: host.operators(450, 3, 100), {"queue": 512, "launch": 40}),
    "on_the_host": (on_the_host, {"ranks": 2}),
}
# The job, the factors, and the rank that they apply to if not to all.
CHANGES = [
    ("host_bound", {"input": 0}, None),
    ("host_bound", {"host_compute": 0.5}, None),
    ("host_bound", {"host_prepare": 4}, None),
    ("host_bound", {"other": 3}, None),
    ("host_bound", {"host_compute": 0.1, "input": 0}, None),  # to the device
    ("host_bound", {"device_compute": 8}, None),  # to the device
    ("device_bound", {"device_compute": 0.6}, None),
    ("device_bound", {"device_compute": 0.1}, None),  # to the host
    ("device_bound", {"gemm": 1.5}, None),
    ("device_bound", {"input": 0}, None),
    ("device_bound", {"aten::mm": 9}, None),  # to the host
    *((job, HOST, None) for job in ("balanced", "balanced on rocm", "balanced on xpu")),
    *((job, {"gemm": 0.1}, None) for job in ("balanced", "balanced on rocm", "balanced on xpu")),
    ("balanced", {"relu": 6}, None),
    ("balanced", {"syncs": 0}, None),
    ("sync_heavy", {"device_compute": 0.5}, None),
    ("sync_heavy", {"device_compute": 0.1}, None),  # the syncs stop blocking
    ("sync_heavy", {"device_compute": 2}, None),
    ("sync_heavy", {"aten::mm": 4}, None),
    ("sync_heavy", {"syncs": 0}, None),
    ("sync_heavy with no sync recorded", {"device_compute": 0.5}, None),
    ("pageable", {"input": 0.2}, None),
    ("pageable", {"device_compute": 0.3}, None),
    ("two_streams", {"gemm": 0.5}, None),  # to the side stream
    ("two_streams", {"relu": 2}, None),  # to the side stream
    ("two_streams", {"device_compute": 0.5}, None),
    ("with_backward", {"input": 0}, None),
    ("with_backward", HOST, None),  # to the device
    ("with_backward", {"device_compute": 2}, None),
    ("full_queue", {"device_compute": 0.5}, None),
    ("full_queue", {"device_compute": 0.1}, None),  # to the host
    ("full_queue", {"device_compute": 1.5}, None),
    ("data_parallel", {"input": 0}, 1),  # to the other ranks
    ("data_parallel", {"input": 10}, 0),  # to another rank
    ("data_parallel", {"device_collectives": 0}, None),
    ("data_parallel", {"device_collectives": 3}, None),  # hidden ones become exposed
    ("data_parallel", {"device_compute": 0.4}, None),  # likewise
    ("data_parallel with no wait recorded", {"input": 0}, 1),
    ("tensor_parallel", {"device_compute": 0.5}, 2),  # to the other ranks
    ("tensor_parallel", {"device_compute": 2}, 0),
    ("tensor_parallel", {"device_collectives": 0.2}, None),
    ("recorded_late", {"input": 0.2}, 1),
    ("recorded_late", {"device_collectives": 0.5}, None),
    ("partly_hidden", {"device_collectives": 0}, None),  # to the host
    ("hidden", {"aten::mm": 0.3}, None),  # to the collective
    ("hidden", {"device_collectives": 2}, None),
    ("slow_calls", {"device_compute": 0.1}, None),
    ("on_the_host", {"input": 0}, 1),
    ("on_the_host", {"device_collectives": 0.5}, None),
    ("on_the_host", {"device_collectives": 2}, None),
    ("on_the_host", {"aten::mm": 0.5}, None),
]
WITH_NO_GAIN = [
    ("partly_hidden", {"aten::mm": 0}, None),
    ("host_bound", {"device_compute": 0.5}, None),
    ("two_streams", {"relu": 0.5}, None),
    ("data_parallel", {"input": 0}, 0),
    ("tensor_parallel", {"device_compute": 0.5}, 0),
]


@cache
def measured(job):
    program, options = JOBS[job]
    run = Job(program, **options)
    return run.mean_step_ns(), run.load()


def gains(job, factors, rank):
    """Return the step, the gain that the replay predicts, and that of a second run."""
    (program, options), (before_ns, traces) = JOBS[job], measured(job)
    named = ("gemm", "relu", "aten::mm")
    scale = {f"name:^{what}$" if what in named else what: one for what, one in factors.items()}
    table = stepscope.table("whatif", traces, scale=scale, on_rank=rank)
    after_ns = Job(program, scales=factors, on=rank, **options).mean_step_ns()
    assert table["measured_ns"].mean() == pytest.approx(before_ns, abs=2)
    return before_ns, table["gain_ns"].mean(), before_ns - after_ns


@pytest.mark.parametrize(("job", "factors", "rank"), CHANGES, ids=str)
def test_a_predicted_gain_is_within_two_percent_of_a_second_run(job, factors, rank):
    before_ns, predicted_ns, real_ns = gains(job, factors, rank)

    assert abs(real_ns) > 0.03 * before_ns
    assert predicted_ns == pytest.approx(real_ns, rel=0.02)


@pytest.mark.parametrize(("job", "factors", "rank"), WITH_NO_GAIN, ids=str)
def test_what_is_off_the_critical_path_gains_nothing(job, factors, rank):
    before_ns, predicted_ns, real_ns = gains(job, factors, rank)

    assert abs(real_ns) < 0.002 * before_ns
    assert predicted_ns == pytest.approx(real_ns, abs=0.001 * before_ns)


@pytest.mark.parametrize("job", JOBS)
def test_with_nothing_changed_each_simulated_step_is_exact(job):
    table = stepscope.table("whatif", measured(job)[1], by="step")

    assert len(table) == 4 * JOBS[job][1].get("ranks", 1)
    assert table["predicted_ns"].tolist() == table["measured_ns"].tolist()


@pytest.mark.parametrize("pair", predictions.WITH_A_KNOWN_EFFECT, ids=lambda pair: pair.fix)
def test_a_predicted_gain_is_within_ten_percent_of_a_real_fix(pair):
    before_ns, predicted_ns, after_ns = predictions.steps_of(pair, RECORDINGS)

    assert before_ns - predicted_ns == pytest.approx(before_ns - after_ns, rel=0.1)


def test_the_docs_show_every_real_pair_as_it_is_now(shared):
    page = (ROOT / "docs" / "reference" / "accuracy.md").read_text(encoding="utf-8")

    rows = [
        *predictions.rows(predictions.OWN, RECORDINGS),
        *predictions.rows(predictions.REFERENCE, shared),
    ]

    assert "\n".join(rows) in page
    assert "\n".join(predictions.hindsight_rows(shared)) in page


@pytest.mark.parametrize(
    "pair", [*predictions.ADVISED, *predictions.ADVISED_REFERENCE], ids=lambda pair: pair.code
)
def test_a_findings_gain_is_within_ten_percent_of_its_real_fix_as_the_docs_say(shared, pair):
    folder = RECORDINGS if pair in predictions.ADVISED else shared

    _, predicted_ns, measured_ns = times_ns = predictions.advised_gain(pair, folder)

    assert predicted_ns == pytest.approx(measured_ns, rel=0.1)
    page = (ROOT / "docs" / "reference" / "accuracy.md").read_text(encoding="utf-8")
    assert predictions.advised_row(pair, times_ns) in page
