"""The main text of web pages, from HTML and WARC files."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from lxml import etree
from lxml.html import HtmlElement
from lxml.html.builder import E

from penjing.core.errors import InputError, first_line
from penjing.io.files import MAX_RECORD_BYTES, TOO_LARGE, encoding_of, open_bytes
from penjing.io.raw import Page, RawRecord, Unreadable

with warnings.catch_warnings(action="ignore"):  # Its downloader, which we never use, misses a SOCKS library.
    import trafilatura

_RAISED = str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_INLINE = {"a", "span", "b", "i", "em", "strong", "font", "u", "small"}
_ARTICLE_BYTES = 300
_SENTENCE = re.compile(r"[，。]|[a-z][,.](?: |$)")
_IN_COMMENTS = "ancestor-or-self::*[position() < 6][not(self::body)][contains(concat(@id, @class), 'comment')]"
_CODE_MARK = "§code§"


def main_text(html: str) -> tuple[str, int]:
    """The page's main text, and how many characters stood in lists of links."""
    tree = trafilatura.load_html(html if "<html" in html[:2000].lower() else f"<html><body>{html}</body></html>")
    if tree is None:
        return "", 0
    etree.strip_elements(tree, "script", "style", "svg", "template", etree.Comment, with_tail=False)
    code = _set_code_aside(tree)
    _keep_exponents(tree)
    _flatten_layout_tables(tree)
    link_characters = _drop_link_lists(tree)
    # The precise mode leaves out comments and teasers, but on many Chinese sites the article too.
    # Then the extractor is shown only the element with the most prose.
    text = trafilatura.extract(tree, fast=True, favor_precision=True, include_comments=False) or ""
    densest, prose = _densest(tree)
    if _prose(text) < max(prose / 2, _ARTICLE_BYTES):
        page = E.html(E.body(E.article(densest))) if prose else tree
        densest.attrib.clear()
        text = max(trafilatura.extract(page, fast=True, include_comments=False) or "", text, key=_prose)
    text = _without_chrome([" ".join(row.split()) for row in text.split("\n") if row.strip()])
    text = re.sub(rf"\s*{_CODE_MARK}(\d+){_CODE_MARK}\s*", lambda mark: code.get(mark[1], ""), text)
    return text, link_characters


def warc_records(path: Path) -> Iterator[RawRecord]:
    """One record for each HTML response. Its `line` is its position among the archive's records."""
    from fastwarc.warc import ArchiveIterator, WarcRecordType

    with open_bytes(path) as file:
        try:
            for number, entry in enumerate(ArchiveIterator(file, parse_http=True, auto_decode="all"), 1):
                if entry.record_type != WarcRecordType.response or "html" not in (entry.http_content_type or "html"):
                    continue
                body = entry.reader.read(MAX_RECORD_BYTES + 1)
                if len(body) > MAX_RECORD_BYTES:
                    yield Unreadable(TOO_LARGE, number)
                else:
                    url = (entry.headers.get("WARC-Target-URI") or "").strip("<>")
                    yield Page(body.decode(encoding_of(body), "replace"), line=number, url=url)
        except OSError as error:
            raise InputError(f"{path}: not a readable WARC file: {first_line(error)}.") from None


def _prose(text: str) -> int:
    """How many bytes stand in lines that read as sentences."""
    return sum(len(line.strip().encode()) for line in text.split("\n") if _SENTENCE.search(line))


def _densest(tree: HtmlElement) -> tuple[HtmlElement, int]:
    """The element whose own text and paragraphs hold the most prose, comment threads apart."""
    scores = Counter({tree: 0})
    for text in tree.xpath("//body//text()[string-length() > 12]"):
        if prose := _prose(text):
            holder = text.getparent().getparent() if text.is_tail else text.getparent()
            while holder.tag in _INLINE or holder.tag == "p":
                holder = holder.getparent()
            scores[holder] += prose
    return next(pair for pair in scores.most_common() if not pair[0].xpath(_IN_COMMENTS) or pair[0] is tree)


def _without_chrome(lines: list[str]) -> str:
    """Drop the run of buttons and labels that an extractor leaves at either end of an article."""
    wordy = [number for number, line in enumerate(lines) if len(line.encode()) > 21 or _CODE_MARK in line]
    start, end = (wordy[0], wordy[-1] + 1) if wordy else (0, len(lines))
    listed = lines[end - 1 : end] and lines[end - 1].endswith((":", "："))
    return "\n".join(lines[start if start > 2 else 0 : len(lines) if listed or len(lines) - end < 3 else end])


def _set_code_aside(tree: HtmlElement) -> dict[str, str]:
    """The extractor reflows text, so each code block waits as a mark and returns fenced, indentation intact."""
    blocks: dict[str, str] = {}
    for block in tree.xpath("//pre[not(ancestor::pre)]"):
        for part in block.xpath(".//br | ./code[following-sibling::code] | .//li | .//div"):
            part.tail = part.tail if "\n" in (part.tail or "") else "\n" + (part.tail or "")
        text, number = block.text_content().strip("\n").rstrip(), str(len(blocks))
        if "\n" in text or block.find("code") is not None:
            blocks[number] = f"\n```\n{text}\n```\n"
            block.clear(keep_tail=True)
            block.tag, block.text = "p", f"{_CODE_MARK}{number}{_CODE_MARK}"
    return blocks


def _keep_exponents(tree: HtmlElement) -> None:
    """Without its tag, 10<sup>9</sup> would read 109."""
    for raised in tree.iter("sup"):
        if raised.text and re.fullmatch(r"[-−+]?[0-9]+", raised.text):
            raised.text = raised.text.translate(_RAISED)


def _flatten_layout_tables(tree: HtmlElement) -> None:
    """A table that holds paragraphs or other tables lays out the page, and is no table of data."""
    for table in tree.xpath("//table[.//table or .//td[count(.//p | .//br) > 2]]"):
        for part in (table, *table.xpath("./tbody | ./tr | ./tbody/tr | ./tr/td | ./tbody/tr/td")):
            part.tag = "div"


def _drop_link_lists(tree: HtmlElement) -> int:
    """Remove list items and boxes that are mostly link text, and count their characters."""
    linked: dict[HtmlElement, int] = {}
    for link in tree.iter("a"):
        block = next((parent for parent in link.iterancestors() if parent.tag not in _INLINE), None)
        if block is not None and link.get("href") and block.tag not in ("html", "h1"):
            linked[block] = linked.get(block, 0) + _visible(link)
    removed = 0
    for block, characters in linked.items():
        if characters > 0.6 * _visible(block) and not (block.tag == "p" and len(block.findall(".//a")) == 1):
            removed += characters
            block.clear(keep_tail=True)
    return removed


def _visible(element: HtmlElement) -> int:
    return len("".join(element.text_content().split()))
