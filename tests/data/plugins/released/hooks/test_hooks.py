import acme_hooks
from stepscope.testing import VendorContract


class TestAcme(VendorContract):
    plugin = acme_hooks
