import json
import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

import gace_core
from gace_core import InputError
from gace_core.commands.nightly import backfill, nightly
from gace_core.commands.refresh import refresh
from gace_core.commands.status import status
from gace_core.update.tidying import tidy
from gace_core.warehouse.tables import table_names
from tests.support.helpers import full_config, matrix, state_of, table
from tests.support.nights import SETTINGS, day_like, states
from tests.support.recounts import is_first


def as_of(spark, config, asked):
    rows = spark.createDataFrame(asked, "ad_id string, at string")
    rows = rows.withColumn("time", F.to_timestamp(F.concat(F.lit("2025-03-"), "at")))
    found = gace_core.join_as_of(rows, config.warehouse).collect()
    assert len(found) == len(asked)
    return {(row.ad_id, row.at): row.embedding for row in found}


def test_statistics_are_those_of_the_window_with_late_rows_and_without_copies(spark, nights):
    log = nights.log.assign(time=pd.to_datetime(nights.log["time"])).reset_index(drop=True)
    window = log[(log["time"] >= "2025-03-12") & is_first(log)].groupby("ad_id")
    expected = window.agg(
        impressions=("click", "size"), clicks=("click", "sum"), users=("user_id", "nunique")
    )
    found = table(spark, nights.config, "ad_stats").set_index("ad_id").sort_index()
    pd.testing.assert_frame_equal(found[expected.columns], expected)
    assert len(table(spark, nights.config, "impressions")) == len(nights.log)


def test_an_ad_is_warm_only_with_enough_impressions_in_the_window(nights):
    cold = nights.trained.loc["unshown-copy", "embedding"]
    ads = nights.twelfth.loc[["fresh", "quiet"]]
    assert list(ads["is_warm"]) == [True, False]
    assert ads.loc["fresh", "embedding"][0] > cold[0] + 0.5
    np.testing.assert_allclose(ads.loc["quiet", "embedding"], cold, atol=1e-5)
    assert not nights.fourteenth.loc["fresh", "is_warm"]
    np.testing.assert_allclose(nights.fourteenth.loc["fresh", "embedding"], cold, atol=1e-5)


def test_a_removed_ad_stays_inactive_and_only_an_edit_moves_content(nights):
    before, after = nights.twelfth, nights.fourteenth
    assert list(after.index[~after["is_active"]]) == ["ad-00003", "ad-00006"]
    moved = abs(matrix(after["embedding"]) - matrix(before["embedding"]))[:, 1:].max(axis=1) > 1e-5
    assert list(after.index[moved]) == ["ad-00005"]
    assert set(after["model_version"]) == set(nights.trained["model_version"])


def test_a_rerun_changes_nothing(spark, nights):
    before = states(nights.config)
    assert not nightly(spark, nights.config, date(2025, 3, 14)).outputs
    assert not nightly(spark, nights.config, date(2025, 3, 12)).outputs
    assert states(nights.config) == before
    history = table(spark, nights.config, "embedding_history")
    assert not history.duplicated(["ad_id", "valid_from", "kind"]).any()


def test_a_row_gets_the_vector_that_was_known_before_its_day(spark, nights):
    times = [
        "11 00:00:00",
        "11 23:59:59",
        "12 00:00:00",
        "13 12:00:00",
        "14 23:59:59",
        "15 00:00:00",
    ]
    ads = ("fresh", "ad-00005", "unknown")
    found = as_of(spark, nights.config, [(ad, at) for ad in ads for at in times])
    early, own_day, next_day, served, _, cooled = (found["fresh", at] for at in times)
    cold = nights.trained.loc["unshown-copy", "embedding"]
    assert early == own_day
    with pytest.raises(InputError, match="gace backfill --from 2025-03-10"):
        as_of(spark, nights.config, [("fresh", "10 12:00:00")])
    assert found["unknown", times[3]] is None
    np.testing.assert_allclose([own_day, cooled], [cold, cold], atol=1e-5)
    assert next_day[0] > cold[0] + 0.5
    assert served == list(nights.twelfth.loc["fresh", "embedding"])
    assert found["ad-00005", times[4]] == list(nights.twelfth.loc["ad-00005", "embedding"])
    assert found["ad-00005", times[5]] == list(nights.fourteenth.loc["ad-00005", "embedding"])


def test_a_join_needs_real_timestamps(spark, nights):
    with pytest.raises(InputError, match="must be a timestamp"):
        gace_core.join_as_of(
            spark.sql("SELECT 'a' ad_id, '2025-03-12' AS time"), nights.config.warehouse
        )


def test_a_backfill_uses_no_click_of_a_rows_own_day_and_compacting_loses_nothing(
    spark, nights, later
):
    config = full_config(later, SETTINGS)
    burst = day_like(nights.log, 9, 9)[:40].assign(ad_id="quiet", click=1)
    others = day_like(nights.log, 9, 9)[40:200].assign(
        ad_id=[f"ad-000{10 + n % 16}" for n in range(160)], click=1
    )
    others.loc[others.index[-1], ["ad_id", "time"]] = ["unshown-copy", "2025-03-10T05:00:00Z"]
    pd.concat([burst, others]).to_csv(later / "impressions-burst.csv", index=False)
    refresh(spark, config, accept=True)
    nightly_rows = len(table(spark, config, "embedding_history"))
    backfill(spark, config, date(2025, 3, 9))
    own_day, next_day = ("quiet", "09 23:00:00"), ("quiet", "10 00:00:00")
    found = as_of(
        spark,
        config,
        [(ad, at) for ad in ("quiet", "unshown-copy") for _, at in (own_day, next_day)],
    )
    assert abs(found[own_day][0]) < 0.5 < 1 < found[next_day][0] - found[own_day][0]
    # Its neighbours' burst comes on the same day.
    assert found["unshown-copy", "10 00:00:00"][0] > found["unshown-copy", "09 23:00:00"][0] + 0.01
    history = table(spark, config, "embedding_history")
    assert (history["valid_from"] > "2025-03-10").sum() == nightly_rows

    tables = later / "warehouse/tables"
    for name in set(table_names()) - {"embeddings", "embedding_history"}:
        shutil.rmtree(tables / name, ignore_errors=True)
    config = full_config(later, ["nightly.retention_days=0"])
    state = state_of(config).model_copy(update={"tidied": date(2025, 3, 1)})
    tidy(spark, config, state, date(2025, 3, 14))
    assert (
        len(list(tables.glob("embedding_history/*/kind=*/*.parquet"))) == history["kind"].nunique()
    )
    assert len(table(spark, config, "embedding_history")) == len(history)


def test_status(spark, nights):
    facts, ads = json.loads(status(nights.config, as_json=True)), nights.fourteenth
    assert facts["versions"]["live"]["name"] == ads["model_version"].iloc[0]
    assert facts["versions"]["candidate"] is None
    assert facts["freshness"]["last_night"] == "2025-03-14"
    assert facts["coverage"] == {
        "catalogue_ads": len(ads) - 2,
        "without_embedding": 0,
        "warm": (ads["is_active"] & ads["is_warm"]).sum(),
        "cold": (ads["is_active"] & ~ads["is_warm"]).sum(),
        "inactive": 2,
    }
