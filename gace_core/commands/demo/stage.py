"""`demo`: `run`, then one `refresh`, on a simulated log that is left behind to copy from."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.commands.demo.simulation import (
    DAYS,
    START,
    in_slots,
    simulate_ads,
    simulate_impressions,
    simulate_orders,
    simulate_placements,
)
from gace_core.commands.refresh import refresh
from gace_core.commands.training import run
from gace_core.config import Config
from gace_core.config.loading import load_config
from gace_core.errors import InputError
from gace_core.evaluate.results import Results
from gace_core.evaluate.verdict import verdict
from gace_core.logs import log
from gace_core.warehouse.tables import Warehouse

SEED = 0
ADS = 600
USERS = 1500
IMPRESSIONS = 60_000
ADS_PER_DAY = 25
LIFE_DAYS = 1.5
# How far ads differ in what neither text nor attributes show, so that only clicks can tell.
HIDDEN_APPEAL = 0.5
NOTICE = "The demo's log is simulated. Its figures show the output, not how good the method is."
CONFIGURATION = """\
# Written by `gace demo` for its simulated log. Copy it, and point the paths at your own files.
warehouse: warehouse
timezone: UTC
impressions:
  path: impressions*.csv
  columns: {user_id: user_id, ad_id: ad_id, page_id: page_id, time: time, position: position}
conversions:
  path: orders*.csv
  columns: {value: revenue}
ads:
  path: ads/*.csv
  text: [title]
  categorical: [category]
  numeric: [price]
placements:
  path: placements/*.csv
text:
  model: sentence-transformers/all-MiniLM-L6-v2  # English only; the default is multilingual
refresh:
  every: 1h
evaluation:
  embeddings: [id, gace]
  seeds: 1
  cross_page: false  # builds two more graphs
"""


def demo_config(folder: str, overrides: list[str]) -> Config:
    """Fill an empty folder with the first days, and return its configuration."""
    folder = str(Path(folder).resolve())
    config_path = f"{folder}/gace.yaml"
    if not storage.names_in(folder):
        _deliver(folder, 0)
        storage.write_bytes(config_path, CONFIGURATION.encode())
    elif not _is_demo(config_path):
        raise InputError(f"{folder} holds other files than the demo's: choose another with --out")
    return load_config(config_path, overrides)


def demo(spark: SparkSession, folder: str, overrides: list[str]) -> str:
    """A folder that holds a finished demo only gets one more day."""
    log.info(NOTICE)
    config = demo_config(folder, overrides)
    shown, folder = Path(folder), str(Path(folder).resolve())
    days = sum(name.startswith("day-") for name in storage.names_in(f"{folder}/ads"))
    if not days or overrides or not storage.exists(config.warehouse):
        run(spark, config)
    log.info("One more day of clicks and %d new ads arrive", ADS_PER_DAY)
    _deliver(folder, days + 1)
    refresh(spark, config)
    named = shlex.quote(str(shown / "gace.yaml"))
    lines = [
        f"gace learnt from {DAYS} simulated days, and now also serves {ADS_PER_DAY} new ads.",
        verdict(Results.load(Warehouse(config.warehouse))).in_short,
        f"Read the report:    {shown / 'warehouse/evaluation/report.html'}",
        f"Try next:           gace advise {named}, or gace serve {named}",
        "On your own files:  gace init LOG ADS, and then gace run gace.yaml",
    ]
    return "\n".join(lines)


def _is_demo(config_path: str) -> bool:
    """An edited configuration may point at real data, to which no made-up ad must be added."""
    return storage.exists(config_path) and storage.read_bytes(config_path) == CONFIGURATION.encode()


def _deliver(folder: str, number: int) -> None:
    """The first DAYS days as number 0, and then one day at a time."""
    catalogues = [_ads_of(delivery) for delivery in range(number + 1)]
    bookings = [simulate_placements(ads, SEED) for ads in catalogues]
    logs = [_log_of(catalogues[:count], bookings[:count]) for count in range(1, number + 2)]
    # Some of these days' orders come from the clicks of earlier ones.
    orders = pd.concat(simulate_orders(log, pd.concat(catalogues), SEED) for log in logs)
    day = (pd.to_datetime(orders["time"]) - START).dt.days
    name = f"day-{number}" if number else "catalogue"
    suffix = f"-{name}" if number else ""
    _write_csv(catalogues[-1][["ad_id", "title", "category", "price"]], f"{folder}/ads/{name}.csv")
    _write_csv(bookings[-1], f"{folder}/placements/{name}.csv")
    _write_csv(logs[-1], f"{folder}/impressions{suffix}.csv")
    _write_csv(orders[day.between(*_days_of(number), "left")], f"{folder}/orders{suffix}.csv")


def _log_of(catalogues: list[pd.DataFrame], bookings: list[pd.DataFrame]) -> pd.DataFrame:
    """Return the impressions that are delivered with the last of these catalogues."""
    number = len(catalogues) - 1
    start, end = _days_of(number)
    rows = round(IMPRESSIONS * (end - start) / DAYS) + number
    log = simulate_impressions(
        pd.concat(catalogues), pd.concat(bookings), rows, USERS, SEED, (start, end), LIFE_DAYS
    )
    return in_slots(log, SEED)


def _days_of(number: int) -> tuple[int, int]:
    return (DAYS + number - 1 if number else 0), DAYS + number


def _ads_of(number: int) -> pd.DataFrame:
    count, first = (ADS_PER_DAY, ADS + (number - 1) * ADS_PER_DAY) if number else (ADS, 0)
    ads = simulate_ads(count, SEED, first)
    random = np.random.default_rng([SEED, number])
    start, end = _days_of(number)
    return ads.assign(
        launch_day=random.uniform(start if number else -LIFE_DAYS, end, count),
        appeal=ads["appeal"] + random.normal(0, HIDDEN_APPEAL, count),
    )


def _write_csv(table: pd.DataFrame, path: str) -> None:
    storage.write_bytes(path, table.to_csv(index=False).encode())
