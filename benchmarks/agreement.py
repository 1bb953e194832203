"""How far `Ranker` is from the batch jobs, for each CTR model, embedder and kind of graph.

    python -m benchmarks agreement EMPTY_FOLDER

The Ranker runs where pyspark cannot be imported, on a copy of an export that lacks three of the ads
and has an older title of a fourth. The batch jobs then get those too.
"""

import sys
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd

import gace_core
from gace_core.commands.demo.simulation import (
    simulate_ads,
    simulate_impressions,
    simulate_placements,
)
from gace_core.commands.training import train_ctr
from gace_core.model.embedders.registry import EMBEDDERS
from gace_core.model.rankers.models import MODELS
from tests.support.agreement import differences

CONFIGURATION = """\
warehouse: warehouse
impressions: {path: impressions.csv}
ads: {path: ads.csv, text: [title], categorical: [category], numeric: [price]}
placements: {path: placements.csv}
users: {path: users.csv, categorical: [city], numeric: [age]}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
vgae: {epochs: 2}
ctr: {epochs: 1}
"""


def main() -> None:
    spark, ads = gace_core.start_spark(), simulate_ads(300, seed=0)
    placements = simulate_placements(ads, seed=0)
    log = simulate_impressions(ads, placements, 20_000, 300, seed=0)
    users = pd.DataFrame({"user_id": sorted(set(log["user_id"]))[5:]})
    users = users.assign(city=np.resize(["Oslo", "Lima"], len(users)), age=users.index % 60)
    files = {"ads": ads[["ad_id", "title", "category", "price"]], "placements": placements}
    arms = [(embedder, search) for search in ("exact", "approximate") for embedder in EMBEDDERS]
    for (embedder, search), model in zip(arms, cycle(MODELS)):
        folder = Path(sys.argv[1]).resolve() / f"{embedder}-{search}"
        folder.mkdir(parents=True)
        for name, rows in (files | {"impressions": log, "users": users}).items():
            rows.to_csv(folder / f"{name}.csv", index=False)
        (folder / "gace.yaml").write_text(CONFIGURATION)
        own = [f"vgae.method={embedder}", f"graph.search={search}", f"ctr.model={model}"]
        config = gace_core.load_config(folder / "gace.yaml", own)
        train_ctr(spark, config)
        vector, scored = differences(spark, config, folder)
        print(
            f"{model}, {embedder}, {search}: vectors {vector:.1e}, scores {scored:.1e}", flush=True
        )


if __name__ == "__main__":
    main()
