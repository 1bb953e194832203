"""`status`: what is live, how fresh and good it is, and what it covers. It needs no Spark."""

import json
import textwrap
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import yaml
from tabulate import tabulate

from gace_core import storage
from gace_core.config import Config
from gace_core.model.manifest import NODES_FOLDER, Manifest
from gace_core.model.training.shards import stored_batches
from gace_core.readers.files import partition_values
from gace_core.spark.timeline import local_time
from gace_core.storage.delta_files import read_batches, snapshot_of
from gace_core.update.monitoring.alerts import alerts_in, recent_quality, trend
from gace_core.warehouse.live import candidate_for, live_version, replaced_versions
from gace_core.warehouse.state import Nights, held_back
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import finished_versions

Facts = dict[str, Any]
TREND_DAYS = 14


def status(config: Config, as_json: bool = False) -> str:
    warehouse = Warehouse(config.warehouse)
    live, rejects = live_version(warehouse), warehouse.table("rejects")
    candidate = candidate_for(warehouse, live) if live else None
    counted: Counter[str] = Counter()
    for batch in read_batches(rejects.path, ["input"]) if rejects.exists() else []:
        counted.update(batch["input"].to_pylist())
    facts: Facts = {
        "format_version": warehouse.format_version(),
        "versions": {
            "live": _version(live, config) if live else None,
            "candidate": _version(candidate, config) if candidate else None,
            "rollback_to": replaced_versions(warehouse).get(live.version) if live else None,
            "stored": len(finished_versions(warehouse)),
        },
        "freshness": _freshness(config, live),
        "quality": _quality(warehouse),
        "held_back": {own.path: own.reason for own in held_back(warehouse)},
        "coverage": _coverage(warehouse, live) if live else None,
        "rejects": dict(sorted(counted.items())),
        "bytes": {
            "impressions": storage.total_size(warehouse.table("impressions").path),
            "embedding_history": storage.total_size(warehouse.table("embedding_history").path),
            "versions": storage.total_size(warehouse.models),
            "warehouse": storage.total_size(warehouse.root),
        },
    }
    if as_json:
        return json.dumps(facts, indent=1)
    days = facts["quality"].pop("days")
    lines = [{"day": day} | figures for day, figures in days.items()]
    table = tabulate(lines, "keys", floatfmt=".4f", intfmt=",", missingval="–")
    return f"{yaml.safe_dump(facts, sort_keys=False)}\n{textwrap.indent(table, '# ')}".rstrip()


def _version(manifest: Manifest, config: Config) -> Facts:
    text, until = manifest.knowledge.text_model, (manifest.warm_start or manifest).trained_until
    return {
        "name": manifest.version,
        "base_version": manifest.base_version,
        "encoder": manifest.method,
        "ctr_model": manifest.ctr["settings"]["model"] if manifest.ctr else None,
        "text_model": text.model_dump() if text else None,
        "trained_until": local_time(until, config.timezone) if until else None,
    }


def _quality(warehouse: Warehouse) -> Facts:
    cells = recent_quality(warehouse)
    days = trend(cells).tail(TREND_DAYS).astype({"day": str}).set_index("day").round(4)
    return {
        "alerts": [alert._asdict() for alert in alerts_in(cells)],
        "days": json.loads(days.to_json(orient="index")),
    }


def _freshness(config: Config, live: Manifest | None) -> Facts:
    warehouse, today = Warehouse(config.warehouse), datetime.now(ZoneInfo(config.timezone)).date()
    night, log = Nights.load(warehouse).last, warehouse.table("impressions")
    counted = live and storage.read_json(warehouse.stamp(f"counted-{live.base_version}"))
    days = (
        partition_values(path)["day"]
        for path in (snapshot_of(log.path).files if log.exists() else [])
    )
    return {
        "last_night": str(night) if night else None,
        "nights_missing": max(0, (today - night).days - 1) if night else None,
        "clicks_until": local_time(counted["counted"]["cutoff"], config.timezone)
        if counted
        else None,
        "newest_impressions": max(days, default=None),
    }


def _coverage(warehouse: Warehouse, live: Manifest) -> Facts:
    batches = read_batches(warehouse.table("ads").path, ["ad_id"])
    listed = pa.chunked_array([batch["ad_id"] for batch in batches], pa.string()).to_pandas()
    columns = ["ad_id", "is_active", "is_warm"]
    ads = _frame(read_batches(warehouse.table("embeddings").path, columns))
    if "is_active" not in ads:  # Format 1.
        nodes = _frame(
            stored_batches(
                f"{warehouse.model(live.version)}/{NODES_FOLDER}", ["ad_id", "has_history"]
            )
        )
        ads["is_active"] = ads["ad_id"].isin(listed)
        ads["is_warm"] = ads["ad_id"].isin(nodes.query("has_history")["ad_id"])
    counts = {
        "catalogue_ads": len(listed),
        "without_embedding": (~listed.isin(ads["ad_id"])).sum(),
        "warm": (ads["is_active"] & ads["is_warm"]).sum(),
        "cold": (ads["is_active"] & ~ads["is_warm"]).sum(),
        "inactive": (~ads["is_active"]).sum(),
    }
    return {name: int(count) for name, count in counts.items()}


def _frame(batches: Iterable[pa.RecordBatch]) -> pd.DataFrame:
    return pa.Table.from_batches(batches).to_pandas()
