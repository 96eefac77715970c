import stepscope_xpu
from simulation.dialects import KERNELS, as_old_xpu
from simulation.run import Run
from stepscope.testing import VendorContract
from unitrace_file import as_unitrace


class TestXpu(VendorContract):
    plugin = stepscope_xpu.plugin
    samples = (as_old_xpu(Run(1)).encode(), as_unitrace(Run(1), KERNELS).content())
