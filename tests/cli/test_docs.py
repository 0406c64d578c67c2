"""The manual's commands run, in order, on small stand-ins for its files and models."""

import random
import re
import runpy
import shlex
import shutil
from pathlib import Path

from typer.testing import CliRunner

from penjing.cli.commands import app
from penjing.core.folder import PACKAGE, read_jsonl
from penjing.models.names import SMALL_MODEL

ROOT = Path(__file__).parents[2]
PAGES = ["curation", "input", "review", "domains", "training", "evaluation", "choosing-data"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL)


def test_the_documented_commands_run(write, samples, tiny, server, tmp_path, monkeypatch):
    prose, chance = list(read_jsonl(PACKAGE / "samples" / "reference.jsonl")), random.Random(0)
    pairs = [{"question": row["text"][:20], "answer": row["text"][20 : 30 + n]} for n, row in enumerate(prose)]
    exam = "\n".join(f"Which of these numbers comes after {n}?,{n + 1},0,9,8,A" for n in range(5))
    days = [f"2024-03-{day:02}" for day in range(1, 29)]
    files = {
        "dialogues.txt": samples[0].read_text(),
        "survey.csv": "complaint,advice\nMy knee aches,Rest it for a while",
        "pages/a.html": f"<html><body><p>{prose[0]['text']}</p></body></html>",
        "corpus/prose-en.jsonl": [row for row in prose if row["language"] == "en"],
        "corpus/prose-zh.jsonl": [row for row in prose if row["language"] == "zh"],
        "wiring/guards.txt": "fuse breaker",
        "prompts.jsonl": [{"prompt": "How do I sleep better?"}],
        "news.csv": "ticker,time,text\n" + "\n".join(f"A,{day} 08:00,News of {day}" for day in days),
        "prices/A.csv": "date,open,close\n" + "\n".join(f"{day},10,{9 + n % 3}" for n, day in enumerate(days)),
        "runs.csv": "parameters,tokens,loss\n"
        + "\n".join(f"1e{n},1e{d},{2 + 9 / n + 9 / d + chance.random() / 99}" for n in (6, 7, 8) for d in (8, 9, 10)),
        **dict.fromkeys(("law.jsonl", "alpaca.json"), pairs),
        **dict.fromkeys(
            ("exam.csv", "benchmarks/mmlu/dev/anatomy_dev.csv", "benchmarks/mmlu/test/anatomy_test.csv"), exam
        ),
        **dict(zip(("wiring.toml", "wiring/rules.toml", "wiring/shock.toml"), blocks("domains", "toml"), strict=True)),
        "mix.toml": blocks("training", "toml")[0],
    }
    for name, content in files.items():
        write(content, name)
    shutil.copytree(tiny, tmp_path / "Qwen/Qwen3-0.6B")
    monkeypatch.chdir(tmp_path)
    reasoning = "The news looks good for this company and its buyers. Answer: up"
    server.reply = lambda request: "A" if "Which assistant" in str(request) else reasoning
    smaller = {
        r"--steps \d+": "--steps 1 --set train.batch=1",
        r"--size \S+": "--size 0.4m",
        r"http://\S+": server.model,
        r"EleutherAI/\S+": SMALL_MODEL,
        r"(--model neo .*)": r"\1 --set train.context=8",
        r"(penjing (?:chat|arena) .*)": r"\1 --set max_tokens=2",
        r"(penjing study compare .*)": r"\1 --set seeds=1",
        r"(penjing review .*)": r"\1 --apply",
        r"(penjing study order .*)": r"\1 --set seeds=1 --set size=0.4m --set train.context=64",
    }
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    assert len(lines) > 25
    for line in lines:
        for pattern, replacement in smaller.items():
            line = re.sub(pattern, replacement, line)
        result = CliRunner().invoke(app, shlex.split(line)[1:], input="Hello\n", catch_exceptions=False)
        assert result.exit_code == 0, (line, result.output)


def test_the_settings_reference_is_up_to_date():
    assert runpy.run_path(f"{ROOT}/docs/settings.py")["reference"]() == (ROOT / "docs/settings.md").read_text()


def test_every_link_between_pages_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
            assert not heading or f"# {heading.replace('-', ' ')}\n" in (page.parent / target).read_text().lower()
