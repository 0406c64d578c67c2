"""Fixtures for every test. All text in the tests is model-written."""

import itertools
import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

import penjing
from penjing.core.folder import PACKAGE, read_jsonl, write_jsonl
from penjing.core.records import Route, as_messages

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


class Curated:
    """A curated folder, checked on opening: each record is in the ledger and in exactly one file."""

    def __init__(self, folder):
        self.folder = folder
        self.summary = json.loads((folder / "summary.json").read_text())
        self.ledger = pl.read_parquet(folder / "ledger.parquet", glob=False)
        self.files = {route.value: list(read_jsonl(folder / f"{route}.jsonl")) for route in Route}
        filed = sorted((row["id"], route) for route, rows in self.files.items() for row in rows)
        assert filed == sorted(self.ledger.select("id", "route").rows())
        assert self.ledger["id"].n_unique() == self.summary["records"] == len(filed)
        assert all(row["reason"] for row in self.files["reject"])

    def __getitem__(self, column):
        return self.ledger[column].to_list()

    @property
    def trained(self):
        return self.files["train"] + self.files["valid"]

    @property
    def duplicates(self):
        return self.ledger["duplicate_of"].count()

    def bytes(self):
        return [(self.folder / f"{route}.jsonl").read_bytes() for route in Route]


@pytest.fixture(scope="session")
def opened():
    return Curated


@pytest.fixture
def write(tmp_path):
    """Write records (a string is a document, a tuple a dialogue), text or bytes to a new file."""
    numbers = itertools.count()

    def write(content, name=None):
        path = tmp_path / (name or f"input{next(numbers)}.jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            shapes = {str: lambda text: {"text": text}, tuple: lambda turns: {"messages": as_messages(turns)}}
            write_jsonl(path, [shapes.get(type(row), dict)(row) for row in content])
        return path

    return write


@pytest.fixture
def curate(tmp_path, write):
    numbers = itertools.count()

    def curate(records, recipe="medical", settings=None, into=None, **options):
        folder = into or tmp_path / f"curated{next(numbers)}"
        in_memory = isinstance(records, list) and isinstance(records[0], str | tuple | dict)
        penjing.curate(write(records) if in_memory else records, folder, recipe=recipe, settings=settings, **options)
        return Curated(folder)

    return curate


@pytest.fixture(scope="session")
def command():
    def command(*arguments, **options):
        line = [sys.executable, "-m", "penjing", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, timeout=300, **options)

    return command


@pytest.fixture(scope="session")
def samples():
    return sorted((PACKAGE / "samples").glob("dialogues-*.txt"))


@pytest.fixture(scope="session")
def sample(samples, tmp_path_factory):
    """The packaged sample, curated. Tests that change it take a copy."""
    folder = tmp_path_factory.mktemp("sample") / "data"
    penjing.curate(samples, folder, settings={"output.valid_share": 0.1})
    return Curated(folder)


@pytest.fixture(scope="session")
def tiny(samples, tmp_path_factory):
    """A small bilingual model, pre-trained here for a few steps."""
    folder = tmp_path_factory.mktemp("tiny") / "model"
    penjing.pretrain(samples, folder, size="0.4m", steps=30, settings={"train.context": 512, "train.batch": 2})
    return folder


class Server(ThreadingHTTPServer):
    """A mock of an OpenAI-compatible server. `reply` gives a text, None, a body, or a status with its error."""

    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.keys, self.requests, self.reply = set(), [], lambda request: "Fine."
        self.model = f"http://127.0.0.1:{self.server_port}/v1#mock"

    def handle_error(self, *_):
        """A client that timed out has hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        self.server.keys.add(self.headers["authorization"].removeprefix("Bearer "))
        reply = self.server.reply(request)
        status, body = (
            (reply[0], {"error": reply[1]})
            if isinstance(reply, tuple)
            else (200, reply if isinstance(reply, dict) else {"choices": [{"message": {"content": reply}}]})
        )
        text = json.dumps(body)
        if request["stream"] and status == 200:
            text = "".join(f"data: {json.dumps({'choices': [{'delta': {'content': piece}}]})}\n\n" for piece in reply)
        self.send_response(status)
        self.send_header(
            "content-type", "text/event-stream" if request["stream"] and status == 200 else "application/json"
        )
        self.send_header("retry-after-ms", "5")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with Server() as running:
        Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()
