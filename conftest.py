import gc
import json
import os
import sys
import uuid
from functools import cache
from importlib import metadata
from typing import NamedTuple

import pytest
from hypothesis import settings

from places import ROOT, SHARED_TRACES
from stepscope.cli.app import main
from stepscope.session.reader import FileReader
from trace_file import TraceFile
from xplane_file import XPlaneFile

pytest.register_assert_rewrite("faults")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100
)
settings.load_profile("seeded")

# A test that uses a fixture of one of these names gets the marker of that name.
NEEDS = ("browser", "shared", "torch")
# Every test in these files gets the marker `slow`. In other files, the slow tests have their own.
SLOW_FILES = {
    "plugins/ascend/tests/test_ascend_plugin.py",
    "plugins/cuda/tests/test_nsight_ranks.py",
    "plugins/rocm/tests/test_rocprof.py",
    "plugins/xpu/tests/test_xpu_contract.py",
    "tests/advice/test_collective_findings.py",
    "tests/advice/test_diff.py",
    "tests/advice/test_feeding.py",
    "tests/advice/test_layout.py",
    "tests/advice/test_python_gaps.py",
    "tests/advice/test_slow_kernels.py",
    "tests/advice/test_slow_operator.py",
    "tests/advice/test_slow_python.py",
    "tests/advice/test_stalls.py",
    "tests/advice/test_unfused.py",
    "tests/advice/test_written_out_attention.py",
    "tests/analysis/test_absent_ranks.py",
    "tests/analysis/test_breakdown.py",
    "tests/analysis/test_clocks.py",
    "tests/analysis/test_collectives.py",
    "tests/analysis/test_communication.py",
    "tests/analysis/test_compiled.py",
    "tests/analysis/test_labelled_phases.py",
    "tests/analysis/test_layers.py",
    "tests/analysis/test_memory.py",
    "tests/analysis/test_modules.py",
    "tests/analysis/test_peaks.py",
    "tests/analysis/test_pipeline_stages.py",
    "tests/analysis/test_roofline.py",
    "tests/analysis/test_serving.py",
    "tests/analysis/test_stragglers.py",
    "tests/analysis/test_utilization.py",
    "tests/api/test_host_program.py",
    "tests/api/test_lost_input.py",
    "tests/cli/test_strict.py",
    "tests/cli/test_surroundings.py",
    "tests/end_to_end/test_h100_recordings.py",
    "tests/end_to_end/test_packaging.py",
    "tests/formats/test_bad_input.py",
    "tests/formats/test_export.py",
    "tests/formats/test_faults.py",
    "tests/formats/test_other_profilers.py",
    "tests/formats/test_parallel_reading.py",
    "tests/formats/test_xplane_reader.py",
    "tests/model/test_hidden_waits.py",
    "tests/output/test_terminal.py",
    "tests/pipeline/test_dialects.py",
    "tests/pipeline/test_grouping.py",
    "tests/pipeline/test_incomplete_steps.py",
    "tests/pipeline/test_step_windows.py",
    "tests/pipeline/test_warm_up.py",
    "tests/replay/test_pipelines.py",
    "tests/replay/test_predictions.py",
    "tests/reporting/test_details.py",
    "tests/reporting/test_nothing_misleads.py",
    "tests/reporting/test_report.py",
    "tests/reporting/test_timeline.py",
    "tests/session/test_cache.py",
    "tests/session/test_collection.py",
    "tests/session/test_dask.py",
    "tests/session/test_default_capture.py",
    "tests/session/test_file_names.py",
    "tests/session/test_finding_files.py",
    "tests/session/test_ranks_of_files.py",
    "tests/session/test_workers.py",
    "tests/test_docs.py",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Add the markers, and put the quick files last, so that all workers end at about one time."""
    slow_files = {ROOT / name for name in SLOW_FILES}
    for item in items:
        for need in NEEDS:
            if need in item.fixturenames:
                item.add_marker(need)
        if item.path in slow_files:
            item.add_marker("slow")
    long_files = {
        item.path for item in items if any(map(item.get_closest_marker, ("slow", *NEEDS)))
    }
    items.sort(key=lambda item: item.path not in long_files)


def pytest_collection_finish():
    # Or each full collection would search all that the tests import, such as PyTorch.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("shared") and not SHARED_TRACES.is_dir():
        pytest.skip("needs the reference traces in ../shared/traces")
    if item.get_closest_marker("torch"):
        pytest.importorskip("torch")
    if item.get_closest_marker("browser"):
        pytest.importorskip("playwright")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skip_fails_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    # The quick tests also run without PyTorch and the like. The full run checks those files.
    return report if collector.config.getoption("markexpr") else _skip_fails_in_ci(report)


def _skip_fails_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"No test may skip in CI. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _no_cache_of_the_users(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("STEPSCOPE_CACHE_GB", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def _one_search_for_plugins():
    """Every load looks through all installed packages. They change only with `sys.path`."""
    search = metadata.entry_points
    found = cache(lambda path, **filters: search(**filters))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metadata, "entry_points", lambda **more: found(tuple(sys.path), **more))
        yield


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Each test has a cache of its own, and not among the files that it writes."""
    home = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    return home / "stepscope"


@pytest.fixture(scope="session")
def shared():
    return SHARED_TRACES


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def file(tmp_path):
    return TraceFile(tmp_path / "trace.json")


@pytest.fixture
def xplane(tmp_path):
    return XPlaneFile(tmp_path / "host.xplane.pb")


@pytest.fixture
def reads(monkeypatch):
    """List the files that are read."""
    paths, read = [], FileReader.read
    monkeypatch.setattr(FileReader, "read", lambda *both: paths.append(both[1]) or read(*both))
    return paths


class Result(NamedTuple):
    status: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def command(monkeypatch, capsysbinary):
    """Run `stepscope` in this process. An error that would show a traceback fails the test."""

    def run(*arguments, columns=120):
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.delenv("FORCE_COLOR", raising=False)
        monkeypatch.setattr(sys, "argv", ["stepscope", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        captured = capsysbinary.readouterr()
        return Result(stopped.value.code, captured.out, captured.err.decode())

    return run
