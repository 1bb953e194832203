import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from gace_core import InputError
from gace_core.evaluate.grid import Grid
from gace_core.evaluate.split import cuts_of, splits
from gace_core.evaluate.stage import evaluate
from gace_core.ingest.stage import ingest
from gace_core.model.features.interaction import Count
from gace_core.spark.parquet import read_parquet
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import configure, full_config

KEY = ["model", "embedding", "seed", "time", "user_id", "ad_id", "page_id"]


def predictions(spark, config):
    rows = Warehouse(config.warehouse).predictions.read(spark).toPandas()
    return rows.sort_values(KEY, ignore_index=True)


def test_the_parts_follow_the_protocol(spark, finished):
    config = full_config(finished, ["evaluation.hold_out_ads=0.3", "evaluation.seeds=2"])
    impressions = Scope.production(config).impressions(spark)
    hidden = []
    for split in splits(impressions, config, Scope.production(config)):
        training, validation, test = (
            impressions.where(part).toPandas()
            for part in (split.training, split.validation, split.test)
        )
        assert training["time"].max() < validation["time"].min()
        assert validation["time"].max() < test["time"].min()
        early = impressions.where(split.scope.before_cutoff()).toPandas()
        assert len(early) == pytest.approx(0.6 * impressions.count(), abs=2)
        removed = set(early["ad_id"]) - set(training["ad_id"])
        tuning, held_out = removed & set(validation["ad_id"]), removed & set(test["ad_id"])
        assert len(held_out) > len(tuning) > 0
        assert not tuning & held_out
        hidden.append(removed)
    assert hidden[0] != hidden[1]


@pytest.mark.parametrize("setting", ["nightly.warm_after=50", "nightly.window_days=2"])
def test_what_decides_an_ads_warmth_is_evaluated_anew(spark, finished, setting):
    before, after = (
        Grid.plan(spark, config, Scope.production(config)).arm_folders
        for config in (full_config(finished), full_config(finished, [setting]))
    )
    assert not set(before) & set(after)


def test_the_backtest_keeps_to_the_limit_on_rows(spark, copy):
    config = full_config(copy, ["training.max_rows=4000", "evaluation.embeddings=[id]"])
    assert "leaves out the oldest" in str(evaluate(spark, config))
    nodes = Warehouse(config.warehouse).backtest("seed-0").table("nodes").read(spark).toPandas()
    trained_on = np.stack(nodes["counts"])[:, Count.IMPRESSIONS :: len(Count)].sum()
    assert 1000 < trained_on < 0.6 * 4000


def test_an_empty_part_is_explained(spark, finished):
    with pytest.raises(InputError, match="test part holds no impressions: the log runs from 2025"):
        evaluate(spark, full_config(finished, ["evaluation.test_from=2030-01-01"]))


def test_an_unknown_embedding_is_refused(spark, finished):
    with pytest.raises(InputError, match="the nearest is 'gace'"):
        evaluate(spark, full_config(finished, ["evaluation.embeddings=[gaec]"]))


def test_the_metrics_are_those_of_the_predictions(spark, config, finished):
    rows = predictions(spark, config)
    assert rows.groupby("embedding").size().nunique() == 1
    seen = Warehouse(config.warehouse).backtest("seed-0").table("nodes").read(spark)
    old_ads = set(seen.where("has_history").toPandas()["ad_id"])
    assert (rows["is_new"] == ~rows["ad_id"].isin(old_ads)).all()
    metrics = json.loads((finished / "warehouse/evaluation/metrics.json").read_text())
    assert {entry["ads"] for entry in metrics} == {"new", "old", "all"}
    overall = [entry for entry in metrics if entry["page"] is None and entry["ads"] == "new"]
    assert {entry["embedding"] for entry in overall} == {"id", "gace-paper", "gace", "counters"}
    for entry in overall:
        part = rows[(rows["embedding"] == entry["embedding"]) & rows["is_new"]]
        assert entry["auc"] == pytest.approx(roc_auc_score(part["click"], part["score"]))


def test_flipping_every_test_label_changes_no_score_before_the_next_refresh(spark, config, copy):
    before = predictions(spark, config)
    log = pd.read_csv(copy / "impressions.csv")
    in_test = pd.to_datetime(log["time"]).dt.tz_localize(None) >= before["time"].min()
    log.loc[in_test, "click"] = 1 - log["click"]
    log.sample(frac=1, random_state=0).to_csv(copy / "impressions.csv", index=False)
    # The flipped rows would otherwise be an outage.
    flipped = full_config(copy, ["nightly.max_change=1000"])
    live = [Warehouse(flipped.warehouse).table(name) for name in ("nodes", "edges", "embeddings")]
    states = [table.state() for table in live]

    ingest(spark, flipped, accept=True)
    evaluate(spark, flipped)
    after = predictions(spark, flipped)
    assert (after["click"] == 1 - before["click"]).all()
    is_first_day = before["time"].dt.date == before["time"].min().date()
    assert (after["score"] != before["score"])[~is_first_day].mean() > 0.8
    assert (after["score"] == before["score"])[is_first_day].all()
    assert [table.state() for table in live] == states


def test_adding_histories_leaves_every_row_its_number(spark, config, prepared):
    scored = Grid.plan(spark, config, Scope.production(config)).predictions(spark)
    stored = Warehouse(config.warehouse).predictions
    assert "history" in read_parquet(spark, prepared.clicks.path("test")).columns
    assert stored.conform(scored).exceptAll(stored.read(spark)).isEmpty()


def test_an_unset_cut_moves_to_where_the_test_has_new_ads(spark, tmp_path):
    """Ten ads arrive on each of two mornings, so the usual cut comes after the last of them."""
    log = spark.range(2000).selectExpr(
        "string(id % 10 + 10 * (id div 1000)) AS ad_id",
        "timestamp_seconds(1700000000 + id * 86) AS time",
        "1 AS impressions",
    )
    second_morning = (1_700_000_000 + 86_000) * 10**6
    assert cuts_of(log, configure(tmp_path))[0] == second_morning
    assert cuts_of(log, configure(tmp_path, ["evaluation.validation_from=0.6"]))[0] > second_morning
