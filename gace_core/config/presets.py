"""Settings for the files of well-known data sets. A configuration's own keys go before them."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "aliec": {
        "timezone": "Asia/Shanghai",
        "impressions": {
            "path": "raw_sample.csv",
            "columns": {
                "user_id": "user",
                "ad_id": "adgroup_id",
                "page_id": "pid",
                "time": "time_stamp",
                "click": "clk",
            },
        },
        "ads": {
            "path": "ad_feature.csv",
            "columns": {"ad_id": "adgroup_id"},
            "categorical": ["cate_id", "campaign_id", "customer", "brand"],
            "numeric": ["price"],
        },
        "users": {
            "path": "user_profile.csv",
            "columns": {"user_id": "userid"},
            "categorical": [
                "cms_segid",
                "cms_group_id",
                "final_gender_code",
                "age_level",
                "pvalue_level",
                "shopping_level",
                "occupation",
                "new_user_class_level",
            ],
        },
    },
    "recbole": {
        "impressions": {
            "path": "*.inter",
            "columns": {"ad_id": "item_id", "page_id": None, "time": "timestamp", "click": "label"},
        },
        "ads": {"path": "*.item", "columns": {"ad_id": "item_id"}},
    },
}


def overlaid(preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    nested = {
        key: overlaid(value, given[key])
        for key, value in preset.items()
        if isinstance(value, dict) and isinstance(given.get(key), dict)
    }
    return preset | given | nested
