"""Curate on a real two-node Ray cluster, and kill a worker midway. Only for a loopback-only network namespace."""

import os
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

import penjing
from penjing.curation.cluster import private_environment

assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]
output, *inputs = map(Path, sys.argv[1:])
settings = {"dedup.semantic": False, "phrases.enabled": True}
if output.name == "local":
    penjing.curate(inputs, output, cluster="local", settings=settings)
    sys.exit()

os.environ |= private_environment(Path(tempfile.mkdtemp()))
from ray.cluster_utils import Cluster  # noqa: E402 (Ray reads the environment on import)


def kill_a_busy_worker():
    while True:
        for process in psutil.Process().children(recursive=True):
            try:
                if "ray::_call" in " ".join(process.cmdline()):
                    process.kill()
                    print("killed a worker", flush=True)
                    return
            except psutil.Error:
                continue
        time.sleep(0.02)


node = {"num_cpus": 1, "object_store_memory": 100 << 20}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
try:
    cluster.add_node(**node)
    threading.Thread(target=kill_a_busy_worker, daemon=True).start()
    penjing.curate(inputs, output, cluster=cluster.address, settings=settings)
finally:
    cluster.shutdown()
