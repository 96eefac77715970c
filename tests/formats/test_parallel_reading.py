"""One file, decoded in several processes, gives what one process gives."""

import gzip
import multiprocessing
import os
import pickle
import random

import pytest

import stepscope
from faults.layouts import LAYOUTS, Raw, laid_out, pasted
from faults.outcomes import job
from places import RECORDINGS
from stepscope.formats import source
from stepscope.formats.kineto import decoding, event_array, table
from stepscope.formats.kineto.columns import Gathered
from stepscope.session import computing
from stepscope.support import processes
from stepscope.support.processes import ProcessPool
from trace_file import assert_same_trace, counts, load_one, recorded

COPIES = 60
# Each holds what looks like the boundary between two events.
DECOYS = ['a"}, {"ph": "X", "name": "b', '"}, {"name": "c"}, {"ts": 1']


@pytest.fixture(autouse=True)
def taken(monkeypatch):
    """Make segments tiny, and list the parts that were taken from workers."""
    # As in the command. Forks start at once, and inherit these sizes.
    monkeypatch.setattr(processes, "_owns_the_process", True)
    monkeypatch.setattr(decoding, "_SEGMENT_BYTES", 3000)
    monkeypatch.setattr(source, "_HEAD_BYTES", 1024)
    monkeypatch.setattr(source, "_CHUNK_BYTES", 1024)
    monkeypatch.setattr(event_array, "_BLOCK_BYTES", 1024)
    monkeypatch.setattr(table, "_WORTH_A_THREAD", 1)
    parts, extend = [], Gathered.extend
    monkeypatch.setattr(Gathered, "extend", lambda *both: parts.append(extend(*both)))
    return parts


def events():
    found = []
    for copy in range(COPIES):
        for event in job():
            ids = {key: value + 10 * copy for key, value in event["args"].items()}
            name = event["name"].replace("#", f"#{copy + 1}").replace("gemm", f"gemm{copy % 7}")
            shapes = {"Input Dims": [[copy % 5, 2]]} if event["cat"] == "cpu_op" else {}
            moved = {"name": name, "ts": event["ts"] + 2000 * copy, "args": ids | shapes}
            found.append(event | moved)
        found += [found[-1] | {"ph": "f", "args": {}}] * (copy % 20)  # flows, which are no rows
    return found


def damaged(seed):
    chance, found = random.Random(seed), events()
    for row in chance.sample(range(1, len(found)), 40):
        event = found[row]
        found[row] = chance.choice(
            [
                event | {"name": pasted('say "hi"')},
                event | {"args": {"label": pasted(chance.choice(DECOYS))}},
                event | {"args": {"nested": [{"a": 1}, {"ph": "X", "name": "n"}] * 80}},
                event | {"args": {"empty": Raw(""), "finished": False}},
                event | {"name": "caf\udce9"},
                Raw('{"ph": "X", "ts": ::: ' + "x" * chance.choice([5, 9000])),
            ]
        )
    return found


def both_ways(tmp_path, content):
    (path := tmp_path / "trace.json").write_bytes(content)
    serial, spread = (load_one(path, jobs=jobs, steps_only=True) for jobs in (1, 3))
    assert_same_trace(spread, serial)
    return spread


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_sound_file_gives_the_same_tables(tmp_path, taken, compress):
    trace = both_ways(
        tmp_path, compress(laid_out(events(), after={"distributedInfo": {"rank": 5}}))
    )

    assert (len(recorded(trace)), trace.rank) == (10 * COPIES, 5)
    assert set(stepscope.table("steps", trace)["device_compute_ns"]) == {400_000}
    assert len(taken) > 10


@pytest.mark.parametrize(("seed", "layout"), list(enumerate(LAYOUTS)))
def test_damage_and_false_boundaries_are_met_in_the_same_way(tmp_path, taken, seed, layout):
    content = laid_out(damaged(seed), layout)

    trace = both_ways(tmp_path, content[: -2000 * seed or None])

    assert counts(trace)["repaired_events"] > 0
    assert ("truncated" in counts(trace)) == (seed > 0)
    assert taken


def test_what_follows_the_events_is_not_taken_for_events(tmp_path):
    after = {"notes": [{"ph": "X", "name": "n", "ts": 1, "dur": 1}] * 500}

    assert len(recorded(both_ways(tmp_path, laid_out(events(), after=after)))) == 10 * COPIES


def test_what_a_worker_returns_holds_no_counter(monkeypatch):
    """Python 3.14 cannot pickle `itertools.count`, and 3.12 warns."""
    monkeypatch.setattr("gc.disable", lambda: None)
    fields = (stepscope.EventField("dims", "Input Dims", str),)
    content = [b'{"ph": "X", "ts": 1, "args": {"Input Dims": [[2]]}},']

    assert b"itertools" not in pickle.dumps(decoding._decode(content, fields, False, True, False))


def _dying(*_):
    os._exit(1)


def test_workers_that_die_cost_only_time(tmp_path, taken, monkeypatch):
    monkeypatch.setattr(decoding, "_decode", _dying)

    assert len(recorded(both_ways(tmp_path, laid_out(events())))) == 10 * COPIES
    assert (taken, multiprocessing.active_children()) == ([], [])


@pytest.mark.parametrize("options", [{}, {"jobs": 1}])
def test_the_library_starts_no_process_unless_asked(tmp_path, monkeypatch, options):
    monkeypatch.setattr(ProcessPool, "submit", lambda *_: pytest.fail("a process was started"))
    (path := tmp_path / "trace.json").write_bytes(laid_out(events()))

    assert len(recorded(load_one(path, **options))) == 10 * COPIES


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.slow
def test_new_interpreters_decode_as_forks_do(tmp_path, taken, monkeypatch, compress):
    monkeypatch.setattr(processes, "_owns_the_process", False)
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("the program was forked"))
    (path := tmp_path / "trace.json").write_bytes(compress(laid_out(damaged(0))))

    with path.open("rb") as file:  # under a name that means nothing in a worker
        name = f"/dev/fd/{file.fileno()}"
        assert_same_trace(load_one(name, jobs=2), load_one(path))

    assert len(taken) > 10


@pytest.mark.parametrize("arguments", [["summary"], ["export", "-o", "out.parquet"]])
def test_commands_decode_in_parallel(tmp_path, taken, command, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trace.json").write_bytes(laid_out(events()))

    assert command(*arguments, "trace.json", "--jobs", 2).status == 0
    assert taken


@pytest.mark.parametrize("survives", [True, False])
@pytest.mark.slow
def test_tables_beside_the_findings_are_those_of_one_process(monkeypatch, tmp_path, survives):
    def noted(trace):
        if os.getpid() != parent:
            (tmp_path / "forked").touch()
            survives or _dying()
        return devices(trace)

    parent, devices = os.getpid(), stepscope.Trace.devices.fget
    monkeypatch.setattr(stepscope.Trace, "devices", property(noted))
    monkeypatch.setattr(computing, "MANY_EVENTS", 0)
    path = RECORDINGS / "h100" / "item_before.json.gz"
    alone = stepscope.summary(stepscope.load(path, jobs=1))
    assert not (tmp_path / "forked").exists()

    assert stepscope.summary(stepscope.load(path, jobs=2)) == alone
    assert (tmp_path / "forked").exists()
