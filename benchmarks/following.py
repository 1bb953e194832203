"""`refresh --follow` with a million ads and ten million users stored, or a share of those.

    python -m benchmarks.following EMPTY_FOLDER [SHARE]

A fiftieth of the users and ads train the version. The others arrive in one large refresh, so they
are stored and served, but only the first ads can be neighbours. Then, three times, 100,000 rows and
1,000 textless ads arrive, and the time until `live.json` has them is taken.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import gace_core
from benchmarks.latency import timed

ADS, USERS, NEW_ROWS, NEW_ADS, TRAINED = 10**6, 10**7, 100_000, 1000, 0.02
START, HOUR, DAYS = 1_700_006_400, 3600, 4
CONFIGURATION = """\
warehouse: warehouse
impressions: {path: log}
ads: {path: ads, categorical: [category]}
vgae: {max_steps: 20}
ctr: {epochs: 1}
scoring: {top: 0}
refresh: {every: 1m}
"""


def deliver(folder: Path, ads: range, users: np.ndarray, start: int, seconds: int) -> None:
    random, size = np.random.default_rng(start), len(users)
    rows = {
        "user_id": users,
        "ad_id": random.integers(ads.stop, size=size),
        "page_id": random.integers(2, size=size),
        "time": start + np.sort(random.integers(seconds, size=size)),
        "click": random.random(size) < 0.05,
    }
    tables = {"ads": {"ad_id": ads, "category": random.integers(500, size=len(ads))}, "log": rows}
    for name, columns in tables.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        pd.DataFrame(columns).to_parquet(folder / name / ".partial")
    for name in tables:
        (folder / name / ".partial").rename(folder / name / f"{start}.parquet")


def main() -> None:
    folder, share = Path(sys.argv[1]).resolve(), float([*sys.argv, "1"][2])
    ads, users, random = round(share * ADS), round(share * USERS), np.random.default_rng(0)
    config, gace, end = (
        folder / "gace.yaml",
        Path(sys.executable).with_name("gace"),
        START + DAYS * 24 * HOUR,
    )
    exports, first = folder / "warehouse/exports", round(TRAINED * ads)
    deliver(folder, range(first), np.arange(round(TRAINED * users)), START, 24 * HOUR)
    config.write_text(CONFIGURATION)
    subprocess.run([gace, "train-ctr", config], check=True)
    deliver(folder, range(first, ads), np.arange(users), START + 24 * HOUR, (DAYS - 1) * 24 * HOUR)
    subprocess.run(
        [
            gace,
            "nightly",
            config,
            "--date",
            str(pd.Timestamp(end - 1, unit="s").date()),
            "--accept",
            "--set",
            "nightly.max_change=1000",
        ],
        check=True,
    )
    follower = psutil.Popen(
        [gace, "refresh", config, "--follow", "--set", "nightly.max_change=1000"]
    )

    def cutoff() -> int:
        return json.loads(
            (exports / json.loads((exports / "live.json").read_text())["statistics"]).read_text()
        )["cutoff"]

    time.sleep(30)
    for number in range(3):
        start, added = (
            end + number * HOUR,
            range(ads + number * NEW_ADS, ads + (number + 1) * NEW_ADS),
        )
        deliver(folder, added, random.integers(users, size=NEW_ROWS), start, HOUR)
        began = time.monotonic()
        while cutoff() < (start + HOUR) * 10**6:
            assert follower.poll() is None
            time.sleep(0.2)
        print(f"Published after {time.monotonic() - began:.0f} s", flush=True)
    follower.terminate()
    began, ranker = time.monotonic(), gace_core.Ranker.load(exports, check_every=None)
    print(f"Importing and loading: {time.monotonic() - began:.1f} s")
    ranker.embed([str(added[-1])])
    lists = random.integers(ads, size=(1000, 200)).astype(str).tolist()
    timed(
        "200 known ads ranked",
        lambda n: ranker.rank(user_id=n * 997, page_id="1", ads=lists[n], top=5),
    )
    memory = psutil.Process().memory_info()
    own, mapped = (memory.rss - memory.shared) / 1e9, memory.shared / 1e9
    print(f"Memory: {own:.2f} GB of its own, {mapped:.2f} GB mapped")


if __name__ == "__main__":
    main()
