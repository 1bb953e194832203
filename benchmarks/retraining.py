"""On a log's last day: a week-old version, a week of daily warm starts, and a fresh build.

python -m benchmarks retraining CONFIG EMPTY_FOLDER [KEY.PATH=VALUE ...]
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.days import Days
from benchmarks.grid import show
from gace_core.commands.releases import promote
from gace_core.commands.training import train_ctr
from gace_core.errors import InputError

WEEK = 7


def seconds_of(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def main() -> None:
    warm = Days.of(sys.argv[1], sys.argv[2], sys.argv[3:])
    spark, (*earlier, last) = warm.spark, list(warm.rows)
    warm.deliver(*earlier[:-WEEK])
    train_ctr(spark, warm.config, accept=True)
    old, seconds = warm.branch("old"), []
    for day in earlier[-WEEK:]:
        warm.night(day)
        seconds.append(seconds_of(partial(train_ctr, spark, warm.config, warm_start=True)))
        try:
            print(day, promote(spark, warm.config).notes[0], flush=True)
        except InputError as refusal:
            print(day, refusal, flush=True)
    old.deliver(*earlier[-WEEK:])
    old.night(earlier[-1])
    fresh = old.branch("fresh")
    # Its files are read before the clock starts, as the warm start's are.
    fresh.night(earlier[-1])
    whole = seconds_of(partial(train_ctr, spark, fresh.config))
    promote(spark, fresh.config, force=True)
    arms, lines = (
        {
            "A week old": (old, None),
            "Warm starts": (warm, np.median(seconds)),
            "Fresh": (fresh, whole),
        },
        [],
    )
    for name, (days, cost) in arms.items():
        days.night(last)
        rows = days.served(last)
        figures = (figure(rows["click"], rows["score"]) for figure in (roc_auc_score, log_loss))
        lines.append([name, *figures, rows["score"].sum() / rows["click"].sum(), cost])
    show(["Version", "AUC", "Log loss", "Predicted over real", "Seconds of training"], lines)
    print("Each warm start:", np.round(seconds))


if __name__ == "__main__":
    main()
