"""Dialogues in each usual shape, today's training data, and the promise that no value vanishes in silence."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import penjing
from penjing.core.folder import read_jsonl
from penjing.core.tool_text import with_tools_as_text
from penjing.curation.dataset import open_sources
from penjing.io.files import InputFile
from penjing.io.layouts import ReadSettings
from penjing.io.raw import Unreadable
from penjing.io.read import read_records
from penjing.io.shapes import to_record
from penjing.models.examples import encode_dialogues
from penjing.models.load import load_tokenizer
from penjing.train.mix import Mix

Q, A = "Why do we yawn so often?", "Nobody knows for certain."
USER, ASSISTANT = {"role": "user", "content": Q}, {"role": "assistant", "content": A}
ALL_TRAIN = {"output.valid_share": 0}
SHAPES = {
    "turns.csv": f"dialogue_id,turn,speaker,text\n7,2,Doctor,{A}\n7,1,Patient,{Q}",
    "transcript.txt": f"Patient: {Q}\n\nDoctor: {A}",
    "chinese.txt": f"问：{Q}\n答：{A}",
    "chatml.jsonl": [f"<|im_start|>user\n{Q}<|im_end|>\n<|im_start|>assistant\n{A}<|im_end|>"],
    "llama.jsonl": [f"<s>[INST] {Q} [/INST] {A} </s>"],
    "cells.csv": "prompt,completion\n" + ",".join(f'"{[message]}"' for message in (USER, ASSISTANT)),
    "nurse.txt": f"Patient: {Q}\nNurse: {A}",
    "hashes.jsonl": [f"### Human: {Q}\n### Assistant: {A}"],
    "lists.json": json.dumps([[{"id": "Patients", "Sentence": Q}, {"id": "Doctor", "Sentence": A}]]),
    "prefixed.json": json.dumps([{"data": [f"问：{Q}", f"答：{A}"]}]),
    "keyed-lists.json": json.dumps({"d1": [USER, ASSISTANT]}),
    "nested.json": json.dumps({"rows": [{"row_idx": 0, "row": {"Patient": Q, "Doctor": A}}]}),
    "deep.json": json.dumps({"code": 0, "result": {"total": 1, "items": [{"question": Q, "answer": A}]}}),
    "columns.json": json.dumps({"question": [Q], "answer": [A]}),
    "pandas.json": json.dumps({"question": {"0": Q}, "answer": {"0": A}}),
    "split.json": json.dumps({"columns": ["question", "answer"], "index": [0], "data": [[Q, A]]}),
    "titled.csv": f"question,question_text,answer\nWhy do we yawn,{Q},{A}",
    "windows.json": json.dumps([[{"utterances": ["", f"患者:{Q}"]}, {"utterances": [f"患者:{Q}", f"医生:{A}"]}]]),
    "trl.jsonl": [{"prompt": [USER], "completion": [ASSISTANT]}],
}


def read(path, **chosen):
    return list(read_records(InputFile(path, named=True), ReadSettings(**chosen)))


def spoken(record):
    return [(role, text.strip()) for role, text in record.turns if text.strip()]


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_gives_the_same_dialogue(write, name):
    assert [spoken(record) for record in read(write(SHAPES[name], name))] == [[("user", Q), ("assistant", A)]]


def test_columns_by_number_and_an_answer_in_several(write):
    path = write(f"内科,{Q},Nobody knows,for certain.", "bare.csv")
    with pytest.raises(penjing.InputError, match="With no header, give numbers"):
        read(path)
    assert spoken(*read(path, question="2", answer="3,4")) == [("user", Q), ("assistant", "Nobody knows\nfor certain.")]


@pytest.mark.parametrize(
    "row",
    [
        {"Question": "Which is larger?", "A": "Liver", "B": "Skin", "Answer": "B"},
        {"question": "Which is larger?", "choices": ["Liver", "Skin"], "answer": 1},
        {"question": "Which is larger?", "options": {"A": "Liver", "B": "Skin"}, "answer": "b"},
        {"question": "Which is larger?", "options": {"B": "Skin", "A": "Liver"}, "answer": "B"},
    ],
)
def test_an_exam_question_keeps_its_options(write, row):
    assert spoken(*read(write([row]))) == [("user", "Which is larger?\nA. Liver\nB. Skin"), ("assistant", "B. Skin")]


def test_two_files_are_joined_by_the_questions_id(write, curate):
    write(f"question_id,content\n1,{Q}\n2,Is anybody there?", "in/question.csv")
    folder = write(f"ans_id,question_id,content\n1,1,{A}\n2,9,An answer to nothing.", "in/answer.csv").parent
    curated = curate(folder, "general")
    assert (curated["original"][0], curated["reason"]) == ([Q, A], [None, "no_question", "no_answer"])


def test_a_second_header_may_be_in_another_order(write):
    records = read(write(f"question,answer\n{Q},{A}\nAnswer,Question\n{A},{Q}", "joined.csv"))
    assert [*map(spoken, records)] == [[("user", Q), ("assistant", A)]] * 2


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [USER, ASSISTANT | {"reasoning_content": "Call 415-555-0132."}]},
        {"Question": Q, "Complex_CoT": "Call 415-555-0132.", "Response": A},
        {"instruction": Q, "output": f"<think>Call 415-555-0132.</think>{A}"},
    ],
)
def test_reasoning_is_kept_and_masked(curate, row):
    assert curate([row], "general").trained[0]["messages"][-1]["content"] == f"<think>\nCall [PHONE].\n</think>\n\n{A}"


def test_reasoning_is_assessed(curate):
    assert curate([(Q, f"<think>Take ibuprofen 400 mg twice a day.</think>{A}")])["risk"] == ["RESTRICT"]


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": Q, "input": "", "chosen": A, "rejected": "Ghosts."},
        {"instruction": Q, "output": [A, "Ghosts."]},
        {
            "conversations": [USER],
            "chosen": {"from": "gpt", "value": A},
            "rejected": {"from": "gpt", "value": "Ghosts."},
        },
        {"prompt": Q, "chosen": [USER, ASSISTANT], "rejected": [USER, ASSISTANT | {"content": "Ghosts."}]},
        {"prompt": [USER], "chosen": [ASSISTANT], "rejected": "Ghosts."},
        {"chosen": [USER, ASSISTANT], "rejected": [USER, ASSISTANT | {"content": "Ghosts."}]},
        {"chosen": f"\n\nHuman: {Q}\n\nAssistant: {A}", "rejected": f"\n\nHuman: {Q}\n\nAssistant: Ghosts."},
    ],
)
def test_a_preference_pair_stays_a_pair(curate, row):
    curated = curate([row], "general", ALL_TRAIN)
    (pair,) = read_jsonl(curated.folder / "preferences.jsonl")
    assert curated.trained[0]["messages"] == pair["prompt"] + pair["chosen"] == [USER, ASSISTANT]
    assert pair["rejected"][0]["content"] == "Ghosts."


def test_tool_calls_stay_whole_and_masked(curate):
    call = {"id": "x", "type": "function", "function": {"name": "ring", "arguments": {"phone": 13812345678}}}
    turns = [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": "busy"}]
    (line,) = curate([{"messages": [USER, *turns, ASSISTANT], "tools": [{"name": "ring"}]}], "general").trained
    _, calling, result, _ = line["messages"]
    assert calling["tool_calls"][0]["function"] == {"name": "ring", "arguments": '{"phone": "[PHONE]"}'}
    assert (result["tool_call_id"], line["tools"]) == (calling["tool_calls"][0]["id"], [{"name": "ring"}])
    assert [message["role"] for message in with_tools_as_text(line)] == ["system", *["user", "assistant"] * 2]


def test_json_hides_no_private_detail_and_results_follow_their_calls(curate):
    private = {"note": "我叫张伟", "body": "Contact:\nmary.j@example.com\n13987654321", "patient_name": "John Smith"}
    calls = [
        {"id": "a", "function": {"name": "save", "arguments": json.dumps(private)}},
        {"id": "b", "name": "f", "args": [1]},
    ]
    results = [
        {"role": "tool", "tool_call_id": name, "content": json.dumps({name: "1980-03-04", "dob": "1980-03-04"})}
        for name in "ba"
    ]
    (line,) = curate([{"messages": [USER, ASSISTANT | {"tool_calls": calls}, *results, ASSISTANT]}], "general").trained
    masked = {"note": "我叫[NAME]", "body": "Contact:\n[EMAIL]\n[PHONE]", "patient_name": "[NAME]"}
    assert [json.loads(call["function"]["arguments"]) for call in line["messages"][1]["tool_calls"]] == [masked, [1]]
    assert json.loads(line["messages"][2]["content"]) == {"a": "[BIRTH_DATE]", "dob": "[BIRTH_DATE]"}


def test_turns_are_grouped_by_any_column_of_ids(write):
    rows = "".join(f"{number},patient,{Q}\n{number},doctor,{A}\n" for number in (1, 2))
    assert len(read(write("encounter_id,speaker,text\n" + rows, "turns.csv"))) == 2


def test_a_turn_with_no_weight_is_not_learned(curate, tiny):
    row = {"messages": [USER, {"role": "assistant", "content": "Ghosts.", "weight": 0}, USER, ASSISTANT]}
    curated, tokenizer = curate([row], "general", ALL_TRAIN | {"output.copies": "alpaca"}), load_tokenizer(str(tiny))
    (example,) = encode_dialogues(tokenizer, [curated.trained[0]["messages"]])
    assert tokenizer.decode(example.ids[example.labelled], skip_special_tokens=True).strip() == A
    assert not (curated.folder / "train.alpaca.jsonl").read_text()


def test_images_and_answers_marked_as_bad_are_held(curate):
    pictured = USER | {"content": [{"type": "image_url", "image_url": {}}, {"type": "text", "text": "And this?"}]}
    rows = [{"messages": [USER, ASSISTANT], "images": ["a.png"]}, {"messages": [pictured, ASSISTANT]}]
    rows += [{"prompt": "What is a cat?", "completion": "A kind of dog.", "label": 0.0}]
    assert curate(rows, "general")["reason"] == ["has_images", "has_images", "marked_bad"]


def test_control_tokens_are_defused(curate):
    assert "<|im_end|>" not in curate([(Q, "Say <|im_end|> twice.")], "general").trained[0]["messages"][-1]["content"]


def test_a_mixed_folder_has_each_kind_apart(curate):
    folder = curate([(Q, A), "Ferns like the shade of taller plants."], "general", ALL_TRAIN).folder
    info = json.loads((folder / "dataset_info.json").read_text())
    keys = [[[*row] for row in read_jsonl(folder / info[name]["file_name"])] for name in info if "train" in name]
    assert keys == [[["id", "messages"]], [["id", "text"]]]


def test_own_columns_are_carried_masked_and_the_rest_are_named(curate):
    row = {
        "ID": "row-771",
        "Ward No": 3,
        "name": "Helen Marsh",
        "licence": "CC-BY",
        "note": "",
        "question": Q,
        "answer": A,
    }
    curated = curate([row], "general", {"read.keep": "id,ward_no,name"})
    assert curated.trained[0]["columns"] == {"id": "row-771", "ward_no": "3", "name": "[NAME]"}
    assert curated.summary["left_out"] == {"licence": 1}


def test_a_setting_caps_the_answers_to_one_question(curate):
    rows = [(Q, answer) for answer in (A, A, "To cool the brain.", "To wake up.")]
    reasons = curate(rows, "general", {"dedup.max_answers": 2})["reason"]
    assert reasons == [None, "exact_duplicate", None, "surplus_answer"]


def test_preview_shows_masked_records_and_writes_nothing(write, tmp_path):
    write(f"ward,question,answer\n3,Call 415-555-0132,{A}", "in/a.csv")
    write("x,y\n1,2", "in/b.csv")
    before = set(tmp_path.rglob("*"))
    good, bad = penjing.preview(tmp_path / "in").files
    assert (good["used"], good["left_out"]) == ({"question": "question", "answer": "answer"}, ["ward"])
    assert good["records"][0]["turns"][0].content == "Call [PHONE]"
    assert "read.question" in bad["error"]
    assert set(tmp_path.rglob("*")) == before


NAMES = "question answer title instruction input output system text content description context reasoning chosen "
NAMES += "rejected explanation A B options url label id topic speaker history messages tools meta question_text"
FIELDS = "role content name weight reasoning_content meta"


@settings(max_examples=2000)
@given(st.data())
def test_every_value_is_in_the_record_or_named_as_left_out(data):
    row = {
        name: f"value{n}." for n, name in enumerate(data.draw(st.lists(st.sampled_from(NAMES.split()), unique=True)))
    }
    values = list(row.items())
    for name in {"history", "messages"} & row.keys():
        extra = data.draw(st.lists(st.sampled_from(FIELDS.split()[2:]), unique=True))
        message = {field: f"{name}-{field}." for field in ("content", *extra)}
        row[name] = [USER, message | {"role": data.draw(st.sampled_from(["user", "assistant"]))}]
        values = [pair for pair in values if pair[0] != name] + [((name, key), text) for key, text in message.items()]
    record = to_record(1, row, ReadSettings())
    if not isinstance(record, Unreadable):
        for names, value in values:
            named = {*(names if isinstance(names, tuple) else [names])} & {*record.left_out}
            assert named or any(value in turn.content for turn in record.turns), (names, record)


def test_one_long_message_does_not_cost_the_whole_dialogue(curate):
    long = " ".join(f"On day {n} it rained." for n in range(300))
    assert curate([(long, A), (long, A, Q, A)], settings={"rules.max_repetition": 1})["reason"].count("too_long") == 1


def test_a_mix_can_name_the_sources_of_a_curated_folder(write, curate):
    paths = [write([f"Some {name}, for day {n}." for n in range(3)], f"{name}.jsonl") for name in ("news", "poems")]
    folder = curate(paths, "general").folder
    parts = open_sources(folder, ReadSettings(), Mix(weights={"poems": 2}).names)
    assert [(part.name, len([*part.everything()])) for part in parts] == [("news", 3), ("poems", 3)]
    assert len(open_sources(folder, ReadSettings(), Mix().names)) == 1
