import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from penjing.core.folder import PACKAGE, read_jsonl

# Ray's defaults probe the network, so it only ever starts where there is none.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.mark.parametrize("kind", ["two-nodes", "local"])
def test_ray_gives_the_same_bytes_as_one_process(curate, opened, samples, write, tmp_path, kind):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs Linux network namespaces and iproute2")
    pages = [
        row["text"] + "\nFollow us for more stories." for row in read_jsonl(PACKAGE / "samples" / "reference.jsonl")
    ]
    # Enough to fill a task, so that the sample is read by another.
    inputs = [write(pages + [f"Filler number {n}. " + "x " * 500 for n in range(2200)]), *samples]
    line = [*ISOLATED, sys.executable, Path(__file__).with_name("two_nodes.py"), tmp_path / kind, *inputs]
    done = subprocess.run(line, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr[-2000:]
    assert ("killed a worker" in done.stdout) == (kind == "two-nodes")
    alone = curate(inputs, settings={"dedup.semantic": False, "phrases.enabled": True})
    assert opened(tmp_path / kind).bytes() == alone.bytes()
    assert alone.duplicates
    assert any(alone["site_phrases"])


def test_an_unreachable_cluster_is_one_clear_line(command, samples, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = command("curate", *samples, "-o", tmp_path / "out", "--cluster", f"127.0.0.1:{unused.getsockname()[1]}")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "no Ray cluster answers" in done.stderr
