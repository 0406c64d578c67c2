"""The main text of web pages, from HTML and WARC files."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lxml import etree
from lxml.html import HtmlElement
from lxml.html.builder import E

from penjing.core.errors import InputError, first_line
from penjing.core.records import Document
from penjing.io.files import MAX_RECORD_BYTES, TOO_LARGE, encoding_of, open_bytes
from penjing.io.raw import ERROR_PAGE, Page, RawRecord, Unreadable

with warnings.catch_warnings(action="ignore"):  # Its downloader, which we never use, misses a SOCKS library.
    import trafilatura

_RAISED = str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_LOWERED = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_TEX = {"mfrac": r"\frac{%s}{%s}", "msup": "%s^{%s}", "msub": "%s_{%s}", "mroot": "{%s}^{1/%s}", "mover": "%s^{%s}"}
_TEX |= {"msubsup": "%s_{%s}^{%s}", "munderover": "%s_{%s}^{%s}", "munder": "%s_{%s}"}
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
    _keep_formulae(tree)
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
    """One record for each HTML response, and each text of a WET file. Its `line` is its position in the archive."""
    from fastwarc.warc import ArchiveIterator, WarcRecordType

    with open_bytes(path) as file:
        try:
            for number, entry in enumerate(ArchiveIterator(file, parse_http=False), 1):
                is_text = entry.record_type == WarcRecordType.conversion
                if (is_text or entry.record_type == WarcRecordType.response) and (
                    record := _entry(entry, number, is_text)
                ):
                    yield record
        except OSError as error:
            raise InputError(f"{path}: not a readable WARC file: {first_line(error)}.") from None


def _entry(entry: Any, number: int, is_text: bool) -> RawRecord | None:
    try:
        if not is_text:
            entry.parse_http(auto_decode="all")
            if "html" not in (entry.http_content_type or "html"):
                return None
            if (status := entry.http_headers and entry.http_headers.status_code) and status >= 300:
                return Unreadable(f"{ERROR_PAGE}, with the status {status}", number)
        body = entry.reader.read(MAX_RECORD_BYTES + 1)
    except (OSError, ValueError) as error:
        return Unreadable(f"its response cannot be decoded ({first_line(error)[:60]})", number)
    if len(body) > MAX_RECORD_BYTES:
        return Unreadable(TOO_LARGE, number)
    url = (entry.headers.get("WARC-Target-URI") or "").strip("<>")
    return (Document if is_text else Page)(body.decode(encoding_of(body), "replace"), line=number, url=url)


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
    for lowered in tree.iter("sub"):
        if lowered.text:
            lowered.text = lowered.text.translate(_LOWERED) if lowered.text.isdigit() else f"_{lowered.text}"
    etree.strip_tags(tree, "sub")


def _keep_formulae(tree: HtmlElement) -> None:
    """The extractor drops MathML and MathJax's scripts, so each becomes its TeX."""
    for formula in tree.xpath("//math[not(ancestor::math)] | //script[starts-with(@type, 'math/tex')]"):
        given = formula.get("alttext") or "".join(formula.xpath(".//annotation[contains(@encoding, 'tex')]/text()"))
        tex = given or _as_tex(formula)
        formula.clear(keep_tail=True)
        formula.tag, formula.text = "span", f"${tex.strip()}$"


def _as_tex(element: HtmlElement) -> str:
    parts = [_as_tex(child) for child in element if isinstance(child.tag, str) and "annotation" not in child.tag]
    template = _TEX.get(str(element.tag))
    if template and len(parts) == template.count("%s"):
        return template % tuple(parts)
    inner = (element.text or "").strip() + "".join(parts)
    return rf"\sqrt{{{inner}}}" if element.tag == "msqrt" else inner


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
