import os
import socket

import pytest

from penjing.core.hub import fetched
from penjing.models.names import SMALL_MODEL


@pytest.fixture
def silent_hub():
    """It takes connections and never answers. Yields the environment that points at it, and its socket."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield os.environ | {"HF_ENDPOINT": address, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}, listener


def test_a_cached_model_never_asks_the_hub(command, write, silent_hub, tmp_path):
    fetched(SMALL_MODEL)
    records = write([("Why?", "Because."), ("How?", "Like so.")])
    done = command("finetune", records, "-o", tmp_path / "m", "--model", SMALL_MODEL, "--steps", 1, env=silent_hub[0])
    assert done.returncode == 0, done.stderr
    with pytest.raises(BlockingIOError):
        silent_hub[1].accept()


def test_a_miss_names_the_remedies(command, silent_hub, tmp_path):
    done = command("export", "nobody/nothing", "-o", tmp_path / "m", env=silent_hub[0])
    assert done.returncode == 2
    assert all(remedy in done.stderr for remedy in ("HF_ENDPOINT", "HF_HUB_OFFLINE", "local folder"))
