import pytest
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

import penjing
from penjing.core.folder import read_jsonl
from penjing.evaluate.harness import harness_model
from penjing.evaluate.prefix import SharedPrefixLM

ROWS = [f"What is {n} and {n}{' more' * n}?,{2 * n},1,3,5,{'ABCD'[n % 4]}" for n in range(12)]


def test_sharing_a_prefix_changes_no_score(tiny, monkeypatch):
    ours = harness_model(str(tiny), "fp32")
    shots = (
        "Question: what is good for the knees? Answer: walking. " * 4,
        "问题：头痛怎么办？回答：休息。" * 9,
        "",
        "far too long " * 300,
    )
    pairs = [
        (f"{shot}Q{n}{' and so on' * n}:", choice)
        for shot in shots
        for n in range(5)
        for choice in (" A", " B", " rest well")
    ]
    requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
    plain = [HFLM(ours.model, tokenizer=ours.tokenizer, batch_size=size).loglikelihood(requests) for size in (1, 8)]
    shared, states = [], SharedPrefixLM._states
    monkeypatch.setattr(
        SharedPrefixLM, "_states", lambda self, count, family: shared.append(count) or states(self, count, family)
    )
    for expected in plain:
        torch.testing.assert_close(
            torch.tensor(ours.loglikelihood(requests)), torch.tensor(expected), atol=1e-3, rtol=0
        )
    assert sum(count > 30 for count in shared) >= 4


def test_native_layouts_and_files_of_one_s_own(tiny, write, tmp_path):
    write("\n".join(ROWS[:5]), "data/mmlu/dev/anatomy_dev.csv")
    write("\n".join(ROWS), "data/mmlu/test/anatomy_test.csv")
    for split in ("dev", "test"):
        write("\n".join([",Question,A,B,C,D,Answer", *(f"0,{row}" for row in ROWS)]), f"data/cmmlu/{split}/anatomy.csv")
    write("\n".join(f"Sentence {n}." for n in range(10)), "data/ntrex/en.txt")
    write("\n".join(f"第{n}句。" for n in range(10)), "data/ntrex/zh.txt")
    own = [
        write(
            [{"question": "Pick", "choices": ["x", "y", "z"], "answer": answer} for answer in ("x", "y", "z")],
            "choice.jsonl",
        ),
        write("text;label\n" + "Good;yes\nBad;no\n" * 2, "labels.csv"),
        write([{"question": "字" * 900, "answer": "two"}], "short.jsonl"),
    ]
    result = penjing.bench(tiny, tmp_path / "out", tasks=["mmlu", "medical", "flores", *own], data=tmp_path / "data")
    figures = {
        task.removeprefix(f"{tmp_path}/").partition(".")[0]: (found["items"], found["chance"], found["shots"])
        for task, found in result["models"][str(tiny)].items()
    }
    assert figures == {
        "mmlu": (12, 0.25, 5),
        "medical/mmlu": (12, 0.25, 5),
        "medical/cmmlu": (12, 0.25, 4),
        "flores": (4, 0, 8),
        "choice": (3, 0.3333, 0),
        "labels": (4, 0.5, 0),
        "short": (1, 0, 0),
    }
    assert result["models"][str(tiny)][str(own[-1])]["cut"] == 1
    answers = [item for item in read_jsonl(tmp_path / "out/items.jsonl") if item["task"] == "mmlu_anatomy"][:12]
    assert result["scores"]["mmlu"] == round(sum(item["answer"] == item["item"] % 4 for item in answers) / 12, 4)


def test_a_rerun_scores_only_what_changed(tiny, write, tmp_path, capsys):
    tasks = [write([{"question": "Pick", "choices": ["x", "y"], "answer": answer}]) for answer in "xy"]
    first = penjing.bench(tiny, tmp_path / "out", tasks=tasks)
    assert (penjing.bench(tiny, tmp_path / "out", tasks=tasks), sum(first["scores"].values())) == (first, 1)
    tasks[1].write_bytes(tasks[0].read_bytes())
    assert sum(penjing.bench(tiny, tmp_path / "out", tasks=tasks)["scores"].values()) in (0, 2)
    log = capsys.readouterr().err
    assert [log.count(f" on {task}") for task in tasks] == [1, 2]


def test_a_broken_item_is_named(tiny, write, tmp_path):
    with pytest.raises(penjing.InputError, match=":1: the answer is not"):
        penjing.bench(tiny, tmp_path / "out", tasks=write([{"question": "Q", "choices": ["x", "y"], "answer": "E"}]))
