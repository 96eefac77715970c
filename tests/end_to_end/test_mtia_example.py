import gzip
import json
from collections import Counter
from decimal import Decimal

import pytest

import stepscope
import stepscope_mtia
from made_up_plugins import install
from places import ROOT, SHARED_TRACES
from stepscope.testing import VendorContract
from trace_file import load_one


@pytest.fixture(scope="module")
def path(shared):
    return shared / "other/mtia_inference.json.gz"


@pytest.fixture(scope="module")
def on_device(path):
    """A separate, plain reading of the file."""
    events = json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)["traceEvents"]
    return [event for event in events if event.get("cat") == "mtia_ccp_events"]


def test_it_is_under_100_lines():
    assert len((ROOT / "examples/mtia/stepscope_mtia.py").read_text().splitlines()) < 100


def test_its_work_and_its_timeline_are_those_of_the_file(path, on_device):
    trace = load_one(path, registry=stepscope.Registry([stepscope_mtia]))

    kernels = stepscope.table("kernels", trace)
    uploads = [one["args"] for one in on_device if one["args"].get("direction") == "HOST_TO_DEVICE"]
    programs = [one for one in on_device if "column" in one["args"]]
    assert kernels["total_ns"].sum() == sum(one["dur"] * 1000 for one in programs)
    assert trace.events.query("type == 80")["bytes"].sum() == sum(one["size"] for one in uploads)
    assert len(trace.timeline("Stream Waits")) == sum(
        one["name"] == "event_wait" for one in on_device
    )


def test_its_table_is_a_command(path, on_device, command, monkeypatch):
    install(monkeypatch, mtia=lambda: stepscope_mtia)
    expected = Counter()
    for wait in (one for one in on_device if one["name"] == "event_wait"):
        expected[wait["args"]["stream"], wait["args"]["wait_on_stream"]] += wait["dur"] * 1000

    rows = command("stream-waits", path, "--format", "json").json

    assert {(row["stream"], row["wait_on_stream"]): row["total_ns"] for row in rows} == expected
    assert "stream-waits" in command("tables").out


@pytest.mark.shared
class TestMtia(VendorContract):
    plugin = stepscope_mtia
    samples = (SHARED_TRACES / "other/mtia_inference.json.gz",)
