"""Make the README's picture: the top of the report on our recording of a two-rank CPU job.

python examples/picture_report.py docs/report.png
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import stepscope
from browser import READY, chromium

RECORDINGS = Path(__file__).parents[1] / "tests" / "data" / "recordings"


def main(output: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        report = Path(folder) / "report.html"
        with contextlib.chdir(RECORDINGS):  # the page shows the path as it is given
            stepscope.report(stepscope.load("pairs/slow_rank"), report)
        page = browser.new_page(viewport={"width": 1280, "height": 720}, device_scale_factor=1.5)
        page.goto(report.as_uri())
        page.wait_for_selector(READY)
        steps = page.locator("#steps").bounding_box()
        top = {"x": 0, "y": 0, "width": 1280, "height": steps["y"] + steps["height"] + 12}
        page.screenshot(path=output, full_page=True, clip=top)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
