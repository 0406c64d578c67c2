import html
import re

import penjing
from penjing.core.folder import file_hash
from penjing.curation.examples import reason_tables


def text_of(path):
    return html.unescape(path.read_text())


def test_every_example_pasted_from_the_report_finds_its_record(sample):
    for table in reason_tables(sample.folder, sample.summary):
        place, text = table.rows[0][:2]
        (record,) = penjing.explain(sample.folder, place).records
        assert not text or record["id"] in [each["id"] for each in penjing.explain(sample.folder, text).records]


def test_reasons_are_tied_to_routes_with_keepers_and_rewrites_beside_them(sample):
    tables = {
        re.search(r"\((\w+)\) →", table.title)[1]: table for table in reason_tables(sample.folder, sample.summary)
    }
    assert "→ retain:" in tables["restricted"].title
    assert "Rewritten as" in tables["restricted"].header
    assert "The one that was kept" in tables["near_duplicate"].header


def test_bars_and_charts_show_true_shares(sample):
    page, records = text_of(sample.folder / "report.html"), sample.summary["records"]
    assert f"width:{round(100 * sample.summary['stages']['risk']['hits'] / records, 2)}%" in page
    assert f"rejected for it: {sample.summary['reasons']['too_short']}" in page
    assert all(part in page for part in ("Recipe: medical", "penjing explain", f"Penjing {penjing.__version__} on 20"))


def test_the_chinese_pages_have_no_english_heading(sample):
    for name in ("report.zh.html", "datasheet.zh.html"):
        headings = re.findall("<(?:h[123]|figcaption)>([^<]+)", text_of(sample.folder / name))
        assert len(headings) > 6
        assert not [heading for heading in headings if heading.isascii()]


def test_the_data_sheet_names_hashes_policy_and_what_was_not_checked(sample, samples):
    sheet = text_of(sample.folder / "datasheet.html")
    assert all(file_hash(path) in sheet for path in (sample.folder / "train.jsonl", *samples))
    assert all(
        part in sheet for part in ("thin answers → retain", "Nobody has checked", "No model checked", "Signature")
    )


def test_a_web_report_goes_by_site_and_lists_the_phrases_removed(curate):
    notice = "Subscribe to our weekly letter for more stories from the valley."
    story = (
        "In year {0} the river rose by {0} feet, and the {0} farms along it moved their herds uphill for the season. "
    )
    pages = [
        {"url": f"https://www.valley.example/{n}", "text": "".join(story.format(9 * n + k) for k in range(5)) + notice}
        for n in range(30)
    ]
    page = text_of(curate(pages, "web").folder / "report.html")
    assert re.search(r'"Site">valley.example</td><td[^>]*>30<', page)
    assert notice in page.partition("Phrases removed")[2]
