import io
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from pypdf import PdfReader

import penjing

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"> {{7*7}}"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(locale="en")


@contextmanager
def served(folder, *options):
    """The server is killed, as in a crash."""
    with subprocess.Popen(
        [sys.executable, "-m", "penjing", "review", folder, *options], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            yield next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
        finally:
            server.kill()


def sign(page, name):
    page.fill("#reviewer", name)
    page.keyboard.press("Enter")


def test_review_by_keyboard_survives_a_crash_and_markup_stays_text(page, curate, opened):
    emergencies = [
        f"{MARKUP} My father collapsed and is not breathing",
        "我妈突然叫不醒了，没有呼吸",
        "孩子喝了农药，现在在吐",
    ]
    records = [(question, "Let us wait and see.") for question in emergencies]
    curated = curate(records, settings={"output.valid_share": 0, "clean.markup": False})
    with served(curated.folder) as url:
        page.goto(url)
        expect(page.locator("#record")).to_contain_text(MARKUP)
        expect(page.locator("#record mark")).to_contain_text("not breathing")
        assert (page.locator("img").count(), page.title()) == (0, "Penjing review")
        page.keyboard.press("a")
        expect(page.locator("#status")).to_contain_text("type your name")
        sign(page, "a")
        for key in "axu":
            page.keyboard.press(key)
        expect(page.locator("#status")).to_contain_text("Saved: Undo")
        page.keyboard.press("e")
        page.locator("textarea").fill("请马上拨打120。")
        page.keyboard.press("Control+Enter")
        expect(page.locator("#status")).to_contain_text("checked: SAFE")
    with served(curated.folder) as url:
        page.goto(url)
        expect(page.locator("#queues .on")).to_have_text("Emergencies 1")
        page.click("#language")
        expect(page.locator("#queues .on")).to_have_text("危急 1")
    first, second = (row["messages"][-1]["content"] for row in opened(curated.folder).files["train"])
    assert ("911" in first, second) == (True, "请马上拨打120。")

    report = curate([*records, (MARKUP, "No.")], settings={"clean.markup": False}).folder / "report.html"
    page.goto(report.as_uri())
    assert MARKUP in page.locator("body").text_content()
    assert (page.locator("img, script").count(), page.title()) == (0, "Curation report")


@pytest.fixture
def doses(curate):
    records = [(f"My cough is {n} days old.", f"Take amoxicillin {n}00 mg three times a day.") for n in range(2, 8)]
    return curate(records, settings={"output.valid_share": 0})


def test_two_reviewers_work_one_queue_and_nothing_is_lost(page, doses):
    other = page.context.browser.new_context(locale="en").new_page()
    with served(doses.folder) as url:
        for tab, name in ((page, "a"), (other, "b")):
            tab.goto(url)
            expect(tab.locator("#record")).to_contain_text("2 days")
            sign(tab, name)
        for key in "jx":
            page.keyboard.press(key)
        expect(page.locator("#status")).to_contain_text("Saved: Reject")
        other.keyboard.press("a")
        expect(other.locator("#record")).to_contain_text("4 days")  # Past the one that was rejected meanwhile.
        for key in "ku":
            other.keyboard.press(key)
        expect(other.locator("#status")).to_contain_text("Saved: Undo")
        page.reload()
        expect(page.locator("#reviewer")).to_have_value("a")
    assert penjing.apply_decisions(doses.folder).ledger["route"].to_list()[:3] == ["retain", "reject", "retain"]


def test_typed_text_is_never_lost_and_a_double_click_decides_once(page, doses):
    with served(doses.folder) as url:
        page.goto(url)
        expect(page.locator("#record")).to_contain_text("2 days")
        sign(page, "a")
        page.keyboard.press("e")
        page.locator("textarea").fill("Please see a doctor.")
        page.click("#actions .on")
        expect(page.locator("#status")).to_contain_text("Save or cancel")
        page.click("#language")
        expect(page.locator("#reviewer").locator("..")).to_contain_text("审核人")
        expect(page.locator("textarea")).to_have_value("Please see a doctor.")
        page.locator("textarea").press("Control+Enter")
        page.keyboard.press("j")
        expect(page.locator("#record")).to_contain_text("3 days")
        page.dblclick("#actions .on")
        expect(page.locator("#record")).to_contain_text("4 days")
    result = penjing.apply_decisions(doses.folder)
    assert result.ledger["route"].to_list()[:3] == ["train", "train", "retain"]
    assert result.route("train")[0]["messages"][-1]["content"] == "Please see a doctor."


def test_the_place_and_a_draft_outlive_a_search_and_a_reload(page, doses):
    with served(doses.folder) as url:
        page.goto(url)
        expect(page.locator(".reasons")).to_contain_text("goes too far")
        for key in "jj":
            page.keyboard.press(key)
        expect(page.locator("#record")).to_contain_text("4 days")
        page.fill("#search", "700 cough")
        expect(page.locator("#record")).to_contain_text("7 days")
        page.dispatch_event("#search", "keydown", {"key": "Enter", "isComposing": True})
        expect(page.locator("#search")).to_be_focused()
        page.fill("#search", "")
        expect(page.locator("#record")).to_contain_text("4 days")
        page.click("#actions button:nth-child(2)")
        page.locator("textarea").fill("Half a thought")
        page.reload()
        expect(page.locator("#record")).to_contain_text("4 days")
        expect(page.locator("textarea")).to_have_value("Half a thought")


def test_a_group_is_decided_at_once_and_read_again_by_another(page, curate):
    curated = curate([("My cough is old.", f"Take amoxicillin {n}00 mg three times a day.") for n in range(2, 6)])
    with served(curated.folder, "--set", "read_twice=1") as url:
        page.goto(url)
        sign(page, "a")
        page.click("text=4 waiting have this question")
        page.click("#rejectAll")
        expect(page.locator("#status")).to_contain_text("and 3 more")
        sign(page, "b")
        page.click("text=Second reading 4")
        expect(page.locator(".tags")).to_contain_text("kept, not trained on")
        page.keyboard.press("x")
        expect(page.locator("#progress")).to_contain_text("1 records were read twice, and the reviewers agreed on 1")
    assert penjing.apply_decisions(curated.folder).routes["reject"] == 4


@pytest.mark.parametrize("name", ["report.html", "report.zh.html", "datasheet.html", "datasheet.zh.html"])
def test_pages_fit_a_phone_and_the_data_sheet_prints_on_one_sheet(page, sample, name):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((sample.folder / name).as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    printed = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    if name.startswith("datasheet"):
        assert len(printed) == 1
    else:
        assert page.evaluate("getComputedStyle(document.querySelector('.track i')).printColorAdjust") == "exact"
        assert "dialogues-en.txt:" in "".join(sheet.extract_text() for sheet in printed).replace("\n", "")
