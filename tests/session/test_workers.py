import gzip
import os
import pickle
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pandas as pd
import pytest

import stepscope
from made_up_plugins import plugin
from places import RECORDINGS
from stepscope.hooks import manager
from stepscope.session import workers

JOB = RECORDINGS / "gloo" / "slow_loader"
TABLES = ("stragglers", "collectives", "diagnostics", "findings", "critical-path")


@pytest.fixture(scope="module")
def local():
    traces = stepscope.load(JOB)
    return {name: stepscope.table(name, traces) for name in TABLES}


def where_it_ran():
    def compute(trace):
        return pd.DataFrame({"process": [os.getpid()]})

    return plugin(analyses=lambda self: [stepscope.Analysis("processes", "", compute)])


def test_threads_give_the_same_tables(local):
    with ThreadPoolExecutor(3) as threads:
        for name, expected in local.items():
            table = stepscope.table(name, stepscope.load(JOB), executor=threads)
            pd.testing.assert_frame_equal(table, expected)


def test_fresh_processes_get_the_plugins_that_were_given():
    registry = stepscope.Registry([where_it_ran()])

    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        traces = stepscope.load(JOB, registry=registry, executor=pool)
        table = stepscope.table("processes", traces, registry=registry)
        worker = pool.submit(os.getpid).result()

    assert table["process"].tolist() == [worker] * 3


def test_a_folder_is_read_by_a_process_for_each_core(command, monkeypatch):
    sizes = []
    monkeypatch.setattr(workers, "default_jobs", lambda: 2)
    monkeypatch.setattr(
        workers, "ProcessPool", lambda size: sizes.append(size) or ThreadPoolExecutor(size)
    )

    outputs = {command("steps", JOB, *flags).out for flags in ([], ["--jobs", 1], ["--jobs", 8])}
    command("steps", JOB / "rank0.json.gz")

    assert sizes == [2, 3]
    assert len(outputs) == 1


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_unreadable_rank_is_named_and_the_rest_are_analysed(command, tmp_path, jobs):
    job = shutil.copytree(JOB, tmp_path / "job")
    damaged = job / "rank2.json.gz"
    content = gzip.decompress(damaged.read_bytes())
    damaged.write_bytes(gzip.compress(content[: content.index(b'"ph"')]))

    result = command("stragglers", job, "--jobs", jobs, "--format", "json")
    listed = command("diagnostics", job, "--jobs", jobs, "--format", "json").json

    assert [(row["rank"], row["is_straggler"]) for row in result.json] == [(1, True), (0, False)]
    assert "rank2.json.gz" in result.err
    assert any("rank2.json.gz" in row["message"] for row in listed)


def test_a_cluster_is_not_given_a_pipe(command, tmp_path):
    os.mkfifo(tmp_path / "pipe")

    assert (
        "cannot read the pipe" in command("steps", tmp_path / "pipe", "--scheduler", "unused").err
    )


def test_without_dask_the_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)

    assert "[dask]" in command("steps", JOB, "--scheduler", "unused").err


def test_a_worker_registers_the_plugins_once_and_keeps_each_tasks_failures_apart(monkeypatch):
    monkeypatch.setattr(manager, "is_worker", lambda: True)
    sent = pickle.dumps(stepscope.Registry().hooks)

    first = pickle.loads(sent)
    first.set_aside["cuda"] = "it failed"
    second = pickle.loads(sent)

    assert second._manager is first._manager
    assert second.set_aside == {}
