import stepscope_ascend
from stepscope.testing import VendorContract


class TestAscend(VendorContract):
    plugin = stepscope_ascend.plugin
