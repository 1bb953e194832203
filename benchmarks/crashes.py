"""Kills a night with SIGKILL after each of its Delta commits and at ten seeded moments.

    python -m benchmarks crashes EMPTY_FOLDER

After each, a reader must find the old tables or the new, and a rerun must give what an
uninterrupted night gives. Then two nights start at once.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

import gace_core
from gace_core.commands.demo.simulation import (
    simulate_ads,
    simulate_impressions,
    simulate_placements,
)
from gace_core.commands.nightly import nightly
from gace_core.commands.training import train_ctr
from gace_core.warehouse.tables import Warehouse

NIGHT = date(2025, 3, 10)
CONFIGURATION = """\
warehouse: warehouse
impressions: {path: log}
ads: {path: ads.csv, text: [title]}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
"""
SERVED = ("embeddings", "recommendations")
TABLES = (*SERVED, "impressions", "ad_stats", "embedding_history", "text_vectors")


def prepare(spark: SparkSession, folder: Path) -> None:
    """A warehouse after the night of the 8th, with two more days and 20 new ads waiting."""
    ads = simulate_ads(220, seed=0)
    log = simulate_impressions(ads[:200], simulate_placements(ads, 0), 10_000, 300, seed=0)
    (folder / "log").mkdir(parents=True)
    (folder / "gace.yaml").write_text(CONFIGURATION)
    ads[:200].to_csv(folder / "ads.csv")
    log[log["time"] < "2025-03-09"].to_csv(folder / "log/early.csv")
    config = gace_core.load_config(folder / "gace.yaml")
    train_ctr(spark, config)
    nightly(spark, config, date(2025, 3, 8))
    ads[1:].to_csv(folder / "ads.csv")
    log[log["time"] >= "2025-03-09"].to_csv(folder / "log/late.csv")


def contents(spark: SparkSession, folder: Path, tables: tuple[str, ...]) -> dict[str, list[str]]:
    """Each table's rows, and those of the export that the pointer names."""
    warehouse, exports = Warehouse(str(folder / "warehouse")), folder / "warehouse/exports"
    found = {
        name: warehouse.table(name).read(spark).drop("source_file").toArrow().to_pandas()
        for name in tables
    }
    pointer = json.loads((exports / "live.json").read_text())
    found["export"] = pd.read_parquet(exports / pointer["embeddings"])
    # Five decimals: a float's last digit depends on which rows share a batch.
    return {
        name: sorted(rows.to_json(orient="records", lines=True, double_precision=5).splitlines())
        for name, rows in found.items()
    }


def commits(folder: Path) -> set[Path]:
    return set(folder.glob("warehouse/tables/*/_delta_log/[0-9]*.json"))


def start(folder: Path) -> subprocess.Popen:
    command = [
        Path(sys.executable).with_name("gace"),
        "nightly",
        folder / "gace.yaml",
        "--date",
        NIGHT,
    ]
    return subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def main() -> None:
    root, spark = Path(sys.argv[1]).resolve(), gace_core.start_spark()
    prepare(spark, root / "before")
    before, old_commits = contents(spark, root / "before", SERVED), len(commits(root / "before"))

    def copy(name: str) -> Path:
        return shutil.copytree(root / "before", root / name)

    started = time.monotonic()
    assert start(copy("whole")).wait() == 0
    seconds, after = time.monotonic() - started, contents(spark, root / "whole", TABLES)
    print(f"A whole night: {seconds:.0f} s, {len(commits(root / 'whole')) - old_commits} commits")

    def killed(name: str, is_due: Callable[[int, float], bool]) -> tuple[Path, str]:
        folder = copy(name)
        process, began = start(folder), time.monotonic()
        while not is_due(len(commits(folder)) - old_commits, time.monotonic() - began):
            assert process.poll() is None, f"{name}: the night ended before it could be killed"
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        newest = max(commits(folder), key=os.path.getmtime).parts[-3]
        count = len(commits(folder)) - old_commits
        return folder, f"{name}: killed after {count} commits" + f", the last in {newest}" * bool(
            count
        )

    def check(folder: Path, story: str) -> None:
        for name, rows in contents(spark, folder, SERVED).items():
            assert rows in (before[name], after[name]), f"{story}: {name} is torn"
        nightly(spark, gace_core.load_config(folder / "gace.yaml"), NIGHT)
        for name, rows in contents(spark, folder, TABLES).items():
            assert rows == after[name], f"{story}: {name} differs after the rerun"
        print(f"{story}; whole, and equal after a rerun", flush=True)

    def at_commit(count: int) -> tuple[Path, str]:
        return killed(f"commit-{count}", lambda done, _: done >= count)

    def at_moment(moment: float) -> tuple[Path, str]:
        return killed(f"second-{moment:.1f}", lambda _, passed: passed >= moment)

    # The next night is on its way to being killed while the last is checked.
    with ThreadPoolExecutor(1) as killer:
        counts = range(1, len(commits(root / "whole")) - old_commits + 1)
        moments = np.random.default_rng(0).uniform(0.1, 0.9, 10) * seconds
        for kill in [
            *(killer.submit(at_commit, n) for n in counts),
            *(killer.submit(at_moment, m) for m in moments),
        ]:
            check(*kill.result())

    folder = copy("twice")
    statuses = sorted(process.wait() for process in [start(folder), start(folder)])
    assert statuses == [0, 2]
    assert contents(spark, folder, TABLES) == after
    print("Two at once: one is refused, and the other gives the uninterrupted result")


if __name__ == "__main__":
    main()
