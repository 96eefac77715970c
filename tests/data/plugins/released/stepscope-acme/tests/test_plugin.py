import stepscope
from stepscope.testing import TraceBuilder, VendorContract
from stepscope_acme import plugin
from stepscope_acme.rules import RUNTIME


class TestContract(VendorContract):
    plugin = plugin
    samples = ()  # paths of more traces, beside the plugin's own sample


def test_the_installed_plugin_is_found_and_explains_its_sample():
    traces = stepscope.load(plugin.stepscope_sample().path)

    (step,) = stepscope.table("steps", traces).itertuples()

    assert traces[0].vendor == "acme"
    assert step.input_ns == 100_000
    assert step.compute_16_ns == 600_000
    assert step.device_collectives_ns == 200_000


def test_a_tile_product_is_a_matmul():
    builder = TraceBuilder(runtime=RUNTIME, launch_name="launchKernel")
    call = builder.launch(start_ns=0, end_ns=10)
    builder.kernel("tile_product_s", start_ns=40, end_ns=90, launch=call)

    kernels = stepscope.table("kernels", builder.build())

    assert kernels["family"].tolist() == ["matmul"]
