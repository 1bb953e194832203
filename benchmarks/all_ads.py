"""`rank` without `ads`: its CPU time, and how near it comes to scoring every ad.

    python -m benchmarks all_ads FOLDER                  # 300,000 simulated ads
    python -m benchmarks all_ads FOLDER LOG DATA_FOLDER  # ranklens, ebnerd or deskdrop

An empty folder is first trained in. A real log is taken without its placements, and a tenth of its
ads are scored. Its visits are a sample of its last rows. "Value" is the summed merit of the best 10
over that of the exact best 10, and "recall" the share of those that were found.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import gace_core
from benchmarks.real_logs import config_of
from gace_core.config import Config
from gace_core.serve.ranking import Ranked
from gace_core.serve.served_set import ServedSet
from gace_core.serve.shortlist import SCORED, Shortlists, Wish
from gace_core.serve.visits import Visit
from gace_core.storage.delta_files import read_batches
from gace_core.warehouse.tables import Warehouse
from tests.support.marketplace import write_marketplace

TOP, TIMED, COMPARED, REAL_VISITS = 10, 200, 15, 200
ADS, SHOWN_ADS, ROWS, USERS = 300_000, 10_000, 500_000, 10_000
ONE_IN_100 = {"region": ["region-7"]}
KINDS: dict[str, dict] = {
    "by clicks": {},
    "by bids": {"bids": "catalogue"},
    "by bids, exploring": {"bids": "catalogue", "explore": True},
}


def trained(config: Config) -> gace_core.Ranker:
    if not Path(config.warehouse, "exports/live.json").exists():
        from gace_core.commands.training import train_ctr
        from gace_core.spark.embedded import start_embedded

        train_ctr(start_embedded(), config)
    return gace_core.Ranker.load(f"{config.warehouse}/exports", check_every=None)


def nearness(pairs: list[tuple[list[Ranked], list[Ranked]]]) -> str:
    """Each pair has the ads that were found, and the exact best ones."""
    values = [sum(ad.merit for ad in own) / sum(ad.merit for ad in best) for own, best in pairs]
    # An ad that ties with the last of the best is as good as that.
    found = [
        np.mean([ad.merit >= best[-1].merit * (1 - 1e-6) for ad in own]) for own, best in pairs
    ]
    return f"value {np.mean(values):.2%} (worst {min(values):.2%}), recall {np.mean(found):.1%}"


def cpu_time(call: Callable[..., object], users: list[str]) -> str:
    times = []
    for user in users:
        began = time.process_time()
        call(user_id=user)
        times.append(1000 * (time.process_time() - began))
    return "median {:.1f} ms, 99th percentile {:.1f}".format(*np.quantile(times, [0.5, 0.99]))


def simulated(folder: Path) -> None:
    if not (folder / "gace.yaml").exists():
        write_marketplace(folder, ADS, SHOWN_ADS, ROWS, USERS)
    ranker = trained(gace_core.load_config(folder / "gace.yaml"))
    catalogue = Shortlists(ranker._served).catalogue
    users = [f"user-{number:05d}" for number in range(USERS - TIMED, USERS)]
    for kind, settings in KINDS.items():
        rank = partial(ranker.rank, page_id="home", top=TOP, **settings)
        print(f"{kind}, the first call: {cpu_time(rank, users[:1])}")
        for where in (None, ONE_IN_100):
            ids = catalogue.ids(np.flatnonzero(catalogue.allowed(where, None)))
            began = time.process_time()
            exact = [rank(user_id=user, ads=ids) for user in users[:COMPARED]]
            each = 1000 * (time.process_time() - began) / COMPARED
            found = [rank(user_id=user, where=where) for user in users[:COMPARED]]
            plain = [str(ad.ad_id) for ad in rank(ads=ids, top=SCORED, explore=False)]
            among_plain = [rank(user_id=user, ads=plain) for user in users[:COMPARED]]
            print(
                f"  of {len(ids):,} ads: {cpu_time(partial(rank, where=where), users)}; "
                f"{nearness(list(zip(found, exact, strict=True)))}; scoring all {each:,.0f} ms\n"
                f"    a stranger's best {SCORED}: "
                f"{nearness(list(zip(among_plain, exact, strict=True)))}",
                flush=True,
            )


def last_visits(config: Config, seed: int) -> list[dict]:
    path = Warehouse(config.warehouse).table("impressions").path
    batches = read_batches(path, ["user_id", "page_id", "time"])
    rows = sorted((row for batch in batches for row in batch.to_pylist()), key=lambda r: r["time"])
    chosen = np.random.default_rng(seed).integers(round(0.9 * len(rows)), len(rows), REAL_VISITS)
    return [{name: rows[place][name] for name in ("user_id", "page_id")} for place in chosen]


def real(folder: Path, log: str, data: str) -> None:
    config = config_of(log, data, folder, ["placements=null", "scoring.top=0", "vgae.max_steps=20"])
    ranker = trained(config)
    served: ServedSet = ranker._served
    shortlists = Shortlists(served)
    ids = shortlists.catalogue.ids(np.arange(len(shortlists.catalogue)))
    wish, shortlisted, for_strangers = Wish(TOP, most_scored=len(ids) // 10), [], []
    for visit in last_visits(config, seed=0):
        rank = partial(ranker.rank, **visit, top=TOP)
        exact = rank(ads=ids)
        shortlisted.append((rank(ads=shortlists.best_ids(Visit.of(served, **visit), wish)), exact))
        plain = ranker.rank(page_id=visit["page_id"], ads=ids, top=wish.most_scored)
        for_strangers.append((rank(ads=[str(ad.ad_id) for ad in plain]), exact))
    print(f"{log}, {wish.most_scored} of {len(ids):,} ads scored: {nearness(shortlisted)}")
    print(f"  the same number of the best for a stranger: {nearness(for_strangers)}")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        real(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
    else:
        simulated(Path(sys.argv[1]))
