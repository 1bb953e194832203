"""The CPU time of `POST /rank` for 200 ads, and what a second worker adds.

    python -m benchmarks throughput DEMO_FOLDER [EARLIER_CHECKOUT]

The folder is that of `gace demo`, from the earlier checkout if one is given. The servers take turns
for two seconds each, and the figures are medians of five turns. LightGBM's `predict` runs on 200
rows of `Ranker.features`, with 100 and 500 trees of 31 leaves that are fitted to gace's scores.
"""

import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

import gace_core
from benchmarks.http_load import Server, serving

LISTS, ADS, TOP, TURNS, SECONDS, CONNECTIONS = 500, 200, 10, 5, 2, 32
BIDS = [{"cpc": 0.4}, {"cpa": 20.0}, {"cpa": 5.0}, {"cpm": 3.0}] * (ADS // 4)
KINDS: dict[str, dict] = {
    "with mixed bids and exploration": {"bids": BIDS, "explore": True},
    "without bids": {},
}


def visits_of(folder: Path) -> list[dict]:
    ads, random = pd.read_csv(folder / "ads/catalogue.csv")["ad_id"], np.random.default_rng(0)
    return [
        {
            "user_id": f"user-{number:05d}",
            "page_id": "home",
            "ads": list(random.choice(ads, ADS, replace=False)),
        }
        for number in range(LISTS)
    ]


def milliseconds_each(server: Server, bodies: list[bytes]) -> float:
    before = server.cpu_seconds()
    answers = server.answers_within(bodies, SECONDS, connections=1)
    return 1000 * (server.cpu_seconds() - before) / answers


def rate_of(server: Server, bodies: list[bytes]) -> tuple[float, float]:
    """Return the answers in a second, and the cores that the server has got."""
    began, before = time.monotonic(), server.cpu_seconds()
    answers = server.answers_within(bodies, SECONDS, CONNECTIONS)
    seconds = time.monotonic() - began
    return answers / seconds, (server.cpu_seconds() - before) / seconds


def time_lightgbm(exports: Path, visits: list[dict]) -> None:
    ranker = gace_core.Ranker.load(exports, check_every=None)
    rows = [ranker.features(**visit).to_numpy() for visit in visits[:100]]
    scores = np.concatenate([ranker.score(**visit) for visit in visits[:100]])
    settings = {"objective": "cross_entropy", "num_threads": 1, "verbosity": -1}
    trees = lightgbm.train(settings, lightgbm.Dataset(np.vstack(rows), scores), 500)
    for count in (100, 500):
        began = time.process_time()
        for some in rows:
            trees.predict(some, num_iteration=count, num_threads=1)
        each = 1000 * (time.process_time() - began) / len(rows)
        print(f"LightGBM's predict, {count} trees on {rows[0].shape[1]} columns: {each:.2f} ms")


def main(folder: Path, earlier: list[str]) -> None:
    exports, visits, here = (
        folder / "warehouse/exports",
        visits_of(folder),
        Path(__file__).parents[1],
    )
    with ExitStack() as cleanup:
        sources = {"earlier": Path(earlier[0]), "now": here} if earlier else {"now": here}
        servers = {
            name: cleanup.enter_context(serving(source, exports))
            for name, source in sources.items()
        }
        two = cleanup.enter_context(serving(here, exports, ["--workers", "2"]))
        for kind, settings in KINDS.items():
            bodies = [json.dumps(visit | settings | {"top": TOP}).encode() for visit in visits]
            turns = [
                [milliseconds_each(server, bodies) for server in servers.values()]
                for _ in range(TURNS)
            ]
            for name, times in zip(servers, np.transpose(turns), strict=True):
                spread = f"{times.min():.2f} to {times.max():.2f}"
                print(f"/rank {kind}, {name}: {np.median(times):.2f} ms of CPU ({spread})")
            rates = [[rate_of(servers["now"], bodies), rate_of(two, bodies)] for _ in range(TURNS)]
            (alone, one_core), (together, cores) = np.median(rates, axis=0)
            print(
                f"  {alone:.0f} a second from one worker on {one_core:.2f} cores, {together:.0f} "
                f"from two on {cores:.2f}: {together / alone:.2f} times",
                flush=True,
            )
    time_lightgbm(exports, visits)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
