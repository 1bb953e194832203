"""`refresh --follow` with a million ads and ten million users stored, or a share of those.

    python -m benchmarks following FOLDER [SHARE] [everything]

Every user has a row on the log's first day. A fiftieth of the users and ads train the version on
the next three days. All arrive in one large night, so all ads are stored and served, but only the
first can be neighbours. Only users with a click get a vector, so all are given a random one. Then,
three times, 100,000 rows and 1,000 textless ads arrive, and the time until `live.json` has them is
taken. A second run in the folder goes on from there.

With `everything`, the log has impression ids and conversions, and the model reads histories.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

import gace_core
from benchmarks.latency import timed
from gace_core import storage
from gace_core.model.live.layers import StoredLayer
from gace_core.model.live.signals import VIEWERS, SignalStatistics, of_fit
from gace_core.model.live.statistics import hashed
from gace_core.model.live.sums import NOT_SEEN, Sums
from gace_core.model.live.viewers import NUMBERS
from gace_core.spark.sums import layer_for
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse

ADS, USERS, NEW_ROWS, NEW_ADS, TRAINED = 10**6, 10**7, 100_000, 1000, 0.02
START, HOUR, DAY = 1_700_006_400, 3600, 86_400
GACE = Path(sys.executable).with_name("gace")
CONFIGURATION = {
    "warehouse": "warehouse",
    "impressions": {"path": "log"},
    "ads": {"path": "ads", "categorical": ["category"]},
    "vgae": {"max_steps": 20},
    "ctr": {"epochs": 1},
    "scoring": {"top": 0},
    "refresh": {"every": "1m"},
    "nightly": {"max_change": 1000},
}
EVERYTHING = {
    "impressions": {"path": "log", "columns": {"impression_id": "id"}},
    "conversions": {"path": "orders"},
    "ctr": {"epochs": 1, "model": "din"},
}


def deliver(folder: Path, ads: range, users: np.ndarray, start: int, seconds: int) -> None:
    random, size = np.random.default_rng(start), len(users)
    log = pd.DataFrame(
        {
            "id": start * USERS + np.arange(size),
            "user_id": users,
            "ad_id": random.integers(ads.stop, size=size),
            "page_id": random.integers(2, size=size),
            "time": start + np.sort(random.integers(seconds, size=size)),
            "click": random.random(size) < 0.05,
        }
    )
    tables = {"log": log, "orders": log.loc[log["click"], ["id", "time"]][::10]}
    if ads:
        categories = random.integers(500, size=len(ads))
        tables["ads"] = pd.DataFrame({"ad_id": ads, "category": categories})
    for name, rows in tables.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        rows.to_parquet(folder / name / ".partial", index=False)
    for name in tables:
        (folder / name / ".partial").rename(folder / name / f"{start}.parquet")


def prepare(config: Path, ads: int, users: int) -> None:
    first, few, night = round(TRAINED * ads), round(TRAINED * users), START + 3 * DAY
    deliver(config.parent, range(first, first), np.arange(users), START - DAY, DAY)
    deliver(config.parent, range(first), np.arange(few), START, 3 * DAY)
    gace("train-ctr", config, "--set", f"training.max_rows={few}")
    deliver(config.parent, range(first, ads), np.arange(users), night, DAY)
    gace("nightly", config, "--date", pd.Timestamp(night, unit="s").date(), "--accept")
    give_vectors(config, users)


def give_vectors(config: Path, users: int) -> None:
    state = State.load(Warehouse(gace_core.load_config(config).warehouse))
    manifest = state.require_live()
    live, position = manifest.live_statistics, state.positions[manifest.base_version]
    assert isinstance(live, SignalStatistics)
    name, no_time = "sums-of-everyone", np.zeros(users, int)
    folder = state.warehouse.export(f"{manifest.base_version}/{name}")
    keys = np.sort(of_fit(hashed(np.arange(users).astype(str)), live.fits[-1]))
    vectors = np.random.default_rng(0).random((users, NUMBERS), np.float32) / NUMBERS
    layer = layer_for(f"{folder}/{VIEWERS}", users, VIEWERS)
    everyone = Sums(keys, no_time, no_time + NOT_SEEN, vectors)
    for part, sums in enumerate(everyone.in_parts(layer.parts)):
        storage.write_batch(layer.path(part), sums.to_batch())
    position.counted.layers[0] = StoredLayer(
        name=name,
        parts={VIEWERS: layer.parts},
        entries={VIEWERS: users},
        size=storage.total_size(folder),
    )
    state.save()


def gace(*arguments: object) -> None:
    subprocess.run([GACE, *map(str, arguments)], check=True)


def main() -> None:
    folder, share = Path(sys.argv[1]).resolve(), float([*sys.argv, "1"][2])
    config, exports = folder / "gace.yaml", folder / "warehouse/exports"
    users, random = round(share * USERS), np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    config.write_text(json.dumps(CONFIGURATION | (EVERYTHING if "everything" in sys.argv else {})))
    if not exports.exists():
        prepare(config, round(share * ADS), users)
    follower = psutil.Popen([GACE, "refresh", config, "--follow"])

    def statistics() -> dict[str, Any]:
        pointer = json.loads((exports / "live.json").read_text())
        return json.loads((exports / pointer["statistics"]).read_text())

    def cutoff() -> int:
        return statistics()["cutoff"] // 10**6

    def wait_for(second: int) -> None:
        while cutoff() < second:
            assert follower.poll() is None
            time.sleep(0.2)

    time.sleep(30)
    wait_for(max(int(file.stem) for file in folder.glob("log/*.parquet")) + HOUR)
    for _ in range(3):
        start, ads = cutoff(), 1 + pd.read_parquet(folder / "ads")["ad_id"].max()
        added = range(ads, ads + NEW_ADS)
        deliver(folder, added, random.integers(users, size=NEW_ROWS), start, HOUR)
        began = time.monotonic()
        wait_for(start + HOUR)
        print(f"Published after {time.monotonic() - began:.0f} s", flush=True)
    follower.terminate()
    layers = statistics()["layers"]
    print(f"Users with a vector: {sum(layer['entries'].get(VIEWERS, 0) for layer in layers):,}")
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
