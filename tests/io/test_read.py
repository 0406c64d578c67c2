import csv
import gzip
import io
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from penjing import InputError
from penjing.io import jsons
from penjing.io.files import MAX_RECORD_BYTES, InputFile, find_files, zstd
from penjing.io.layouts import ReadSettings
from penjing.io.raw import Unreadable
from penjing.io.read import read_records

PAIRS = [
    ("孩子發燒38度，要緊嗎？", '多喝水；觀察"精神"狀態。\n不退燒就去醫院。'),
    ("Is walking good, doctor?", "Yes, it is."),
]
ROWS = [{"question": question, "answer": answer} for question, answer in PAIRS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def read(path, **settings):
    return list(read_records(InputFile(path, named=True), ReadSettings(**settings)))


def texts(path, **settings):
    return [tuple(text.replace("\r\n", "\n") for _, text in record.turns if text) for record in read(path, **settings)]


def table(header=("question", "answer"), rows=PAIRS, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows([header, *rows])
    return buffer.getvalue()


SAME = {
    "plain.jsonl": LINES,
    "windows.JSONL": ("\n" + LINES.replace("\n", "\r\n\r\n")).encode("utf-8-sig"),
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "packed.jsonl.zst": zstd.compress(LINES.encode()),
    "lines.txt": LINES,
    "array.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS, "done": True}, indent=1),
    "titled.json": json.dumps({"title": "My set", "tags": ["a"], "meta": {"text": "b"}, "data": ROWS}),
    "conversations.json": json.dumps({"conversations": ROWS}),
    "joined.json": json.dumps(ROWS[:1], indent=1) + json.dumps(ROWS[1:], indent=1),
    "keyed.json": json.dumps(dict(enumerate(ROWS))),
    "one-after-another.json": "".join(json.dumps(row, indent=2) for row in ROWS),
    "gbk.csv": table().encode("gb18030"),
    "big5.csv": table(("問題", "回答")).encode("big5"),
    "unicode-text.txt": table(delimiter="\t").encode("utf-16"),
    "tabs.tsv": table(delimiter="\t"),
    "semicolons.csv": "sep=;\n" + table((" Question", "ANSWER "), delimiter=";"),
    "titled.csv": "Consultations, March\n,\n\n" + table() + ",\n",
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_reads_like_the_clean_one(write, name):
    assert texts(write(SAME[name], name)) == PAIRS


def test_spreadsheets_and_parquet(tmp_path):
    pl.DataFrame(ROWS).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame(ROWS).write_excel(tmp_path / "a.xlsx", position="B3")
    assert texts(tmp_path / "a.parquet") == texts(tmp_path / "a.xlsx") == PAIRS
    assert [record.line for record in read(tmp_path / "a.xlsx")] == [4, 5]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]}, ("q", "a")),
        ({"messages": [{"role": "User", "content": [{"type": "text", "text": "q"}]}]}, ("q",)),
        ({"instruction": "i", "input": "x", "output": "a", "history": [["q0", "a0"]]}, ("q0", "a0", "i\nx", "a")),
        ({"title": "头痛", "ask": "三天了", "answer": "a"}, ("头痛\n三天了", "a")),
        ({"title": "头痛？", "ask": "头痛，三天了", "answer": "a"}, ("头痛，三天了", "a")),
        ({"query": "q", "history": ["[客户] q", "[律师] a"]}, ("q", "a")),
        ({"question": "2+2", "answer": 4}, ("2+2", "4")),
        ({"question": "q", "description": "d", "answer": "a"}, ("q\nd", "a")),
        ({"text": "body", "model": "m", "refs": [{"text": "r"}]}, ("body",)),
        ({"dialogue": ["病人：q", "王医生：a", "患者家属：r"]}, ("q", "a", "r")),
        ({"标题": "t", "正文": "body"}, ("t\nbody",)),
    ],
)
def test_shapes(write, row, expected):
    assert texts(write([row])) == [expected]


