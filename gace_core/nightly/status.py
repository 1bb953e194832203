"""`status`: what is live, how fresh it is and what it covers. It takes no lock."""

import json
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import yaml
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.embedding.publishing import candidate_for, live_rows, live_version, replaced_versions
from gace_core.embedding.versions import Manifest, finished_versions
from gace_core.nightly.ledger import Nights
from gace_core.timeline import local_time
from gace_core.warehouse import Warehouse

Facts = dict[str, Any]


def status(spark: SparkSession, config: Config, as_json: bool = False) -> str:
    warehouse = Warehouse(config.warehouse)
    live, rejects = live_version(spark, warehouse), warehouse.table("rejects")
    candidate = candidate_for(warehouse, live) if live else None
    counted = rejects.read(spark).groupBy("input").count().collect() if rejects.exists() else []
    facts = {
        "format_version": warehouse.format_version(),
        "versions": {
            "live": _version(live, config) if live else None,
            "candidate": _version(candidate, config) if candidate else None,
            "rollback_to": replaced_versions(warehouse).get(live.version) if live else None,
            "stored": len(finished_versions(warehouse)),
        },
        "freshness": _freshness(spark, config),
        "coverage": _coverage(spark, warehouse, live) if live else None,
        "rejects": dict(map(tuple, sorted(counted))),
        "bytes": {
            "impressions": storage.total_size(warehouse.table("impressions").path),
            "embedding_history": storage.total_size(warehouse.table("embedding_history").path),
            "versions": storage.total_size(warehouse.models),
            "warehouse": storage.total_size(warehouse.root),
        },
    }
    return (
        json.dumps(facts, indent=1) if as_json else yaml.safe_dump(facts, sort_keys=False).rstrip()
    )


def _version(manifest: Manifest, config: Config) -> Facts:
    text, until = manifest.knowledge.text_model, manifest.trained_until
    return {
        "name": manifest.version,
        "encoder": manifest.method,
        "ctr_model": manifest.ctr["settings"]["model"] if manifest.ctr else None,
        "text_model": text.model_dump() if text else None,
        "trained_until": local_time(until, config.timezone) if until else None,
    }


def _freshness(spark: SparkSession, config: Config) -> Facts:
    warehouse, today = Warehouse(config.warehouse), datetime.now(ZoneInfo(config.timezone)).date()
    night, log = Nights.load(warehouse).last, warehouse.table("impressions")
    newest = log.read(spark).agg(F.max("day")).collect()[0][0] if log.exists() else None
    return {
        "last_night": str(night) if night else None,
        "nights_missing": max(0, (today - night).days - 1) if night else None,
        "newest_impressions": str(newest) if newest else None,
    }


def _coverage(spark: SparkSession, warehouse: Warehouse, live: Manifest) -> Facts:
    listed = warehouse.table("ads").read(spark).selectExpr("ad_id", "true AS listed")
    ads = live_rows(spark, warehouse, live).join(listed, "ad_id", "full")
    groups = {
        "catalogue_ads": "listed",
        "without_embedding": "embedding IS NULL",
        "warm": "is_active AND is_warm",
        "cold": "is_active AND NOT is_warm",
        "inactive": "NOT is_active",
    }
    counts = (F.count_if(F.expr(rule)).alias(name) for name, rule in groups.items())
    return ads.agg(*counts).collect()[0].asDict()
