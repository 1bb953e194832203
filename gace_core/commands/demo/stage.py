"""`demo`: `run`, then one `refresh`, on a simulated log that is left behind to copy from."""

import shlex
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.commands.demo.market import Market, day_of, days_of
from gace_core.commands.demo.simulation import DAYS, TIME_FORMAT
from gace_core.commands.refresh import refresh
from gace_core.commands.training import run
from gace_core.config import Config
from gace_core.config.loading import load_config
from gace_core.errors import InputError
from gace_core.evaluate.results import Results
from gace_core.evaluate.verdict import verdict
from gace_core.logs import log
from gace_core.warehouse.tables import Warehouse

ADS_PER_DAY = 25
MARKET = Market(first_ads=600, ads_a_day=ADS_PER_DAY, users=1500, impressions_a_day=6000)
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
    # Some of these days' orders come from the clicks of earlier ones.
    orders = pd.concat(map(MARKET.orders, range(number + 1)))
    orders = orders[day_of(orders).between(*days_of(number), "left")]
    name = f"day-{number}" if number else "catalogue"
    suffix = f"-{name}" if number else ""
    files = {
        f"ads/{name}": MARKET.new_ads(number)[["ad_id", "title", "category", "price"]],
        f"placements/{name}": MARKET.new_placements(number),
        f"impressions{suffix}": MARKET.log(number).drop(columns="impression_id"),
        f"orders{suffix}": orders.drop(columns="impression_id"),
    }
    for path, table in files.items():
        text = table.to_csv(index=False, date_format=TIME_FORMAT)
        storage.write_bytes(f"{folder}/{path}.csv", text.encode())
