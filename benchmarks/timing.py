"""What the speed benchmarks share: their arguments, and timing a whole process."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

PENJING = (sys.executable, "-m", "penjing")
_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "RAY_USAGE_STATS_ENABLED": "0"}


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak of the largest single process."""
    last_line: str


class Bench(NamedTuple):
    data: Path
    work: Path
    peers: Path

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.work / name, ignore_errors=True)
        return self.work / name


def timed(*command: object) -> Run:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen([*map(str, command)], stdout=out, stderr=errors, env=os.environ | _QUIET)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0), errors.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{errors.read()[-3000:]}")
        return Run(seconds, usage.ru_maxrss / 2**20, ["", *out.read().splitlines()][-1])


def main(jobs: Mapping[str, Callable[[Bench], Iterator[str]]], on_request: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "jobs", nargs="*", default=[job for job in jobs if job not in on_request], help=f"any of: {', '.join(jobs)}"
    )
    parser.add_argument("--data", type=Path, required=True, help="the public data listed in docs/data.md")
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers/bin/python"))
    parser.add_argument("--work", type=Path, default=Path(".bench"))
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    for job in arguments.jobs:
        for line in jobs[job](Bench(arguments.data.resolve(), arguments.work.resolve(), arguments.peers)):
            print(line, flush=True)
