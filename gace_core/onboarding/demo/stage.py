"""`demo`: `run`, then one night, on a simulated log that is left behind to copy from."""

from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.config.loading import load_config
from gace_core.errors import InputError
from gace_core.logs import log
from gace_core.onboarding.demo.simulation import (
    simulate_ads,
    simulate_impressions,
    simulate_placements,
)
from gace_core.pipeline.refresh.stage import embed_new_ads
from gace_core.pipeline.training import run
from gace_core.spark.progress import Summary

SEED = 0
ADS, USERS, IMPRESSIONS, ADS_PER_NIGHT = 600, 1500, 60_000, 25
NOTICE = "The demo's log is simulated. Its figures show the output, not how good the method is."
CONFIGURATION = """\
# Written by `gace demo` for its simulated log. Copy it, and point the paths at your own files.
warehouse: warehouse
timezone: UTC
impressions:
  path: impressions.csv
  # Only needed where your names differ.
  columns: {user_id: user_id, ad_id: ad_id, page_id: page_id, time: time, click: click}
ads:
  path: ads/*.csv
  text: [title]
  categorical: [category]
  numeric: [price]
placements:
  path: placements/*.csv
text:
  model: sentence-transformers/all-MiniLM-L6-v2  # English only; the default is multilingual
evaluation:
  seeds: 1
  cross_page: false  # builds two more graphs
"""


def demo(spark: SparkSession, folder: str, overrides: list[str]) -> Summary:
    """A folder that holds a finished demo only gets one more night."""
    folder = str(Path(folder).resolve())
    config_path = f"{folder}/gace.yaml"
    log.info(NOTICE)
    summary = Summary()
    if not storage.names_in(folder):
        ads, placements = _add_ads(folder, "catalogue", ADS, 0)
        impressions = simulate_impressions(ads, placements, IMPRESSIONS, USERS, SEED)
        _write_csv(impressions, f"{folder}/impressions.csv")
        storage.write_bytes(config_path, CONFIGURATION.encode())
        summary.wrote(config_path, "the configuration, beside the simulated input files")
    elif not _is_demo(config_path):
        raise InputError(f"{folder} holds other files than the demo's: choose another with --out")

    config = load_config(config_path, overrides)
    nights = sum(name.startswith("night-") for name in storage.names_in(f"{folder}/ads"))
    if not nights or overrides or not storage.exists(config.warehouse):
        summary += run(spark, config)
    log.info("Night %d: %d new ads arrive", nights + 1, ADS_PER_NIGHT)
    _add_ads(folder, f"night-{nights + 1}", ADS_PER_NIGHT, ADS + nights * ADS_PER_NIGHT)
    summary += embed_new_ads(spark, config)
    summary.notes.append(NOTICE)
    return summary


def _is_demo(config_path: str) -> bool:
    """An edited configuration may point at real data, to which no made-up ad must be added."""
    return storage.exists(config_path) and storage.read_bytes(config_path) == CONFIGURATION.encode()


def _add_ads(folder: str, name: str, count: int, first: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    ads = simulate_ads(count, SEED, first)
    placements = simulate_placements(ads, SEED)
    _write_csv(ads[["ad_id", "title", "category", "price"]], f"{folder}/ads/{name}.csv")
    _write_csv(placements, f"{folder}/placements/{name}.csv")
    return ads, placements


def _write_csv(table: pd.DataFrame, path: str) -> None:
    storage.write_bytes(path, table.to_csv(index=False).encode())
