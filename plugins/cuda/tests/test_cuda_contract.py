import pytest

import stepscope_cuda
from places import SHARED_TRACES
from stepscope.testing import VendorContract


@pytest.mark.shared
class TestCuda(VendorContract):
    plugin = stepscope_cuda.plugin
    samples = (
        SHARED_TRACES / "cuda/a100_event_sync.json.gz",
        SHARED_TRACES / "nsys/h100_two_gpus.sqlite",
    )
