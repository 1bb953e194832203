"""Breaks the click tracking of a simulated log, and measures how far that moves the scores.

    python -m benchmarks outages FOLDER CLICK_RATE LOST_CLICKS [LOST_CLICKS ...]

Each number of expected clicks is one trial, with a random page, start and cut into files. Half of
the trials also have a refresh during the outage. A second warehouse never gets the broken rows.
"""

import math
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

import gace_core
from gace_core.spark.session import preload_fits
from tests.support import mishaps
from tests.support.mishaps import PAGES, hours_of

HOURLY, CLICKS_AN_HOUR, MOST_FILES = "refresh.every=1h", 10, 12


def trial(spark: SparkSession, prepared: Path, log: pd.DataFrame, lost: int, seed: int) -> str:
    random = np.random.default_rng([seed, len(log)])
    page = [None, *PAGES][seed % 4]
    start = random.uniform(0, 24)
    end = start + lost / CLICKS_AN_HOUR / (PAGES[page] if page else 1)
    last = math.ceil(end) + int(random.integers(6))
    refreshes = [math.ceil(random.uniform(start, end)), last][-int(random.integers(1, 3)) :]
    cuts = sorted({0, *refreshes, *random.uniform(0, last, random.integers(MOST_FILES))})
    broken = hours_of(log, start, end)
    is_broken = log.index.isin((broken[broken["page_id"] == page] if page else broken).index)

    def scores(name: str, rows: pd.DataFrame) -> np.ndarray:
        folder = shutil.copytree(prepared, prepared.with_name(name))
        config = mishaps.settings(folder, HOURLY)
        for number, (first, after) in enumerate(pairwise(cuts)):
            mishaps.deliver(folder, str(number), hours_of(rows, first, after))
            if after in refreshes:
                mishaps.refresh_at(spark, config, after)
        found = mishaps.scores_at(config, last)
        shutil.rmtree(folder)
        return found

    with_outage = scores("broken", log.assign(click=log["click"] * ~is_broken))
    damage = abs(with_outage / scores("spared", log[~is_broken]) - 1).max()
    return (
        f"{lost} clicks lost on {page or 'all pages'} in {end - start:.1f} hours, with "
        f"{len(cuts) - 1} files and {len(set(refreshes))} refreshes: a score moves by {damage:.1%}"
    )


def main() -> None:
    folder, log = Path(sys.argv[1]).resolve(), mishaps.true_log(float(sys.argv[2]))
    spark = gace_core.start_spark(small=True)
    preload_fits(spark)
    if not (prepared := folder / "prepared").exists():
        mishaps.prepare(spark, prepared, log, HOURLY)
    for seed, lost in enumerate(sys.argv[3:]):
        print(trial(spark, prepared, log, int(lost), seed), flush=True)


if __name__ == "__main__":
    main()
