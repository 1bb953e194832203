"""Counts the marks and alerts that a real log raises when it is delivered night by night.

    python -m benchmarks alarms LOG DATA_FOLDER EMPTY_FOLDER

The last nights of the log are watched, at most 30 and at most two thirds of its days. The days
before them train the version. An alert that stands for several nights counts on each.
"""

import sys
from pathlib import Path

from benchmarks.days import Days
from benchmarks.grid import show
from benchmarks.real_logs import config_of
from gace_core.commands.training import train_ctr
from gace_core.warehouse.outages import stored_outages, warning_of
from gace_core.warehouse.tables import Warehouse
from tests.support.recounts import alerts

MOST_NIGHTS = 30


def main() -> None:
    log, data, folder = sys.argv[1:]
    config_of(log, data, Path(folder))
    days = Days.of(f"{folder}/gace.yaml", folder, ["refresh.every=1d"])
    dates, raised = list(days.rows), []
    nights = min(MOST_NIGHTS, 2 * len(dates) // 3)
    days.deliver(*dates[:-nights])
    train_ctr(days.spark, days.config)
    for day in dates[-nights:]:
        days.night(day)
        raised.append(alerts(days.config))
        print(*(f"{day}: {alert['text']}\n" for alert in raised[-1]), sep="", end="", flush=True)
    marks = stored_outages(Warehouse(days.config.warehouse))
    print(*(warning_of(mark, days.config.timezone) for mark in marks), sep="\n")
    counts = [nights, len(marks), sum(map(len, raised)), sum(map(bool, raised))]
    show(["Nights", "Marks", "Alerts", "Nights with an alert"], [counts])


if __name__ == "__main__":
    main()
