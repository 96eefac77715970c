"""Follows trails from a number to its cause, by clicks and by keys, in Chromium and in Firefox."""

import re
from functools import cache

import pytest

import stepscope
from places import RECORDINGS, SHARED_TRACES
from stepscope import table
from stepscope.support.wording import duration

pytest.importorskip("playwright")
from playwright.sync_api import expect

from browser import READY
from browsing import shown, started, time_range, watched

INPUTS = {
    "training": RECORDINGS / "h100/train_stack_memory.json.gz",
    "serving": SHARED_TRACES / "cuda/b200_vllm.json.gz",
    "job": SHARED_TRACES / "cuda/dlrm_8_ranks",
    "base": RECORDINGS / "h100/precision_before.json.gz",
    "diff": RECORDINGS / "h100/precision_after.json.gz",
}


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    yield from started(request.param)


@cache
def traces(name):
    return stepscope.TraceCollection(dict(stepscope.load(INPUTS[name])))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    @cache
    def file_of(name):
        file = tmp_path_factory.mktemp(name) / "report.html"
        stepscope.report(traces(name), file, base=traces("base") if name == "diff" else None)
        return file

    return file_of


def tab_to(page, selector, key="Tab"):
    """Press a key until the focus is on such an element."""
    for _ in range(40):
        page.keyboard.press(key)
        if page.evaluate("one => document.activeElement.matches(one)", selector):
            return
    pytest.fail(f"{key} does not reach {selector}")


def enter(page, selector, key="Tab"):
    tab_to(page, selector, key)
    page.keyboard.press("Enter")


def back(page):
    page.evaluate("new Promise((done) => { addEventListener('popstate', done); history.back(); })")


def is_in_sight(page, selector):
    script = "one => { const { top } = one.getBoundingClientRect(); return 0 < top && top < 720; }"
    return page.eval_on_selector(selector, script)


def test_clicks_lead_from_the_slowest_kernel_to_its_module_and_back(browser, report):
    name = table("kernels", traces("training"))["name"][0]
    work = table("work", traces("training")).query("name == @name and step == 3")
    longest = work.loc[work["duration_ns"].idxmax()]
    title = "#details h2"

    with watched(browser, report("training")) as page:
        page.click("#kernels-table tbody a")
        expect(page.locator(title)).to_have_text(name)
        page.click("#details table[aria-label='Launched by'] a")
        expect(page.locator(title)).to_have_text(longest["operator"])
        back(page)
        page.click("text=Show in timeline")
        expect(page.locator(".count")).to_have_text(f"1 of {len(work)} matches in step 3.")
        assert is_in_sight(page, ".selection")
        assert duration(longest["duration_ns"]) in page.inner_text(".selection")
        page.click(".matches >> text=Next")
        expect(page.locator(".count")).to_have_text(f"2 of {len(work)} matches in step 3.")
        page.click(".matches >> text=Previous")
        page.click(".selection a[href*=module]")
        expect(page.locator(title)).to_have_text(longest["module"])
        sent, zoom = page.evaluate("location.hash"), time_range(page)
        for _ in range(2):
            back(page)
        expect(page.locator(title)).to_have_text(name)
        assert page.locator(".matches").is_hidden()
        assert is_in_sight(page, "#kernels-table tbody a")

    with watched(browser, report("training"), sent) as page:
        expect(page.locator(title)).to_have_text(longest["module"])
        assert time_range(page) == pytest.approx(zoom, abs=1)
        assert page.inner_text(".selection b") == name
        assert is_in_sight(page, ".viewport")
        page.keyboard.press("Escape")
        page.wait_for_selector(READY)
        page.locator("#steps-chart .point").first.click(force=True)
        expect(page.locator(title)).to_have_text("Step 3")


def test_keys_lead_from_a_servers_finding_to_its_calls_and_their_kernels(browser, shared, report):
    work = table("work", traces("serving"))

    with watched(browser, report("serving")) as page:
        enter(page, ".finding h3 a")
        expect(page.locator("#details h2")).to_have_text("The device waits for launches")
        enter(page, "#details dl a")
        expect(page.locator("#details h2")).to_have_text("vllm::moe_forward")
        enter(page, "#details .show")
        # The model has 36 layers.
        expect(page.locator(".count")).to_have_text(re.compile(r"\d+ of 36 matches in step 0\."))
        page.keyboard.press("n")
        page.keyboard.press("l")
        kernel = page.inner_text(".selection b")
        assert kernel in work["name"].to_numpy()
        assert "vllm::moe_forward" in page.inner_text(".selection .within")
        page.keyboard.press("i")
        expect(page.locator("#details h2")).to_have_text(kernel)
        page.keyboard.press("Escape")
        page.keyboard.press("l")
        assert "Launch" in page.inner_text(".selection b")

        page.click("#blocks-table tbody a")
        page.click("text=Show in timeline")
        expect(page.locator(".count")).to_have_text(re.compile(r"\d+ of 36 matches in step 0\."))
        page.click("#gaps-table tbody a")
        page.click("text=Show in timeline")
        gap = duration(table("gaps", traces("serving"))["duration_ns"][0])
        expect(page.locator(".selection")).to_contain_text(f"Gap 1{gap} from")


