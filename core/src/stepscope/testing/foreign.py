"""Traces that are not of the plugin under test."""

from collections.abc import Iterator

from stepscope.api.registry import Registry, hooks_of, sample_of
from stepscope.errors import PluginError
from stepscope.pipeline.inputs import Input
from stepscope.testing.builder import TraceBuilder


def traces_of_no_vendor() -> dict[str, Input]:
    stranger = TraceBuilder(runtime="stranger_runtime", launch_name="strangerLaunch")
    stranger.step(1, 0, 1000)
    stranger.operator("aten::mm", 100, 400)
    stranger.kernel("product", 300, 600, stranger.launch(200, 250))
    stranger.copy("DtoH", 600, 700, stranger.launch(300, 350, "strangerCopy"))
    bare = TraceBuilder()
    bare.kernel("product", 0, 10)
    return {
        "a recording of a CPU": sample_of(Registry(discover=False), None).path,
        "a trace of an unknown vendor": bytes(stranger),
        "a trace of one kernel": bytes(bare),
    }


def samples_of_others(name: str, installed: Registry) -> Iterator[tuple[str, Input]]:
    """Yield each other plugin's name and sample. Their faults are not the tested plugin's."""
    for other in sorted(hooks_of(installed).implementers("sample").keys() - {name}):
        try:
            yield other, sample_of(installed, other).path
        except PluginError:
            continue
