"""How fast the review page's server answers with 100,000 records queued: python benchmarks/review.py CURATED_FOLDER"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from fastapi.testclient import TestClient

from penjing.curation.result import curated_folder
from penjing.io.ledger import LEDGER
from penjing.reviewing.desk import Desk
from penjing.reviewing.server import make_app

if __name__ == "__main__":
    source, recipe = curated_folder(sys.argv[1])
    queued = pl.read_parquet(source / LEDGER).filter(reason="restricted").sample(100_000, with_replacement=True, seed=0)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(source / "manifest.json", scratch)
        queued.with_columns(id=pl.int_range(pl.len()).cast(pl.String)).write_parquet(Path(scratch, LEDGER))
        client = TestClient(
            make_app(Desk(Path(scratch), recipe.load_packs(), recipe.risk, recipe.policy), "t", list),
            "http://localhost",
            headers={"x-token": "t"},
        )

        def decide(action: str, **more: str):
            return lambda n: client.post(f"/api/records/{n}", json={"action": action, "reviewer": "a", **more})

        actions = {
            "overview": lambda _: client.get("/api/overview"),
            "search": lambda n: client.get(f"/api/records?queue=restrict&search=咳嗽{n}"),
            "open": lambda n: client.get(f"/api/records/{n}"),
            "approve": decide("approve"),
            "tier": decide("tier", tier="CRISIS"),
            "edit": decide("edit", text="多喝水，注意休息，不见好转就去医院看看。"),
            "undo": decide("undo"),
        }
        for name, action in actions.items():
            times = []
            for number in range(20):
                start = time.perf_counter()
                action(number).raise_for_status()
                times.append(1000 * (time.perf_counter() - start))
            print(f"{name}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")
