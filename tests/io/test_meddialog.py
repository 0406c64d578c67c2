import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from penjing.io.meddialog import meddialog_records

RAW = """
id=1
https://example.org/1

Doctor faculty
某医院  内科

Description
疾病：
咳嗽三天
病情描述（发病时间、主要症状、就诊医院等）：
晚上咳得多，电脑上写着
id=7
不知道什么意思
想得到怎样的帮助： 平时要注意什么
过敏史： 青霉素过敏（2020-03-27填写）

Dialogue
医生：
感谢您的信任，病情资料我已详细阅读。
医生：
有没有发烧呢？
病人：
没有
病人：
就是嗓子干

Diagnosis and suggestions
总结建议：这一段不该出现

Dialogue
医生：
多喝水，\r保持空气湿润。
病人：
好的

id=1
https://example.org/1

Description
Is walking good for the knees?

Dialogue
Patient:
Hello doctor, is walking good for the knees?
Doctor:
Gentle walking keeps them moving.   Would you like to video or text chat with me?

id=2
https://example.org/2

Description
疾病： 没有人回答的问题
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("gb18030", "\r\n")])
def test_the_quirks_of_the_raw_format(write, curate, encoding, newline):
    curated = curate(write(RAW.replace("\n", newline).encode(encoding), "raw.txt"), settings={"risk.max_doubt": 1})
    assert curated["line"] == [n for n, line in enumerate(RAW.split("\n"), 1) if line in ("id=1", "id=2")]
    assert curated["reason"] == [None, None, "no_answer"]
    chinese, english = ([message["content"] for message in row["messages"]] for row in curated.trained)
    assert chinese[1:] == [
        "咳嗽三天\n晚上咳得多，电脑上写着\nid=7\n不知道什么意思\n平时要注意什么\n过敏史：青霉素过敏",
        "有没有发烧呢？",
        "没有\n就是嗓子干",
        "多喝水，\n保持空气湿润。",
    ]
    assert english[1:] == ["Hello doctor, is walking good for the knees?", "Gentle walking keeps them moving."]
    assert ("健康" in chinese[0], "health" in english[0]) == (True, True)


LINES = ["Description", "Dialogue", "Diagnosis and suggestions", "医生：", "Patient:", "", "疾病：", "see id=3", "文字"]


@given(st.lists(st.lists(st.sampled_from(LINES), max_size=12), min_size=1, max_size=5))
def test_every_block_opens_a_record_whatever_it_holds(blocks):
    lines = [line for block in blocks for line in ("id=1", "https://example.org", *block)]
    records = meddialog_records(io.StringIO("\n".join(lines)))
    starts = [record.line for record in records if lines[record.line - 1] != "Description"]
    assert starts == [n for n, line in enumerate(lines, 1) if line == "id=1"]


def test_a_block_of_several_consultations_is_several_records():
    consultation = "Description\n疾病： {}\nDialogue\n医生：\n多久了\n"
    records = meddialog_records(io.StringIO("id=1\n" + consultation.format("咳嗽") + consultation.format("头痛")))
    assert [(record.line, record.turns[0].content) for record in records] == [(1, "咳嗽"), (7, "头痛")]
