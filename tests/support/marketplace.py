"""A simulated marketplace with texts, mixed bids, bookings and conversions."""

from pathlib import Path

import numpy as np
import pandas as pd

import gace_core
from gace_core.commands.demo.simulation import (
    simulate_ads,
    simulate_impressions,
    simulate_orders,
    simulate_placements,
)
from gace_core.config import Config

# With these medians, the three kinds of bid earn about the same from an average ad.
USUAL_BIDS = {"cpc": 0.4, "cpa": 3.0, "cpm": 50.0}
BID_SPREAD = 0.3
REGIONS = 100
HIDDEN_APPEAL = 0.5
CONFIGURATION = """\
warehouse: warehouse
impressions: {path: impressions.parquet}
conversions: {path: orders.parquet, columns: {value: revenue}}
ads:
  path: ads.parquet
  columns: {cpc: cpc, cpa: cpa, cpm: cpm}
  text: [title]
  categorical: [category, region]
  numeric: [price]
placements: {path: placements.parquet}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
refresh: {every: 1h}
scoring: {top: 0}
vgae: {max_steps: 20}
ctr: {epochs: 2}
"""


def with_bids(ads: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Give each ad one of the three kinds of bid."""
    random = np.random.default_rng(seed)
    kinds = random.choice(list(USUAL_BIDS), len(ads))
    factors = random.lognormal(0, BID_SPREAD, len(ads))
    bids = {
        kind: np.where(kinds == kind, usual * factors, np.nan) for kind, usual in USUAL_BIDS.items()
    }
    return ads.assign(**bids)


def write_marketplace(folder: Path, ads: int, shown_ads: int, rows: int, users: int) -> Config:
    """Every ad is booked on `home`, and some on other pages too. Only the first have been shown."""
    random = np.random.default_rng(0)
    catalogue = with_bids(simulate_ads(ads, seed=0), seed=1)
    catalogue["region"] = [f"region-{number}" for number in random.integers(REGIONS, size=ads)]
    catalogue["appeal"] += random.normal(0, HIDDEN_APPEAL, ads)
    shown = catalogue[:shown_ads]
    at_home = catalogue[["ad_id"]].assign(page_id="home")
    placements = pd.concat([at_home, simulate_placements(shown, seed=0)]).drop_duplicates()
    log = simulate_impressions(shown, placements, rows, users, seed=0)
    folder.mkdir(parents=True, exist_ok=True)
    catalogue.drop(columns=["appeal", "launch_day"]).to_parquet(folder / "ads.parquet")
    placements.to_parquet(folder / "placements.parquet", index=False)
    log.to_parquet(folder / "impressions.parquet")
    simulate_orders(log, shown, seed=0).to_parquet(folder / "orders.parquet", index=False)
    (folder / "gace.yaml").write_text(CONFIGURATION)
    return gace_core.load_config(folder / "gace.yaml")
