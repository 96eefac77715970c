"""Ranks on a Dask cluster, which the tests start on the loopback address."""

import os
import shutil
import socket
import sys
from types import ModuleType

import pandas as pd
import pytest

import stepscope
from made_up_plugins import plugin
from places import RECORDINGS
from stepscope.session import workers
from trace_file import rows

distributed = pytest.importorskip("distributed")

JOB = RECORDINGS / "gloo" / "slow_loader"
TABLES = ("stragglers", "collectives", "diagnostics", "findings", "critical-path")


@pytest.fixture(scope="module")
def local():
    traces = stepscope.load(JOB)
    return {name: stepscope.table(name, traces) for name in TABLES}


def loopback_cluster(size):
    return distributed.LocalCluster(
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
        distributed.Client(cluster, set_as_default=False) as client,
        pytest.raises(stepscope.StepscopeError, match=r"worker on .* cannot find .*rank1\.json"),
    ):
        stepscope.table("steps", traces, executor=client.get_executor())


def test_a_worker_that_lacks_a_plugin_says_so(cluster, monkeypatch):
    acme = ModuleType("installed_only_here")
    acme.STEPSCOPE_NAME, acme.STEPSCOPE_API = "acme", 1
    monkeypatch.setitem(sys.modules, acme.__name__, acme)

    with (
        distributed.Client(cluster, set_as_default=False) as client,
        pytest.raises(stepscope.StepscopeError, match=r"worker on .* lacks the plugin 'acme'"),
    ):
        stepscope.load(JOB, registry=stepscope.Registry([acme]), executor=client.get_executor())


def test_a_cluster_that_loses_a_worker_gives_the_same_table(cluster, local, tmp_path):
    here, died = os.getpid(), tmp_path / "died"

    def die_once(self, trace):
        if trace.rank == 1 and os.getpid() != here and not died.exists():
            died.touch()
            os._exit(1)

    with distributed.Client(cluster, set_as_default=False) as client:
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
