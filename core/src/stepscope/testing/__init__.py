"""For the tests of plugins and analyses. This sub-package is public."""

from stepscope.testing.builder import TraceBuilder
from stepscope.testing.contract import (
    ExtensionContract,
    FrameworkContract,
    PluginContract,
    ReaderContract,
    VendorContract,
)
from stepscope.testing.samples import Known

__all__ = [
    "ExtensionContract",
    "FrameworkContract",
    "Known",
    "PluginContract",
    "ReaderContract",
    "TraceBuilder",
    "VendorContract",
]
