import gzip
import os
import shutil
import socket
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from types import ModuleType

import pandas as pd
import pytest
from distributed import Client, LocalCluster

import stepscope
from made_up_plugins import plugin
from places import RECORDINGS
from stepscope.session import workers
from trace_file import rows

JOB = RECORDINGS / "gloo" / "slow_loader"
TABLES = ("stragglers", "collectives", "diagnostics", "findings", "critical-path")


@pytest.fixture(scope="module")
def local():
    traces = stepscope.load(JOB)
    return {name: stepscope.table(name, traces) for name in TABLES}


def loopback_cluster(size):
    return LocalCluster(
        n_workers=size,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=50,
    )


@pytest.fixture(scope="module")
def cluster():
    with loopback_cluster(2) as started:
        yield started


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


def test_a_dask_cluster_gives_the_same_tables(command, cluster, local, tmp_path):
    for name, expected in local.items():
        file = tmp_path / f"{name}.parquet"
        command(name, JOB, "-o", file, "--scheduler", cluster.scheduler_address)
        pd.testing.assert_frame_equal(pd.read_parquet(file), expected)
        assert len(expected)


def test_a_worker_that_lacks_a_file_says_so(cluster, tmp_path):
    job = shutil.copytree(JOB, tmp_path / "job")
    traces = stepscope.load(job)
    (job / "rank1.json.gz").unlink()

    with (
        Client(cluster, set_as_default=False) as client,
        pytest.raises(stepscope.StepscopeError, match=r"worker on .* cannot find .*rank1\.json"),
    ):
        stepscope.table("steps", traces, executor=client.get_executor())


def test_a_worker_that_lacks_a_plugin_says_so(cluster, monkeypatch):
    acme = ModuleType("installed_only_here")
    acme.STEPSCOPE_NAME, acme.STEPSCOPE_API = "acme", 1
    monkeypatch.setitem(sys.modules, acme.__name__, acme)

    with (
        Client(cluster, set_as_default=False) as client,
        pytest.raises(stepscope.StepscopeError, match=r"worker on .* lacks the plugin 'acme'"),
    ):
        stepscope.load(JOB, registry=stepscope.Registry([acme]), executor=client.get_executor())


def test_a_cluster_that_loses_a_worker_gives_the_same_table(cluster, local, tmp_path):
    here, died = os.getpid(), tmp_path / "died"

    def die_once(self, trace):
        if trace.rank == 1 and os.getpid() != here and not died.exists():
            died.touch()
            os._exit(1)

    with Client(cluster, set_as_default=False) as client:
        registry = stepscope.Registry([plugin(derive_timelines=die_once)])
        traces = stepscope.load(JOB, registry=registry, executor=client.get_executor())
        table = stepscope.table("stragglers", traces)

    assert died.exists()
    pd.testing.assert_frame_equal(table, local["stragglers"])
    assert rows(table.head(1), "rank", "is_straggler") == [(1, True)]


def test_a_scheduler_that_is_not_there_or_has_no_workers_is_a_clear_error(command, monkeypatch):
    monkeypatch.setattr(workers, "_SCHEDULER_TIMEOUT_S", 0.5)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        absent = command("steps", JOB, "--scheduler", f"127.0.0.1:{closed.getsockname()[1]}")
    with loopback_cluster(0) as empty:
        idle = command("steps", JOB, "--scheduler", empty.scheduler_address)

    assert (absent.status, idle.status) == (2, 2)
    assert "cannot reach a Dask scheduler at 127.0.0.1" in absent.err
    assert "has no workers" in idle.err


@pytest.mark.parametrize("address", ["ftp://127.0.0.1:1", "127.0.0.1"])
def test_what_is_no_address_is_refused(command, address):
    assert "cannot reach a Dask scheduler" in command("steps", JOB, "--scheduler", address).err


def test_a_cluster_is_not_given_a_pipe(command, tmp_path):
    os.mkfifo(tmp_path / "pipe")

    assert (
        "cannot read the pipe" in command("steps", tmp_path / "pipe", "--scheduler", "unused").err
    )


def test_without_dask_the_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)

    assert "[dask]" in command("steps", JOB, "--scheduler", "unused").err
