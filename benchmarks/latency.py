"""`Ranker` on one core, with 100,000 titled ads that all have history.

    python -m benchmarks latency prepare TITLES.parquet EMPTY_FOLDER [KEY.PATH=VALUE ...]
    taskset -c 0 python -m benchmarks latency measure TITLES.parquet FOLDER

The titles' file has a column `name`. The clicks are simulated, and so is `orders.parquet`, which
`conversions.path=orders.parquet` turns on.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import gace_core

ADS, ROWS, USERS, CALLS = 100_000, 300_000, 20_000, 1000
CONFIGURATION = """\
warehouse: warehouse
impressions: {path: impressions.parquet}
ads: {path: ads.parquet, text: [title]}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
vgae: {max_steps: 20}
ctr: {epochs: 1}
"""


def prepare(titles: pd.Series, folder: Path, overrides: list[str]) -> None:
    from gace_core.commands.export import export
    from gace_core.commands.training import train_ctr

    random = np.random.default_rng(0)
    log = {
        "user_id": random.integers(USERS, size=ROWS),
        "ad_id": np.arange(ROWS) % ADS,
        "page_id": random.integers(3, size=ROWS),
        "time": 1_700_000_000 + np.arange(ROWS),
        "click": random.random(ROWS) < 0.05,
    }
    if not (folder / "gace.yaml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(log).to_parquet(folder / "impressions.parquet")
        pd.DataFrame({"ad_id": range(ADS), "title": list(titles[:ADS])}).to_parquet(
            folder / "ads.parquet"
        )
        (folder / "gace.yaml").write_text(CONFIGURATION)
    orders = pd.DataFrame(log).query("click")[::10].eval("time = time + 600")
    orders.to_parquet(folder / "orders.parquet")
    spark, config = gace_core.start_spark(), gace_core.load_config(folder / "gace.yaml", overrides)
    train_ctr(spark, config)
    export(spark, config)


def timed(name: str, call: Callable[[int], object]) -> None:
    seconds = []
    for number in range(CALLS):
        started = time.perf_counter()
        call(number)
        seconds.append(time.perf_counter() - started)
    median, slow = 1000 * np.quantile(seconds, [0.5, 0.99])
    print(f"{name}: median {median:.1f} ms, 99th percentile {slow:.1f} ms")


def measure(titles: pd.Series, folder: Path) -> None:
    unseen, started = list(titles[ADS : ADS + CALLS]), time.perf_counter()
    ranker = gace_core.Ranker.load(folder / "warehouse/exports")
    print(f"Importing and loading: {time.perf_counter() - started:.1f} s")
    lists = np.random.default_rng(0).integers(ADS, size=(CALLS, 200)).astype(str).tolist()
    timed("An unseen ad embedded", lambda n: ranker.embed([{"ad_id": "new", "title": unseen[n]}]))
    timed(
        "200 known ads ranked",
        lambda n: ranker.rank(user_id=str(n), page_id="1", ads=lists[n], top=5),
    )
    described = {"ad_id": "x1", "title": unseen[0]}
    timed(
        "The same with a described ad that it has seen",
        lambda n: ranker.rank(user_id=str(n), page_id="1", ads=[*lists[n], described], top=5),
    )
    if list(folder.glob("warehouse/exports/*/conversion.onnx")):
        bids = [{"cpc": 0.4}, {"cpa": 20.0}, {"cpa": 5.0}, {"cpm": 3.0}] * 50
        timed(
            "The same by bids, with both predictions",
            lambda n: ranker.rank(user_id=str(n), page_id="1", ads=lists[n], top=5, bids=bids),
        )
    print(f"Resident memory: {psutil.Process().memory_info().rss / 1e9:.2f} GB")


if __name__ == "__main__":
    distinct = pd.read_parquet(sys.argv[2])["name"].drop_duplicates().sample(frac=1, random_state=0)
    if sys.argv[1] == "prepare":
        prepare(distinct, Path(sys.argv[3]), sys.argv[4:])
    else:
        measure(distinct, Path(sys.argv[3]))
