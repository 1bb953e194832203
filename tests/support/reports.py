"""A simulated daily report of an ad platform, under the column names that the manual shows."""

import numpy as np
import pandas as pd
from scipy.special import expit

from gace_core.commands.demo.simulation import simulate_ads

LIFE_DAYS = 6


def simulate_report(ads, days):
    random, catalogue = np.random.default_rng(0), simulate_ads(ads, seed=0)
    rows = catalogue.assign(first=random.integers(-3, days - 1, ads))
    rows = rows.merge(pd.DataFrame({"day": range(days)}), "cross")
    rows = rows.query(f"first <= day < first + {LIFE_DAYS}")
    shown = random.integers(1000, 3000, len(rows))
    return pd.DataFrame(
        {
            "Day": (pd.Timestamp("2025-03-01") + pd.to_timedelta(rows["day"], "D")).dt.date,
            "Ad ID": rows["ad_id"],
            "Headline": rows["title"],
            "Campaign": np.where(rows["first"] % 2, "Spring", "Outlet"),
            "Impressions": [f"{count:,}" for count in shown],
            "Clicks": random.binomial(shown, expit(rows["appeal"] - 3.5)),
            "Cost": (shown / 75).round(2),
        }
    )
