"""Holds `Ranker`, in a process without Spark, against the batch jobs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from gace_core.commands.export import export
from gace_core.commands.refresh import embed_new_ads
from gace_core.commands.score import score
from gace_core.config import Config
from gace_core.warehouse.tables import Warehouse

SERVER = """
import json, socket, sys
sys.modules["pyspark"] = None
socket.socket.connect = None
import gace_core
ranker, (ads, visits) = gace_core.Ranker.load(sys.argv[1]), json.load(sys.stdin)
scores = [ranker.score(user_id=user, page_id=page, ads=ads).tolist() for user, page in visits]
json.dump([ranker.embed(ads).tolist(), scores], sys.stdout)
"""


def differences(spark: SparkSession, config: Config, folder: Path) -> tuple[float, float]:
    """The largest in a vector and in a score. It changes ads.csv and placements.csv in `folder`."""
    export(spark, config)
    copy = shutil.copytree(f"{config.warehouse}/exports", folder / "copied-exports")
    catalogue = pd.read_csv(folder / "ads.csv").set_index("ad_id")
    known, edited = list(catalogue.index[20:26]), catalogue.index[40]
    described: list[dict[str, Any]] = [
        {"ad_id": "x1", "title": "Trail shoes", "category": "fitness", "price": 80},
        {"ad_id": "x2", "title": "Espresso cups", "booked_on": ["search"]},
        {"ad_id": "x3", "category": "never seen", "price": "12.50"},
        {"ad_id": edited, "title": "Wool coat, half price today"},
    ]
    for ad in described:
        for column in ad.keys() & set(catalogue.columns):
            catalogue.loc[ad["ad_id"], column] = (
                float(ad[column]) if column == "price" else ad[column]
            )
    catalogue.to_csv(folder / "ads.csv")
    with (folder / "placements.csv").open("a") as placements:
        placements.write("x2,search\n")
    ids = [*known, *(ad["ad_id"] for ad in described)]
    users = ["user-00000", "user-00007", "user-00042", "nobody"]
    visits = [(user, page) for user in users for page in ("home", "search", "checkout")]
    pairs = pd.DataFrame([(*visit, ad) for visit in visits for ad in ids])
    pairs.to_csv(folder / "pairs.csv", header=["user_id", "page_id", "ad_id"], index=False)
    embed_new_ads(spark, config)
    score(spark, config, str(folder / "pairs.csv"))
    vectors, scores = (
        Warehouse(config.warehouse).table(name).read(spark).toArrow().to_pandas()
        for name in ("embeddings", "scores")
    )
    batch = (
        np.stack(vectors.set_index("ad_id").loc[ids, "embedding"]),
        scores.sort_values("source_row")["score"],
    )
    request = json.dumps([[*known, *described], visits])
    answer = subprocess.run(
        [sys.executable, "-c", SERVER, str(copy)],
        input=request,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    served = json.loads(answer.stdout)
    return abs(batch[0] - served[0]).max(), abs(batch[1].to_numpy() - np.ravel(served[1])).max()
