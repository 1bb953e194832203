"""A simulated log of AliEC's shape, or a share of it, through each stage.

    python -m benchmarks footprint python -m benchmarks scale EMPTY_FOLDER [SHARE]

Campaigns belong to customers, who keep to a few categories and brands. Popularity is long-tailed,
and every ad is shown at least once.
"""

import logging
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import gace_core
from gace_core.commands.refresh import embed_new_ads
from gace_core.commands.training import train_ctr, train_vgae
from gace_core.config.presets import PRESETS
from gace_core.ingest.stage import ingest
from gace_core.training.graph.stage import build_graph

ROWS, USERS, ADS, NEW_ADS = 26_557_961, 1_141_729, 846_811, 10_000
FIRST_SECOND, DAYS, CATEGORIES = 1_494_000_000, 8, 6769


def skewed(random: np.random.Generator, choices: int, size: int) -> np.ndarray:
    return (choices * random.random(size) ** 3).astype(int)


def simulate_catalogue(random: np.random.Generator, ads: int) -> pa.Table:
    campaign = random.integers(ads // 2, size=ads)
    customer = skewed(random, ads // 3, ads // 2)[campaign]
    category = skewed(random, CATEGORIES, ads // 3)[customer] + skewed(random, 4, ads)
    brand = skewed(random, ads // 8, ads // 3)[customer]
    return pa.table(
        {
            "adgroup_id": np.arange(ads),
            "cate_id": category % CATEGORIES,
            "campaign_id": campaign,
            "customer": customer,
            "brand": pa.array(brand, mask=random.random(ads) < 0.29),
            "price": random.lognormal(5, 1.3, ads).round(),
        }
    )


def simulate(folder: Path, share: float) -> pa.Table:
    """Writes the log and the profiles. Returns the ads, of which the last NEW_ADS have not run."""
    random = np.random.default_rng(0)
    rows, users, shown = (round(share * count) for count in (ROWS, USERS, ADS))
    ads = simulate_catalogue(random, shown + NEW_ADS)
    ad = random.permutation(np.r_[np.arange(shown), skewed(random, shown, rows - shown)])
    user, page = skewed(random, users, rows), random.integers(2, size=rows)
    logit = random.normal(-3.1, 0.4, CATEGORIES)[ads["cate_id"].to_numpy()[ad]]
    logit += random.normal(0, 0.4, users)[user]
    log = {
        "user": user,
        "time_stamp": FIRST_SECOND + random.integers(DAYS * 86_400, size=rows),
        "adgroup_id": ad,
        "pid": pa.array(["430548_1007", "430539_1007"]).take(page),
        "clk": (logit + random.logistic(size=rows) > 0).astype(int),
    }
    pyarrow.csv.write_csv(pa.table(log), folder / "raw_sample.csv")
    profiles = {
        name: random.integers(7, size=users) for name in PRESETS["aliec"]["users"]["categorical"]
    }
    pyarrow.csv.write_csv(
        pa.table({"userid": np.arange(users)} | profiles), folder / "user_profile.csv"
    )
    return ads


def main() -> None:
    folder, share = Path(sys.argv[1]), float([*sys.argv, "1"][2])
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("gace").setLevel(logging.INFO)
    folder.mkdir(parents=True, exist_ok=True)
    ads = simulate(folder, share)
    (folder / "gace.yaml").write_text("{preset: aliec, warehouse: warehouse, ctr: {epochs: 1}}")
    pyarrow.csv.write_csv(ads[:-NEW_ADS], folder / "ad_feature.csv")
    spark, config = gace_core.start_spark(), gace_core.load_config(folder / "gace.yaml")
    for stage in (ingest, build_graph, train_vgae, train_ctr, embed_new_ads):
        if stage is embed_new_ads:
            pyarrow.csv.write_csv(ads, folder / "ad_feature.csv")
        started = time.monotonic()
        summary = stage(spark, config)
        print(f"{summary}\n{stage.__name__}: {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
