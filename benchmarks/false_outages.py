"""Feeds a real log to the judge of outages, by the night and by the hour, and lists what it marks.

    python -m benchmarks false_outages CONFIG

The log must be in Parquet files. Its first three days stand for the training period.
"""

import sys
from pathlib import Path

import pandas as pd

import gace_core
from gace_core.model.live.clock import DAY, HOUR
from tests.support.traffic import outages_in, traffic_of

TRAINING_DAYS = 3


def main() -> None:
    config = gace_core.load_config(sys.argv[1])
    path, names = Path(config.impressions.path), config.impressions.columns
    rows = pd.concat(map(pd.read_parquet, path.parent.glob(path.name)))
    unit = "ms" if pd.api.types.is_integer_dtype(rows[names.time]) else None
    times = pd.to_datetime(rows[names.time], unit=unit, utc=True).dt.tz_convert(config.timezone)
    log = {
        "page_id": rows[names.page_id].astype(str),
        "time": times.dt.tz_localize(None).dt.as_unit("us").astype("int64"),
        "shown": 1,
        "click": rows[names.click],
    }
    traffic = traffic_of(pd.DataFrame(log))
    first = (traffic.time.min() // DAY + TRAINING_DAYS) * DAY
    for name, every in {"nights": DAY, "hours": HOUR}.items():
        outages = outages_in(traffic, first, every)
        print(f"{len(outages)} outages in {(traffic.time.max() - first) // every + 1} {name}")
        for outage in outages:
            marked = traffic.shown[traffic.within(outage)].sum()
            print(f"  {marked:,.0f} of {traffic.shown.sum():,.0f} rows: {outage}", flush=True)


if __name__ == "__main__":
    main()
