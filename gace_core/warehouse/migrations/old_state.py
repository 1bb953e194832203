"""Reads the state of a warehouse that has not been migrated, without Spark and without writing."""

from typing import Any

import pandas as pd

from gace_core import storage
from gace_core.model.manifest import NODES_FOLDER, Manifest
from gace_core.model.training.shards import stored_batches
from gace_core.storage.delta_files import label_of
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import finished_versions

# The files under `state/` whose names begin so have become parts of the one record.
OLD_FILES = (
    "calibration-",
    "counted-",
    "held-back",
    "nights",
    "quality",
    "refreshed",
    "releases",
    "replaced-sets",
    "tainted",
    "trained-sums-",
)


def state_in_old_files(warehouse: Warehouse) -> dict[str, Any]:
    """Return the fields of `State`. Up to format 3, `embeddings` said which version was live."""
    if warehouse.format_version() >= 4:
        return {}

    def noted(name: str) -> Any:
        return storage.read_json(warehouse.stamp(name))

    nights = noted("nights") or {}
    state = {name: nights.get(name) for name in ("tidied", "retention_days", "history_kept_from")}
    state |= {
        "live": label_of(warehouse.table("embeddings").path, "model_version"),
        "night": max(nights.get("by_version", {}).values(), default=None),
        "replaced": noted("releases"),
        "tainted": noted("tainted"),
        "held_back": noted("held-back"),
    }
    if state["live"]:
        base = Manifest.load(warehouse.model(state["live"])).base_version
        state["trained_sums"] = {
            version: _with_sizes(counted, warehouse.export(base))
            for version in finished_versions(warehouse)
            if (counted := noted(f"trained-sums-{version}"))
        }
        if position := noted(f"counted-{base}"):
            state["cutoff"] = position["counted"]["cutoff"]
    state["replaced_exports"] = [pair for pair in noted("replaced-sets") or [] if pair[1]]
    return {name: value for name, value in state.items() if value is not None}


def _with_sizes(counted: dict[str, Any], folder: str) -> dict[str, Any]:
    for layer in counted["layers"]:
        layer["size"] = storage.total_size(f"{folder}/{layer['name']}") or -1
    return counted


def with_flags(embeddings: pd.DataFrame, listed: pd.Series, version_folder: str) -> pd.DataFrame:
    """Add `is_active` and `is_warm` to rows of `embeddings`, if they are of format 1."""
    if "is_active" in embeddings:
        return embeddings
    batches = stored_batches(f"{version_folder}/{NODES_FOLDER}", ["ad_id", "has_history"])
    warm = pd.concat(batch.to_pandas() for batch in batches).query("has_history")["ad_id"]
    ids = embeddings["ad_id"]
    return embeddings.assign(is_active=ids.isin(listed), is_warm=ids.isin(warm))