def test_a_job_leads_from_a_wait_to_the_rank_that_came_last(browser, shared, report):
    calls = table("collectives", traces("job")).query("rank == 1")
    ticked = ".lanes label:has(:checked)"

    with watched(browser, report("job")) as page:
        expect(page.locator(ticked)).to_have_text(["Rank 1 (waits)", "Rank 7 (late)"])
        page.click("#collectives-table tbody a")
        page.click("text=Show in timeline")
        expect(page.locator(".selection")).to_contain_text(
            f"waits {duration(calls['wait_ns'].max())}"
        )
        page.wait_for_function(
            """() => { const one = document.querySelector(".joins");
              const pen = one.height && one.getContext("2d");
              return pen && pen.getImageData(0, 0, one.width, one.height).data.some(Boolean); }"""
        )
        enter(page, ".selection button")
        expect(page.locator(".selection")).to_contain_text(re.compile("waits 0, .* rank 7"))

        page.fill("#ranks-table input", "rank 3")
        assert [row["rank"] for row in shown(page, "ranks-table")] == [3]
        enter(page, "#ranks-table tbody a")
        enter(page, "#details .show")
        expect(page.locator(ticked)).to_have_text(["Rank 1 (waits)", "Rank 3", "Rank 7 (late)"])
        expect(page.locator(".tracks")).to_contain_text("Rank 3 · device 3")
        assert "ranks-table.filter=rank+3" in page.evaluate("location.hash")


def test_a_diff_leads_from_an_operator_to_its_old_and_new_kernels(browser, report):
    base, new = (
        set(table("work", traces(one)).query("operator == 'aten::mm' and role == 'kernel'")["name"])
        for one in ("base", "diff")
    )

    with watched(browser, report("diff")) as page:
        assert [
            {row["name"] for row in shown(page, f"{one}-kernels-0")} for one in ("base", "new")
        ] == [base, new]
        enter(page, "#overview a[title='aten::mm']")
        page.click("#details .grid:has-text('Kernels in the new run') tbody a")
        assert page.inner_text("#details h2") in new
        expect(page.locator("#details")).to_contain_text("appeared")
        page.keyboard.press("Escape")
        assert page.evaluate("document.activeElement.title") == "aten::mm"


# Only Chromium can be given a finger, a printer and the clipboard.
only_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


def test_arrow_down_keeps_to_the_time_in_sight(browser, file, tmp_path):
    file.step(0, 0, 10_000)
    file.kernel("long", 0, 10_000, stream=1)
    file.kernel("far", 0, 100, stream=2)
    for start in range(0, 10_000, 1000):
        file.kernel(f"at {start}", start, start + 900, stream=3)
    stepscope.report(file.load(), page_file := tmp_path / "report.html")

    with watched(browser, page_file, "#timeline?from=6900&to=8100") as page:
        names = []
        page.focus(".viewport")
        for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowUp", "ArrowDown"):
            page.keyboard.press(key)
            names.append(page.inner_text(".selection b"))

        assert names == ["long", "long", "at 6000", "at 7000", "long", "at 7000"]
        assert time_range(page) == [6900, 8100]


@only_chromium
def test_the_dark_theme_is_kept_and_prints_on_white_and_a_name_is_copied(browser, report):
    colours = """() => [getComputedStyle(document.body).backgroundColor,
      getComputedStyle(document.querySelector("#steps-chart .xtick text")).fill]"""
    name = table("kernels", traces("training"))["name"][3]

    with watched(
        browser, report("training"), permissions=["clipboard-read", "clipboard-write"]
    ) as page:
        page.click("#theme")
        page.reload()
        page.wait_for_selector(READY)
        dark = page.evaluate(colours)
        page.emulate_media(media="print")
        page.wait_for_function(f"ink => ({colours})()[1] != ink", arg=dark[1])
        printed = page.evaluate(colours)
        assert page.get_attribute("#steps-chart .main-svg", "viewBox")  # so it fits the paper
        page.emulate_media(media="screen")
        page.click("#kernels-table tbody a >> nth=3")
        page.click("text=Copy the name")

        assert page.evaluate("navigator.clipboard.readText()") == name
    assert dark == ["rgb(16, 19, 24)", "rgb(229, 232, 238)"]
    assert printed == ["rgb(255, 255, 255)", "rgb(26, 32, 43)"]


@only_chromium
def test_on_a_phone_a_swipe_on_a_chart_or_the_timeline_scrolls_the_page(browser, report):
    phone = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}

    with watched(browser, report("training"), **phone) as page:
        page.wait_for_selector(READY)
        finger = page.context.new_cdp_session(page)
        for selector in ("#steps-chart", "#roofline-chart", "#memory-chart", ".tracks"):
            page.eval_on_selector(
                selector, "one => scrollBy(0, one.getBoundingClientRect().top - 100)"
            )
            before = page.evaluate("scrollY")
            for kind, y in (
                ("Start", 330),
                ("Move", 290),
                ("Move", 230),
                ("Move", 170),
                ("End", 0),
            ):
                points = [{"x": 250, "y": y}] if y else []
                finger.send(
                    "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points}
                )
            page.wait_for_function("before => scrollY > before + 50", arg=before, timeout=5000)
        assert page.locator("#details").is_hidden()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
