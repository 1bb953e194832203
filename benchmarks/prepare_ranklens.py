"""Derives the RankLens inputs and configuration from Metarank's original events.

    python -m benchmarks prepare_ranklens events.jsonl.gz FOLDER

Pages were not logged. Each list was drawn from one tag's pool of films, so lists that share many
films are taken to be one page. No click is used for that.
"""

import gzip
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import AgglomerativeClustering

PAGES = 96
CONFIGURATION = """\
warehouse: warehouse
impressions:
  path: impressions.parquet
  columns: {ad_id: item_id, time: time_ms}
ads:
  path: items.parquet
  columns: {ad_id: item_id}
  text: [title, genres, description]
placements:
  path: placements.parquet
  columns: {ad_id: item_id}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
evaluation: {validation_from: 0.6, test_from: 0.7, hold_out_ads: 0.2}
"""


def recover_pages(impressions: pd.DataFrame) -> np.ndarray:
    """Each row's page, numbered in the order of the pages' first lists."""
    lists, films = (pd.factorize(impressions[name])[0] for name in ("ranking_id", "item_id"))
    holds = np.zeros((lists.max() + 1, films.max() + 1), np.float32)
    holds[lists, films] = 1
    shared = holds @ holds.T
    clustering = AgglomerativeClustering(PAGES, metric="precomputed", linkage="average")
    return pd.factorize(clustering.fit_predict(shared.max() - shared))[0][lists]


def derive(events_path: Path) -> dict[str, pd.DataFrame]:
    with gzip.open(events_path, "rt", encoding="utf-8") as lines:
        events = [json.loads(line) for line in lines if line.strip()]
    clicked = {
        (event["ranking"], event["item"]) for event in events if event.get("type") == "click"
    }
    impressions = pd.DataFrame(
        {
            "ranking_id": event["id"],
            "time_ms": int(event["timestamp"]),
            "user_id": event["user"],
            "item_id": item["id"],
            "position": position,
            "click": int((event["id"], item["id"]) in clicked),
        }
        for event in events
        if event["event"] == "ranking"
        for position, item in enumerate(event["items"])
    )
    impressions["page_id"] = recover_pages(impressions)
    items = pd.DataFrame(
        {"item_id": event["item"]} | {field["name"]: field["value"] for field in event["fields"]}
        for event in events
        if event["event"] == "item"
    )
    return {
        "impressions": impressions,
        "items": items[["item_id", "title", "genres", "description"]],
        "placements": impressions[["item_id", "page_id"]].drop_duplicates(),
    }


def main() -> None:
    events_path, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in derive(events_path).items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
        print(f"{folder / name}.parquet: {len(table):,} rows")
    (folder / "gace.yaml").write_text(CONFIGURATION)


if __name__ == "__main__":
    main()
