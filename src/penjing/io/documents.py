"""The text of a PDF or Word file, as one document."""

import io
import logging
from pathlib import Path

from penjing.core.errors import first_line
from penjing.core.records import Document
from penjing.io.files import TOO_LARGE, open_bytes, too_large
from penjing.io.raw import Unreadable


def office_document(path: Path, kind: str) -> Document | Unreadable:
    with open_bytes(path) as file:
        data = io.BytesIO(file.read())
    try:
        parts, left_out = _pdf_pages(data) if kind == "pdf" else _word_blocks(data)
    except Exception as error:  # Both libraries raise errors of many kinds for a damaged file.
        return Unreadable(f"not a readable {kind.upper()} file ({first_line(error)[:80]})", 1)
    if not (text := "\n".join(parts)).strip():
        return Unreadable("it holds no text; a scan needs OCR first", 1)
    return Unreadable(TOO_LARGE, 1) if too_large(text) else Document(text, line=1, left_out=left_out)


def _pdf_pages(data: io.BytesIO) -> tuple[list[str], list[str]]:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    pages = [page.extract_text() for page in PdfReader(data).pages]
    return pages, [] if all(map(str.strip, pages)) else ["pages with no text"]


def _word_blocks(data: io.BytesIO) -> tuple[list[str], list[str]]:
    import docx
    from docx.table import Table

    document, blocks = docx.Document(data), []
    for block in document.iter_inner_content():
        if isinstance(block, Table):
            blocks += [" | ".join(cell.text for cell in row.cells) for row in block.rows]
        else:
            blocks.append(block.text)
    return blocks, ["pictures"] if len(document.inline_shapes) else []
