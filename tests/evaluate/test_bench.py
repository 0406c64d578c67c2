import re
import shutil

import datasets
import pytest
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

import penjing
from penjing.core.folder import read_jsonl
from penjing.evaluate.harness import harness_model
from penjing.evaluate.prefix import SharedPrefixLM
from penjing.evaluate.tasks import BENCHMARKS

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


@pytest.fixture
def all_benchmarks(write, tmp_path):
    """Each in its own layout, with enough items for the paper's shots."""
    rows = {
        "agieval/sat-math": lambda n: {"passage": "", "question": f"{n}+1?", "options": ["(A)1", "(B)2"], "label": "B"},
        "arithmetic/two_digit_addition": lambda n: {"context": f"Q: What is {n} plus 1? A:", "completion": f" {n + 1}"},
        "gsm8k/SPLIT": lambda n: {"question": f"{n} plus 1?", "answer": f"Add them. #### {n + 1}"},
        "math/algebra/SPLIT": lambda n: {"problem": f"x = {n}", "solution": rf"It is $\boxed{{{n}}}$."},
        "hellaswag/hellaswag_SPLIT": lambda n: {
            "activity_label": "Tea",
            "ctx_a": f"Cup {n}.",
            "ctx_b": "he",
            "endings": [*"wxyz"],
            "label": 1,
        },
        "winogrande/SPLIT": lambda n: {
            "sentence": f"Box {n} fits as _ is small.",
            "option1": "the box",
            "option2": "the bag",
            "answer": "1",
        },
        "logiqa/SPLIT": lambda n: {"context": f"Case {n}.", "question": "So?", "options": [*"wxyz"], "label": "b"},
        "pubmedqa/SPLIT": lambda n: {"question": "Does it?", "contexts": [f"Trial {n}."], "final_decision": "no"},
        "piqa/SPLIT": lambda n: {"goal": f"Open jar {n}", "sol1": "Twist", "sol2": "Shout", "label": 0},
        "mathqa/SPLIT": lambda n: {
            "Problem": f"{n}?",
            "options": "a ) 1 , b ) 2 , c ) 3 , d ) 4 , e ) 5",
            "correct": "c",
        },
        "bbh/boolean_expressions": lambda n: {"input": "not " * n + "True is", "target": str(n % 2 == 0)},
    }
    for name, row in rows.items():
        for split in ("train", "val" if name.startswith(("hella", "wino", "piqa")) else "test"):
            write([row(n + 9 * (split == "train")) for n in range(7)], f"data/{name.replace('SPLIT', split)}.jsonl")
    for split in ("dev", "test"):
        write("\n".join(ROWS[:6]), f"data/mmlu/{split}/anatomy_{split}.csv")
        write(
            "\n".join([",Question,A,B,C,D,Answer", *(f"0,{row}" for row in ROWS[:6])]),
            f"data/cmmlu/{split}/anatomy.csv",
        )
    for split in ("dev", "val"):
        write(
            "\n".join(["id,question,A,B,C,D,answer", *(f"0,{row}" for row in ROWS[:6])]),
            f"data/ceval/{split}/law_{split}.csv",
        )
    write("\n".join(f"Sentence {n}." for n in range(10)), "data/flores/en.txt")
    write("\n".join(f"第{n}句。" for n in range(10)), "data/flores/zh.txt")
    return tmp_path / "data"


def test_all_fifteen_score_from_local_files_at_their_shots(tiny, all_benchmarks, tmp_path):
    suites = ["english", "chinese", "mathematics", "reasoning", "bilingual"]
    result = penjing.bench(tiny, tmp_path / "out", tasks=suites, data=all_benchmarks, settings={"limit": 2})
    found = result.models[str(tiny)]
    assert {name: own["shots"] for name, own in found.items()} == {name: own.shots for name, own in BENCHMARKS.items()}
    assert (result.skipped, found["bbh"]["chance"], found["agieval"]["prompt"].count("Q: ")) == ({}, 0.5, 5)
    assert "Q: 0+1?" not in found["agieval"]["prompt"].rpartition("Q: ")[0]
    assert result.suites["english"][str(tiny)] == pytest.approx(
        (found["mmlu"]["score"] + found["agieval"]["score"]) / 2
    )


def test_a_suite_skips_and_names_a_member_that_fails(tiny, all_benchmarks, tmp_path):
    (all_benchmarks / "mmlu/dev/anatomy_dev.csv").unlink()
    result = penjing.bench(tiny, tmp_path / "out", tasks="english", data=all_benchmarks)
    assert (list(result.scores), "has no dev file" in result.skipped["mmlu"]) == (["agieval"], True)


def test_a_server_is_asked_for_its_choice(server, all_benchmarks, tmp_path):
    def reply(request):
        prompt = request["messages"][-1]["content"]
        if added := re.findall(r"([0-9]+) plus 1", prompt):
            return f"{int(added[-1]) + 1}" if "What is" in prompt else f"So #### {int(added[-1]) + 1}"
        return "I would rather not say." if "jar" in prompt else "**A**" if "A. box is small" in prompt else "Answer: B"

    server.reply, tasks = reply, ["arithmetic", "gsm8k", "winogrande", "logiqa", "mmlu", "piqa"]
    result = penjing.bench(server.model, tmp_path / "out", tasks=tasks, data=all_benchmarks)
    assert list(result.scores.values()) == [1, 1, 1, 1, round(2 / 6, 4), 0]
    assert result.models[server.model]["piqa"]["unusable"] == 7


def test_the_hubs_copies_are_given_the_harness_s_columns(tiny, tmp_path, monkeypatch):
    query = "All cats purr.Q: Which follows? Answer Choices: (A)w (B)x (C)y (D)z\nA: Among A through D, the answer is"
    rows = {
        "qiaojin/PubMedQA": {
            "train": {"question": "Does it?", "context": {"contexts": ["A trial."]}, "final_decision": "no"}
        },
        "hails/agieval-logiqa-en": {"test": {"query": query, "choices": ["(A)w", "(B)x", "(C)y", "(D)z"], "gold": [1]}},
        "mteb/flores": {"devtest": {"eng_Latn": "Rain.", "zho_Hans": "下雨。", "zho_Hant": "下雨。"}},
    }
    monkeypatch.setattr(
        datasets,
        "load_dataset",
        lambda path, *_: {split: datasets.Dataset.from_list([row] * 9) for split, row in rows[path].items()},
    )
    settings = {"shots": 0, "limit": 1}
    found = penjing.bench(tiny, tmp_path / "out", tasks="pubmedqa,logiqa,flores", settings=settings).models[str(tiny)]
    assert found["logiqa"]["prompt"].startswith("Passage: All cats purr.\nQuestion: Which follows?\nChoices:\nA. w\n")
    assert found["pubmedqa"]["prompt"].startswith("Abstract: A trial.\nQuestion: Does it?")


def test_a_models_own_sampling_settings_change_no_answer(tiny, write, tmp_path):
    other = shutil.copytree(tiny, tmp_path / "other")
    (other / "generation_config.json").write_text('{"repetition_penalty": 9.0, "no_repeat_ngram_size": 1}')
    penjing.bench(
        [tiny, other], tmp_path / "out", tasks=write([{"question": "Why does my knee hurt?", "answer": "Age"}])
    )
    first, second = read_jsonl(tmp_path / "out/items.jsonl")
    assert first["answer"] == second["answer"]
