"""The tutorials' commands print what the pages show, and what the pages quote is in the files."""

import contextlib
import io
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from penjing.core.folder import PACKAGE
from penjing.curation.result import curated_folder
from penjing.reviewing.actions import Request
from penjing.reviewing.desk import Desk, Filters

DOCS = Path(__file__).parents[2] / "docs"


def approve_as_the_tutorial_says(name):
    folder, recipe = curated_folder(name)
    desk = Desk(folder, recipe.load_packs(), recipe.risk, recipe.policy)
    for queue in ("crisis", "audit"):
        for item in desk.listing(Filters(queue=queue))["items"]:
            desk.decide(item["id"], Request(action="approve", reviewer="a"))


@pytest.mark.parametrize("name", ["first-curation", "first-curation.zh", "signed-data-sheet", "signed-data-sheet.zh"])
def test_a_tutorial(name, command, tmp_path, monkeypatch):
    shutil.copytree(PACKAGE / "samples", tmp_path / "src/penjing/samples")
    shutil.copytree(DOCS / "tutorial", tmp_path / "docs/tutorial")
    monkeypatch.chdir(tmp_path)
    page = (DOCS / f"{name}.md").read_text()
    steps = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ |```).*\n)*)", page)
    assert len(steps) > 5
    for line, shown in steps:
        if not line.startswith("penjing"):
            subprocess.run(line, shell=True, check=True)
            continue
        arguments = shlex.split(line)[1:]
        if arguments[0] == "review":
            approve_as_the_tutorial_says(arguments[1])
            arguments.append("--apply")
        done = command(*arguments)
        expected = "(?:.*\n)*".join(map(re.escape, shown.split("…\n")))
        assert re.match(expected, done.stdout), (line, done.stdout, done.stderr)
    files = "".join(path.read_text() for pattern in ("raw/*", "signed/datasheet*") for path in tmp_path.glob(pattern))
    assert all(quoted.strip() in files for quoted in re.findall(r"```text\n(.*?)```", page, re.DOTALL))


def run_examples(page):
    """A Python block prints the `text` block that follows it."""
    names = {}
    for code, shown in re.findall(
        r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", (DOCS / page).read_text(), re.DOTALL
    ):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        assert printed.getvalue() == shown


def test_the_python_examples(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    packs = re.findall(r"```toml\n(.*?)```", (DOCS / "domains.md").read_text(), re.DOTALL)
    for name, text in zip(("wiring.toml", "wiring/rules.toml", "wiring/shock.toml"), packs, strict=True):
        write(text, name)
    write("fuse breaker", "wiring/guards.txt")
    for page in ("python.md", "curation.md", "domains.md"):
        run_examples(page)
