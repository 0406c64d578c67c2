import os

import pytest

from penjing.core import cores


@pytest.mark.parametrize(("running", "policy"), [(1, None), (999, "PASSIVE")])
def test_threads_stop_spinning_on_a_busy_machine(write, monkeypatch, running, policy):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(cores, "_LOAD", write(f"0.1 0.2 0.3 {running}/2000 77", "loadavg"))
    cores.wait_quietly_if_busy()
    assert os.environ.get("OMP_WAIT_POLICY") == policy
