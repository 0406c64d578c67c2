"""Share the cores fairly with other programs."""

import os
from pathlib import Path

_LOAD = Path("/proc/loadavg")


def wait_quietly_if_busy() -> None:
    """Have OpenMP's threads sleep while they wait, if other work is running. It must precede importing PyTorch.

    By default they spin. That is a fifth faster on idle cores, and many times slower on shared ones.
    """
    if _LOAD.exists():
        others = int(_LOAD.read_text().split()[3].partition("/")[0]) - 1
        if others >= max(1, (os.cpu_count() or 1) / 4):
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
