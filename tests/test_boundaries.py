import re
import subprocess
import sys

from places import ROOT

VENDOR_WORD = re.compile(
    r"(?i)cuda|cupti|cudnn|cublas|cutlass|nvidia|nvtx|nsight|[nrx]ccl|oneccl|xpu|sycl|rocm|"
    r"(?<![a-z])(hip|tpu|amd|intel|mtia)(?![a-z])"
)


def test_the_core_names_no_vendor():
    core = ROOT / "core" / "src"
    sources = [
        one for kind in ("py", "template", "html", "css", "js") for one in core.rglob(f"*.{kind}")
    ]
    mentions = [
        f"{source.relative_to(ROOT)}: {word[0]}"
        for source in sources
        for word in VENDOR_WORD.finditer(source.read_text(encoding="utf-8"))
    ]

    assert sources
    assert mentions == []


def imported_by(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    return set(result.stdout.decode().splitlines()[-1].split())


def test_help_loads_no_plugin_and_no_pandas():
    modules = imported_by("from stepscope.cli.app import app; app(['--help'])")

    assert "typer" in modules
    assert not {"stepscope_cuda", "stepscope_xpu", "pandas"} & modules


def test_the_library_loads_no_terminal_plotting_or_framework_code():
    sample = ROOT / "core" / "src" / "stepscope" / "samples" / "slow_loader.json.gz"
    modules = imported_by(
        f"from stepscope import *; import stepscope.testing; table('steps', load({str(sample)!r}))"
    )

    assert "stepscope_cuda" in modules
    assert (
        not {"typer", "click", "rich", "plotly", "jinja2", "matplotlib", "torch", "jax", "pytest"}
        & modules
    )
