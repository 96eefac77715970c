import pytest

import stepscope_rocm
from places import SHARED_TRACES
from rocprof_file import as_rocpd, training
from stepscope.testing import VendorContract


@pytest.mark.shared
class TestRocm(VendorContract):
    plugin = stepscope_rocm.plugin
    samples = (
        SHARED_TRACES / "rocm/mi250_no_version_keys.json.gz",
        SHARED_TRACES / "xplane/jax_mi300.xplane.pb",
        as_rocpd(training()),
    )
