"""For the tests of plugins and analyses. This sub-package is public."""

from stepscope.testing.builder import TraceBuilder
from stepscope.testing.contract import VendorContract

__all__ = ["TraceBuilder", "VendorContract"]
