"""The contracts that a plugin's tests inherit. Each runs every test that fits the plugin."""

from pathlib import Path

from stepscope.testing.parts.base import check
from stepscope.testing.parts.common import CommonPart
from stepscope.testing.parts.extensions import ExtensionPart
from stepscope.testing.parts.framework import FrameworkPart
from stepscope.testing.parts.launches import LaunchPart
from stepscope.testing.parts.reader import ReaderPart
from stepscope.testing.parts.tables import TablePart
from stepscope.testing.parts.vendor import VendorPart
from stepscope.testing.parts.work import WorkPart

_EXTENSIONS = ("analyses", "findings", "commands", "report_sections", "derive_timelines")


# pytest runs the tests of the last base first.
class PluginContract(
    ExtensionPart,
    TablePart,
    FrameworkPart,
    LaunchPart,
    WorkPart,
    VendorPart,
    ReaderPart,
    CommonPart,
):
    """Inherit this in a class whose name starts with `Test`, and set `plugin`.

    `plugin` is a module, an object or the path of a Python file. `samples` are traces for it:
    paths, bytes, `TraceBuilder`s or `Known`s. The plugin's own `stepscope_sample` is tested too.
    """


class VendorContract(PluginContract):
    """The contract of a vendor, whose samples have device work. It takes any other plugin too."""


class FrameworkContract(PluginContract):
    """The contract of a plugin that must be a framework."""

    @check()
    def test_it_is_a_framework(self) -> None:
        assert self._subject.has("detect_framework"), (
            "It is no framework. Claim its traces with stepscope_detect_framework: a claim as the "
            "vendor displaces the real one."
        )


class ReaderContract(PluginContract):
    """The contract of a plugin that must read a file format."""

    @check()
    def test_it_reads_one_of_its_samples(self, tmp_path: Path) -> None:
        assert self._reads_a_sample(tmp_path), (
            "Its stepscope_read_trace reads none of its samples. Add a file of its format to them."
        )


class ExtensionContract(PluginContract):
    """The contract of a plugin that must add tables, findings, commands, sections or timelines."""

    @check()
    def test_it_adds_something(self) -> None:
        assert self._subject.has(*_EXTENSIONS), (
            f"It adds nothing. Give it one of the hooks {', '.join(_EXTENSIONS)}."
        )
