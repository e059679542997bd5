"""The page, as a browser shows it from a local file."""

import shutil
from dataclasses import replace

import pytest

from onnx_assay.checks import Report
from onnx_assay.core.text import printable
from onnx_assay.render import html_text
from tests.render import reports

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and fails its test on any console message or any request but the file's."""
    file, noise, contexts = tmp_path / "report.html", [], []

    def opened(report, anchor="", **settings):
        file.write_text(html_text(report), encoding="utf-8")
        contexts.append(browser.new_context(offline=True, **settings))
        page = contexts[-1].new_page()
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", noise.append)
        page.on("request", lambda x: x.url.startswith(file.as_uri()) or noise.append(x.url))
        page.goto(file.as_uri() + anchor)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not noise


def open_all(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")


def column(page, table, index):
    rows = f"table[aria-label={table}] > tbody > tr:not(.opened):visible"
    return page.locator(f"{rows} > td:nth-child({index})").all_inner_texts()


@pytest.mark.parametrize("kind", reports.KINDS)
def test_each_kind_opens_quietly_and_fits_wide_and_narrow_screens(show, kind):
    page = show(kind())
    open_all(page)
    assert page.locator("h1").is_visible()
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_it_opens_with_the_verdicts_in_words_and_what_to_do(show):
    page = show(reports.check())
    assert "1 of 2 subjects gets the model wrong" in page.inner_text("h1")
    assert column(page, "Verdicts", 1) == ["✗ differs (value)", "✓ proved"]
    advice = page.locator(".advice")
    assert "--repro" in advice.inner_text()
    assert advice.bounding_box()["y"] < 300


def test_a_finding_is_drawn_before_and_after_side_by_side(show):
    page = show(reports.comparison())
    before, after = page.locator(".graph").all()
    assert before.locator(".marked text").all_text_contents() == ["◆ Softmax", "c", "axis=2"]
    assert after.locator(".marked text").all_text_contents() == ["◆ Softmax", "c", "axis=1"]
    assert {"Mul", "Exp"} <= {*before.locator(".node .title").all_text_contents()}
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    assert "axis 2 became 1" in page.inner_text(".change")
    assert page.locator(".map .wrong").count()
    assert "Softmax" in page.inner_text(".copyable")


def test_no_two_boxes_overlap_and_each_holds_its_text(show):
    page = show(replace(reports.hostile(), coverage=None))
    boxes = [rect.bounding_box() for rect in page.locator(".box rect").all()]
    assert len(boxes) > 8
    for index, a in enumerate(boxes):
        for b in boxes[:index]:
            apart = (
                (a[x] + a[w] <= b[x] or b[x] + b[w] <= a[x])
                for x, w in (("x", "width"), ("y", "height"))
            )
            assert any(apart)
    assert page.evaluate("""[...document.querySelectorAll('.box text')].every(
        text => text.getBBox().width <= text.parentNode.querySelector('rect').getBBox().width)""")


def test_the_chart_is_read_with_the_arrow_keys(show):
    page = show(reports.comparison())
    assert page.inner_text(".readout").startswith("c (Softmax): ")
    assert page.locator(".chosen .beyond").count() == 1
    page.focus(".chart")
    page.keyboard.press("ArrowLeft")
    assert page.inner_text(".readout").startswith("b (Mul): ")
    assert page.locator(".chosen .within").count() == 1
    page.keyboard.press("Home")
    page.keyboard.press("ArrowLeft")
    assert page.inner_text(".readout").startswith("a (Tanh): ")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_follows_the_system_until_it_is_switched(show, scheme):
    page = show(reports.check(), color_scheme=scheme)

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    assert is_dark() == (scheme == "dark")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert is_dark() == (scheme == "light")


def test_the_keyboard_reaches_a_result_from_the_summary(show):
    page = show(reports.check())
    assert not page.locator("#result-2 .message").is_visible()
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert "every finite input" in page.inner_text("#result-2 .message")
    page.keyboard.press("Enter")
    assert not page.locator("#result-2 .message").is_visible()


def test_copy_gives_exactly_the_code(show):
    page = show(reports.drift(), permissions=["clipboard-read", "clipboard-write"])
    page.click(".copy")
    playwright.expect(page.locator(".copy")).to_have_text("Copied")
    code = reports.drift().results[0].drift.advice.code
    assert page.evaluate("navigator.clipboard.readText()") == code


def test_layers_come_by_what_they_add_and_sort_as_numbers(show):
    page = show(reports.drift())
    assert "dB of signal to noise, and 30 is needed" in page.inner_text("h1")
    assert column(page, "Layers", 1)[0] == "MatMul 'coarse'"
    page.click("th:has-text('Share') button")
    assert column(page, "Layers", 1)[-1] == "MatMul 'coarse'"
    assert not page.locator(".marked").count()


def test_a_campaign_is_sorted_and_filtered_and_an_open_finding_moves_with_its_row(show):
    page = show(reports.campaign())
    page.focus("a[href='#result-1']")
    page.keyboard.press("Space")
    assert page.locator("#result-1 .marked").first.is_visible()
    page.click("th:has-text('Subject') button")
    assert column(page, "Findings", 3) == ["tool-a", "tool-b", "tool-c"]
    page.keyboard.press("Enter")
    assert column(page, "Findings", 3) == ["tool-c", "tool-b", "tool-a"]
    assert page.locator("tr[data-subject=tool-b] + .opened #result-1").is_visible()
    page.fill("input", "softmax  MOVE")
    assert (column(page, "Findings", 3), page.inner_text("output")) == (["tool-c"], "1 of 3")
    assert not page.locator("#result-1").is_visible()
    page.fill("input", "")
    page.select_option("[data-key=verdict]", "failed (crash)")
    assert column(page, "Findings", 3) == ["tool-a"]
    page.select_option("[data-key=subject]", "tool-b")
    assert page.inner_text("output") == "0 of 3"
    assert page.locator(".bars").first.inner_text().split() == ["Add", "8", "Exp", "2"]


def test_a_link_opens_one_finding(show):
    page = show(reports.campaign(), "#result-3")
    assert [x.is_visible() for x in map(page.locator, ("#result-1", "#result-3"))] == [False, True]


def test_without_scripts_every_finding_can_still_be_opened(show):
    page = show(reports.campaign(), java_script_enabled=False)
    page.click("#result-2 > summary")
    assert "signal 11" in page.inner_text("#result-2")
    assert not page.locator("input").is_visible()


def test_names_stay_text(show):
    page = show(reports.hostile())
    for link in page.locator(".findings a").all():
        link.click()
    assert page.evaluate("[window.hacked, document.scripts.length, document.images.length]") == [
        None,
        1,
        0,
    ]
    for where in ("header", "#result-1 dl", "#result-1 .graph", "#result-2", ".coverage"):
        text = page.locator(where).first.text_content()
        assert reports.HOSTILE[0] in text and reports.HOSTILE[4] in text, where
        assert all(letter.isprintable() or letter == "\n" for letter in text)
    assert all(printable(name) in page.inner_text("#result-2") for name in reports.HOSTILE)
    page.select_option("[data-key=subject]", index=1)
    assert page.inner_text("output") == "1 of 2"


def test_a_stored_report_of_format_1_is_drawn(show, request):
    page = show(Report.load(request.path.with_name("format_1.json")))
    assert page.locator(".graph svg").count() and page.locator(".layers").count()
