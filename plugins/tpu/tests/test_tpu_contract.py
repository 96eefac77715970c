import pytest

import stepscope_tpu
from places import SHARED_TRACES
from stepscope.testing import VendorContract


@pytest.mark.shared
class TestTpu(VendorContract):
    plugin = stepscope_tpu.plugin
    samples = (SHARED_TRACES / "xplane/jax_tpu_v6e.xplane.pb",)
