import stepscope
import stepscope_mtia
from stepscope.testing import TraceBuilder, VendorContract

builder = TraceBuilder(runtime="mtia_runtime", launch_name="runFunction")
call = builder.launch(start_ns=0, end_ns=10)
builder.kernel("merge", start_ns=40, end_ns=90, launch=call, category="mtia_ccp_events")


class TestMtia(VendorContract):
    plugin = stepscope_mtia
    samples = (builder,)  # or paths, or bytes. The plugin's `stepscope_sample` is added


def test_a_program_is_a_kernel():
    trace = builder.build(registry=stepscope.Registry([stepscope_mtia]))

    assert stepscope.table("devices", trace)["busy_ns"].tolist() == [50]
