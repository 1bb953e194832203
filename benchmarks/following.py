"""`refresh --follow` with a million ads and ten million users stored, or a share of those.

    python -m benchmarks following FOLDER [SHARE]

A fiftieth of the users and ads train the version. The others arrive in one large night, so they
are stored and served, but only the first ads can be neighbours. Then, three times, 100,000 rows and
1,000 textless ads arrive, and the time until `live.json` has them is taken. A second run
in the folder goes on from there.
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
START, HOUR, DAY = 1_700_006_400, 3600, 86_400
GACE = Path(sys.executable).with_name("gace")
CONFIGURATION = """\
warehouse: warehouse
impressions: {path: log}
ads: {path: ads, categorical: [category]}
vgae: {max_steps: 20}
ctr: {epochs: 1}
scoring: {top: 0}
refresh: {every: 1m}
nightly: {max_change: 1000}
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


def prepare(config: Path, ads: int, users: int) -> None:
    first, night = round(TRAINED * ads), START + 3 * DAY
    deliver(config.parent, range(first), np.arange(round(TRAINED * users)), START, 3 * DAY)
    config.write_text(CONFIGURATION)
    subprocess.run([GACE, "train-ctr", config], check=True)
    deliver(config.parent, range(first, ads), np.arange(users), night, DAY)
    date = str(pd.Timestamp(night, unit="s").date())
    subprocess.run([GACE, "nightly", config, "--date", date, "--accept"], check=True)


def main() -> None:
    folder, share = Path(sys.argv[1]).resolve(), float([*sys.argv, "1"][2])
    config, exports = folder / "gace.yaml", folder / "warehouse/exports"
    users, random = round(share * USERS), np.random.default_rng(0)
    if not exports.exists():
        prepare(config, round(share * ADS), users)
    follower = psutil.Popen([GACE, "refresh", config, "--follow"])

    def cutoff() -> int:
        statistics = json.loads((exports / "live.json").read_text())["statistics"]
        return json.loads((exports / statistics).read_text())["cutoff"] // 10**6

    time.sleep(30)
    for _ in range(3):
        start, ads = cutoff(), len(pd.read_parquet(folder / "ads"))
        added = range(ads, ads + NEW_ADS)
        deliver(folder, added, random.integers(users, size=NEW_ROWS), start, HOUR)
        began = time.monotonic()
        while cutoff() < start + HOUR:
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