def test_an_unknown_or_ambiguous_column_is_named_with_a_setting(write):
    with pytest.raises(InputError, match=r"read\.question=COLUMN"):
        read(path := write(table(("complaint", "answer")), "a.csv"))
    assert texts(path, question="Complaint") == PAIRS
    with pytest.raises(InputError, match="question and query could each be meant"):
        read(write(table(("question", "query", "answer"), [("a", "b", "c")]), "b.csv"))


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.jsonl", LINES + '{"question": "cut\n' + LINES, 3),
        ("a.jsonl", LINES + "[" * 100_000 + "\n" + LINES, 3),
        ("a.json", "[\n" + (LINES + '{"question": oops}\n' + LINES).replace("}\n", "},\n") + "]", 4),
        ("a.csv", table() + "one,cell,too many\n" + table().partition("\n")[2], 5),
    ],
    ids=["cut", "deep", "array", "cells"],
)
def test_a_broken_record_is_reported_by_line_and_the_rest_is_read(write, name, content, line):
    records = read(write(content, name))
    assert [record.line for record in records if isinstance(record, Unreadable)] == [line]
    assert len(records) == 5


def test_one_broken_character_costs_one_record(write, curate):
    content = LINES.encode() * 9 + '{"question": "头痛怎么办", "answer": "多喝热水多休'.encode() + b'\xe6\x81"}\n'
    curated = curate(write(content, "a.jsonl"))
    assert (curated["original"][0][0], curated["reason"][-1]) == (PAIRS[0][0], "junk")


def test_a_record_over_the_limit_is_refused(write):
    records = read(write(LINES + json.dumps({"text": "x" * MAX_RECORD_BYTES}) + "\n" + LINES, "a.jsonl"))
    assert ["32 MiB" in getattr(record, "cause", "") for record in records] == [False, False, True, False, False]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("quote.csv", table() + '"never closed,answer\n' + table().partition("\n")[2], "line 5 opens a quote"),
        ("empty.jsonl", "\n", "no records"),
        ("image.txt", bytes(range(256)) * 20, "not text"),
        ("notes.xyz", "Some words.", "not a format"),
        ("mostly.jsonl", LINES + "{oops\n" * 3, "3 of 5 records are unreadable: not valid JSON"),
        ("cut.jsonl.gz", gzip.compress(LINES.encode() * 99)[:-20], "cannot be read"),
        ("fake.xlsx", "question,answer", "not a readable spreadsheet"),
        ("fake.parquet", "question,answer", "not a readable Parquet"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_file_is_named_with_its_cause(write, name, content, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(write(content, name))


def test_folders_and_globs_give_each_file_once(write, tmp_path):
    first, second, other = write(LINES, "in/a.jsonl"), write("Text.", "in/deep/b.md"), write(b"\0", "in/c.png")
    files, skipped = find_files([tmp_path / "in", f"{tmp_path}/in/*.jsonl"])
    assert ([file.path for file in files], skipped) == ([first, second], [other])


TEXT = st.text(st.sampled_from('头痛 ab1,;"\\{}[]:\n\t'), min_size=1, max_size=30).map(lambda text: f"问{text}答")


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=6), st.sampled_from(",;\t"), st.sampled_from([None, 0, 2]))
def test_any_text_comes_back_from_csv_and_json(write, monkeypatch, pairs, delimiter, indent):
    monkeypatch.setattr(jsons, "_CHUNK", 64)
    rows = [{"question": question, "answer": answer} for question, answer in pairs]
    assert texts(write(table(rows=pairs, delimiter=delimiter), "any.csv")) == pairs
    assert texts(write(json.dumps(rows, indent=indent, ensure_ascii=False), "any.json")) == pairs


@given(st.text(st.sampled_from('{}[]",:\n a1\\'), max_size=60), st.sampled_from(["a.json", "a.csv", "a.txt"]))
def test_no_damage_crashes_a_reader(write, damage, name):
    clean = table() if name == "a.csv" else json.dumps(ROWS * 2, indent=1)
    try:
        assert read(write(clean[:70] + damage + clean[70:], name))
    except InputError as error:
        assert name in str(error)


def test_a_cut_off_array_says_so(write):
    *rows, last = read(write(json.dumps(ROWS * 2, indent=1).removesuffix("]"), "cut.json"))
    assert (len(rows), "cut short" in last.cause) == (2 * len(ROWS), True)
