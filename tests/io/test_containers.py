"""Archives, Arrow, spreadsheets, PDF, Word and WET."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import datasets
import docx
import openpyxl
import pytest

import penjing

ROWS = [
    {"question": "孩子发烧了要紧吗？", "answer": "先量体温，再看精神好不好。"},
    {"question": "Is it far?", "answer": "Not very."},
]
EXPECTED = [[*row.values()] for row in ROWS]
TABLE = "A survey\n\nQUESTION;Answer\n" + "\n".join(";".join(row) for row in EXPECTED)
FILES = {
    "问答.csv": TABLE.encode("gb18030"),
    "a.tsv": TABLE.replace(";", "\t").encode("utf-16"),
    "deep/a.JSONL.gz": gzip.compress("\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig")),
}


def packed(suffix, name, content):
    data = io.BytesIO()
    if suffix == "zip":
        with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, content)
            archive.writestr("__MACOSX/._a.csv", b"\0")
    else:
        with tarfile.open(fileobj=data, mode="w:" + suffix.partition(".")[2]) as archive:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


@pytest.mark.parametrize("suffix", ["zip", "tar", "tar.gz", "tar.xz"])
@pytest.mark.parametrize("name", FILES)
def test_a_file_in_an_archive_reads_like_the_clean_one(write, curate, suffix, name):
    curated = curate(write(packed(suffix, name, FILES[name]), f"data.{suffix}"), "general")
    assert curated["original"] == EXPECTED
    assert curated["source"][0].endswith(f"data.{suffix}/{name}")


@pytest.mark.parametrize(("suffix", "compress"), [("bz2", bz2.compress), ("xz", lzma.compress)])
def test_other_compressions(write, curate, suffix, compress):
    assert curate(write(compress(FILES["问答.csv"]), f"a.csv.{suffix}"), "general")["original"] == EXPECTED


def test_an_archive_that_unpacks_too_far_is_refused(write, curate):
    with pytest.raises(penjing.InputError, match="unpacks to over 200 times"):
        curate(write(packed("zip", "a.txt", bytes(300 << 20)), "bomb.zip"))


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.arrow", "a.pdf", "a.docx", "a.xlsx", "a.csv.xz"])
def test_a_damaged_container_is_refused_by_name(write, curate, name):
    with pytest.raises(penjing.InputError, match=name):
        curate(write(b"PK\3\4" + bytes(range(256)), name))


def test_a_saved_dataset_and_one_on_the_hub(curate, tmp_path, monkeypatch):
    datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)).save_to_disk(tmp_path / "saved")
    assert curate(tmp_path / "saved", "general")["original"] == EXPECTED
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: tmp_path / {"me/set": "saved"}[name])
    assert curate("hf:me/set/train", "general")["original"] == EXPECTED


def test_a_spreadsheet_reads_as_people_see_it(curate, tmp_path):
    book = openpyxl.Workbook()
    for row in (["question", "answer"], ["How pure is it?", 0.975], [None, "Pure enough."]):
        book.active.append(row)
    book.active["B2"].number_format, book.active["XFD1048576"] = "0.00%", "stray"
    book.active.merge_cells("A2:A3")
    book.create_sheet("Notes").append(["Made on a Monday"])
    book.save(tmp_path / "a.xlsx")
    curated = curate(tmp_path / "a.xlsx", "general")
    assert curated["original"] == [["How pure is it?", "97.50%"], ["How pure is it?", "Pure enough."], []]
    assert curated.summary["left_out"] == {"the sheet Notes": 1}


def test_word_and_pdf_files_are_documents(write, curate, tmp_path):
    document = docx.Document()
    document.add_paragraph("Ferns like shade.")
    document.add_table(1, 2).rows[0].cells[1].text = "Damp"
    document.save(tmp_path / "a.docx")
    font = "/Resources<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    text = "BT /F1 12 Tf 9 9 Td (Cacti like sun.) Tj ET"
    objects = ["<</Type/Catalog/Pages 2 0 R>>", "<</Type/Pages/Kids[3 0 R]/Count 1>>"]
    objects += [
        f"<</Type/Page/Parent 2 0 R/Contents 4 0 R{font}>>",
        f"<</Length {len(text)}>>stream\n{text}\nendstream",
    ]
    body = "".join(f"{number} 0 obj\n{own}\nendobj\n" for number, own in enumerate(objects, 1))
    pdf = write(f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\nstartxref\n0\n%%EOF", "a.pdf")
    assert curate([tmp_path / "a.docx", pdf], "general")["original"] == [
        ["Ferns like shade.\n | Damp"],
        ["Cacti like sun."],
    ]


def entry(kind, content):
    return f"WARC/1.0\r\nWARC-Type: {kind}\r\nContent-Length: {len(content)}\r\n\r\n{content}\r\n\r\n"


def test_wet_text_is_read_and_error_pages_and_odd_responses_are_rejected(write, curate):
    response = "HTTP/1.1 {}\r\nContent-Type: text/html\r\n{}\r\n<p>Some words.</p>"
    entries = [entry("conversion", text) for text in ("Ferns like shade.", "Cacti like sun.")]
    odd = [response.format("404 Not Found", ""), response.format("200 OK", "Content-Encoding: odd\r\n")]
    header = "WARC-Type: response\r\nContent-Type: application/http; msgtype=response"
    entries[1:1] = [entry("response", own).replace("WARC-Type: response", header) for own in odd]
    assert curate(write("".join(entries), "a.warc.wet"), "general")["reason"] == [
        None,
        "unreadable",
        "unreadable",
        None,
    ]


def test_an_encoding_that_first_shows_after_a_megabyte(write, curate):
    content = "question,answer\n" + f"Is it far?,{'Not very. ' * 100}\n" * 1200 + ",".join(EXPECTED[0])
    assert curate(write(content.encode("gb18030"), "late.csv"), "general")["original"][-1] == EXPECTED[0]


def test_every_refused_file_is_named_before_any_work(write, tmp_path):
    for name, content in {"a.jsonl": ROWS, "b.csv": "x,y\n1,2", "c.csv": "u,v\n1,2"}.items():
        write(content, f"in/{name}")
    with pytest.raises(penjing.InputError, match=r"2 files .*b\.csv.*c\.csv"):
        penjing.curate(tmp_path / "in", tmp_path / "out")
    assert not list(tmp_path.rglob("*.parquet"))
