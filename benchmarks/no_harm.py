"""Frozen `gace` against `id` on new ads, where content says nothing or stops being true.

    python -m benchmarks no_harm shuffled CONFIG EMPTY_FOLDER [KEY.PATH=VALUE ...]
    python -m benchmarks no_harm real CONFIG EMPTY_FOLDER [KEY.PATH=VALUE ...]
    python -m benchmarks no_harm fashions EMPTY_FOLDER [KEY.PATH=VALUE ...]

`shuffled` deals the texts of a Parquet catalogue out anew. In `fashions`, ads live for about a day,
a few take most impressions, and every ten days other topics sell.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import gace_core
from benchmarks.grid import show
from gace_core.commands.demo.simulation import simulate_ads
from gace_core.evaluate.results import Results, gain_text
from gace_core.evaluate.stage import evaluate
from gace_core.warehouse.tables import Warehouse

FROZEN = [
    "seed=10",
    "refresh.every=never",
    "evaluation.embeddings=[id, gace]",
    *(f"evaluation.{study}=false" for study in ("intervals", "cross_page", "warm_up")),
]
ADS, USERS, ROWS, DAYS, SEASON_DAYS = 1500, 2000, 120_000, 60, 10
CONFIGURATION = """\
warehouse: warehouse
impressions: {path: log.parquet, columns: {page_id: null}}
ads: {path: ads.parquet, text: [title]}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
"""


def write_fashions(folder: Path) -> Path:
    random, ads = np.random.default_rng(1), simulate_ads(ADS, seed=0)
    topic, launch = pd.factorize(ads["category"])[0], random.uniform(0, DAYS, ADS)
    reach, own = random.lognormal(0, 1.5, ADS), random.normal(0, 0.3, ADS)
    ad, user = random.choice(ADS, ROWS, p=reach / reach.sum()), random.integers(USERS, size=ROWS)
    day = launch[ad] + random.exponential(1, ROWS)
    sells = random.normal(0, 0.6, (DAYS, topic.max() + 1))
    fashion = (sells - sells.mean(axis=1, keepdims=True))[day.astype(int) // SEASON_DAYS, topic[ad]]
    rate = expit(-2 + fashion + own[ad] + random.normal(0, 0.5, USERS)[user])
    log = {
        "user_id": user,
        "ad_id": ads["ad_id"].to_numpy()[ad],
        "time": (1_700_000_000 + 86_400 * day).astype(int),
        "click": random.random(ROWS) < rate,
    }
    pd.DataFrame(log).to_parquet(folder / "log.parquet")
    ads[["ad_id", "title"]].to_parquet(folder / "ads.parquet")
    (folder / "gace.yaml").write_text(CONFIGURATION)
    return folder / "gace.yaml"


def write_shuffled(path: str, folder: Path) -> Path:
    source = gace_core.load_config(path).ads
    ads = pd.read_parquet(source.path)
    ads[source.text] = ads[source.text].sample(frac=1, random_state=0).to_numpy()
    ads.to_parquet(folder / "ads.parquet")
    return folder / "ads.parquet"


def main(kind: str, *arguments: str) -> None:
    path, name, *own = ("", *arguments) if kind == "fashions" else arguments
    (folder := Path(name).resolve()).mkdir(parents=True, exist_ok=True)
    if kind == "shuffled":
        own.append(f"ads.path={write_shuffled(path, folder)}")
    own = [*FROZEN, f"warehouse={folder / 'warehouse'}", *own]
    config = gace_core.load_config(path or write_fashions(folder), own)
    evaluate(gace_core.start_spark(), config)
    test = Results.load(Warehouse(config.warehouse)).test
    lines = []
    for ads, name in product(("new", "old"), ("id", "gace")):
        figures = (test.mean(figure, ads=ads, embedding=name) for figure in ("auc", "log_loss"))
        lines.append([ads, name, *figures, gain_text(test.gain(ads=ads, embedding=name))])
    show(["Ads", "Embedding", "AUC", "Log loss", "AUC over id"], lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
