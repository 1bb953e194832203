"""The settings with which the benchmarks read each public log."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

import gace_core
from gace_core.config import Config

HELD_OUT = {"hold_out_ads": 0.2}
TOTALS = {"user_id": None, "page_id": None, "count": "impressions", "click": "clicks"}
# Paths lie within the folder of the data.
LOGS: dict[str, dict[str, Any]] = {
    "adwords": {
        "impressions": {"path": "adwords/totals.parquet", "columns": TOTALS},
        "evaluation": HELD_OUT,
    },
    "deskdrop": {
        "impressions": {"path": "deskdrop/impressions.parquet", "columns": {"page_id": None}},
        "ads": {"path": "deskdrop/ads.parquet", "text": ["title"]},
    },
    "ebnerd": {
        "impressions": {"path": "ebnerd/impressions.parquet"},
        "ads": {"path": "ebnerd/ads.parquet"},
        "refresh": {"every": "1h"},
    },
    "ipinyou": {
        "impressions": {
            "path": "ipinyou/impressions.parquet",
            "columns": {
                "user_id": None,
                "ad_id": "creative_id",
                "page_id": "ad_exchange",
                "weight": "weight",
            },
            "categorical": ["slot_id", "slot_visibility", "slot_format"],
        },
        "ads": {"categorical": ["advertiser_id"]},
        "evaluation": HELD_OUT,
    },
    "kuairand": {
        "timezone": "Asia/Shanghai",
        "impressions": {
            "path": "kuairand/log_*.parquet",
            "columns": {
                "ad_id": "video_id",
                "page_id": "tab",
                "time": "time_ms",
                "click": "is_click",
            },
        },
        "ads": {
            "path": "kuairand/video_features_basic_pure.csv",
            "columns": {"ad_id": "video_id"},
            "categorical": ["tag", "author_id", "upload_type", "music_type"],
            "numeric": ["video_duration"],
        },
        "users": {
            "path": "kuairand/user_features_pure.csv",
            "categorical": [
                "user_active_degree",
                "is_video_author",
                "follow_user_num_range",
                "register_days_range",
            ],
        },
        "evaluation": HELD_OUT,
    },
    "ranklens": {
        "impressions": {
            "path": "ranklens/impressions.parquet",
            "columns": {"ad_id": "item_id", "time": "time_ms"},
        },
        "ads": {
            "path": "ranklens/items.parquet",
            "columns": {"ad_id": "item_id"},
            "text": ["title", "genres", "description"],
        },
        "placements": {"path": "ranklens/placements.parquet", "columns": {"ad_id": "item_id"}},
        "text": {"model": "sentence-transformers/all-MiniLM-L6-v2"},
        "refresh": {"every": "1m"},
        "evaluation": HELD_OUT,
    },
    "trivago": {
        "impressions": {
            "path": "trivago/impressions.parquet",
            "columns": {"position": "position"},
            "numeric": ["price"],
        },
        "ads": {
            "path": "trivago/ads.parquet",
            "categorical": ["city", "country"],
            "numeric": ["first_price"],
        },
        "refresh": {"every": "1h"},
    },
}


def config_of(log: str, data: str, folder: Path, overrides: Sequence[str] = ()) -> Config:
    """Write a log's configuration into a folder, where its warehouse will lie too."""
    settings = {"warehouse": "warehouse"} | LOGS[log]
    for name, section in LOGS[log].items():
        if "path" in section:
            settings[name] = section | {"path": str(Path(data, section["path"]).resolve())}
    cuts = {"validation_from": 0.6, "test_from": 0.7}
    settings["evaluation"] = cuts | LOGS[log].get("evaluation", {})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "gace.yaml").write_text(yaml.safe_dump(settings))
    return gace_core.load_config(folder / "gace.yaml", list(overrides))
