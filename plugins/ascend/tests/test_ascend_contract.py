import stepscope_ascend
from places import SHARED_TRACES
from stepscope.testing import Known, VendorContract

RECORDING = SHARED_TRACES.parent / "workloads/ascend_cnn.json.gz"
# The file states no direction for its two copies.
RECORDED = Known(RECORDING, diagnostics={"unknown_copy_direction": 2})


class TestAscend(VendorContract):
    plugin = stepscope_ascend.plugin
    samples = (RECORDED,) if SHARED_TRACES.is_dir() else ()
