"""The built-in frameworks and the Quilt example keep their contracts."""

import pytest

import plugin_samples
from places import RECORDINGS, ROOT
from stepscope.api.registry import _BUILT_INS
from stepscope.builtin import pytorch, xla
from stepscope.testing import FrameworkContract, VendorContract

pytestmark = pytest.mark.slow
BY_NAME = {one.STEPSCOPE_NAME: one for one in _BUILT_INS}


class TestPyTorch(FrameworkContract):
    plugin = pytorch
    samples = (plugin_samples.cuda(),)


class TestXla(FrameworkContract):
    plugin = xla
    samples = tuple(RECORDINGS.glob("tensorflow_explicit/**/*.xplane.pb"))


class TestVllm(FrameworkContract):
    plugin = BY_NAME["stepscope.vllm"]
    samples = (plugin_samples.serving("execute_context_0(0)_generation_8(8)"),)


class TestSglang(VendorContract):
    """The vendor's contract takes a plugin that is only a framework, too."""

    plugin = BY_NAME["stepscope.sglang"]
    samples = (plugin_samples.serving("step[DECODE bs=8]"),)


class TestQuilt(FrameworkContract):
    plugin = ROOT / "examples" / "quilt_plugin.py"
    samples = (plugin_samples.quilt(),)
