"""How near 256 requests at once come to what a mock server of fixed latency allows: python benchmarks/judge.py"""

import json
import os
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import Process
from pathlib import Path

from penjing.curation.recipe import load_recipe
from penjing.judging.asking import Asker, Question
from penjing.judging.paraphrases import Sameness

AT_ONCE, ROUNDS = 256, 20
BODY = json.dumps({"choices": [{"message": {"content": '{"difference": "", "same": true}'}}]}).encode()


class Server(ThreadingHTTPServer):
    request_queue_size = 2 * AT_ONCE


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        time.sleep(float(json.loads(self.rfile.read(int(self.headers["content-length"])))["model"]))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(BODY)))
        self.end_headers()
        self.wfile.write(BODY)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    os.environ["PENJING_CONCURRENCY"] = str(AT_ONCE)
    server, settings = Server(("127.0.0.1", 0), Handler), load_recipe("medical").judge
    Process(target=server.serve_forever, daemon=True).start()
    questions = [Question(settings.rubric, number) for number in range(AT_ONCE * ROUNDS)]
    for latency in (1.0, 0.5):
        with tempfile.TemporaryDirectory() as scratch:
            asker = Asker(f"http://127.0.0.1:{server.server_port}/v1#{latency}", Path(scratch), settings)
            start = time.perf_counter()
            asker.ask(questions, Sameness, lambda _, answer: answer)
            print(f"At {latency} s a request: {ROUNDS * latency / (time.perf_counter() - start):.0%} of the limit")
