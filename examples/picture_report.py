"""Make the README's picture: the report on our recording of a training job on an H100.

python examples/picture_report.py docs/report.png
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import stepscope
from browser import READY, chromium

RECORDINGS = Path(__file__).parents[1] / "tests" / "data" / "recordings"
_ONLY_TWO_SECTIONS = """
main > section:not(#overview, #timeline), #timeline-help { display: none }
.timeline .viewport { max-height: 400px; outline: none }
"""


def main(output: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        report = Path(folder) / "report.html"
        with contextlib.chdir(RECORDINGS):  # the page shows the path as it is given
            stepscope.report(stepscope.load("h100/train_stack_memory.json.gz"), report)
        page = browser.new_page(viewport={"width": 1280, "height": 1500}, device_scale_factor=1.25)
        page.goto(report.as_uri())
        page.wait_for_selector(READY)
        page.click("#kernels-table tbody a")
        page.click("text=Show in timeline")
        # Leave out what stands between the first screen and the timeline.
        page.add_style_tag(content=_ONLY_TWO_SECTIONS)
        page.evaluate("scrollTo(0, 0)")
        page.evaluate("new Promise((done) => setTimeout(done, 300))")  # for the canvases
        last = page.locator("#timeline").bounding_box()
        top = {"x": 0, "y": 0, "width": 1280, "height": last["y"] + last["height"] + 12}
        page.screenshot(path=output, clip=top)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
