import json

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

import gace_core
from gace_core.commands.refresh import embed_new_ads
from gace_core.model.manifest import Manifest
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import configure, embeddings, full_config, matrix


@pytest.fixture(scope="module")
def ads(spark, finished):
    """The catalogue as a user would load it, without gace."""
    read = spark.read.options(header=True, inferSchema=True)
    booked = read.csv(f"file://{finished}/placements.csv").groupBy("ad_id")
    booked = booked.agg(F.collect_list("page_id").alias("booked_on"))
    return read.csv(f"file://{finished}/ads.csv").join(booked, "ad_id", "left")


def assert_udf_equals_batch(spark, config, ads, columns):
    embed = gace_core.embedding_udf(spark, config.warehouse)
    result = ads.select("ad_id", embed(F.struct(*columns)).alias("embedding")).toPandas()
    expected = matrix(embeddings(spark, config).loc[result["ad_id"], "embedding"])
    np.testing.assert_allclose(matrix(result["embedding"]), expected, atol=1e-4)


def test_the_udf_equals_the_batch_job_for_old_and_new_ads_together(spark, config, ads):
    assert_udf_equals_batch(spark, config, ads, ads.columns)


@pytest.mark.parametrize("ad", ["unshown-text", "unshown-copy", "unshown-no-text"])
def test_the_udf_equals_the_batch_job_for_a_new_ad_alone(spark, config, ads, ad):
    alone = ads.where(F.col("ad_id") == ad).coalesce(1)
    assert_udf_equals_batch(spark, config, alone, ["title", "category", "price", "booked_on"])


def test_a_night_embeds_new_and_edited_ads_and_moves_no_other(spark, copy):
    config = full_config(copy)
    before = embeddings(spark, config)
    ads = pd.read_csv(copy / "ads.csv").set_index("ad_id").drop("ad-00006")
    ads.loc["twin"] = ads.loc["unshown-copy"]
    ads.loc["ad-00005", "title"] = "Something else entirely"
    ads.to_csv(copy / "ads.csv")
    with (copy / "placements.csv").open("a") as placements:
        placements.write("unshown-no-text,home\n")

    assert "1 new and 2 edited ads" in str(embed_new_ads(spark, config))
    after = embeddings(spark, config)
    assert set(after["model_version"]) == set(before["model_version"])
    assert list(after.index) == sorted([*before.index, "twin"])
    twin, original = after.loc["twin", "embedding"], before.loc["unshown-copy", "embedding"]
    np.testing.assert_allclose(twin, original, atol=1e-4)
    moved = (matrix(after.loc[before.index, "embedding"]) != matrix(before["embedding"])).any(
        axis=1
    )
    assert set(before.index[moved]) == {"ad-00005", "unshown-no-text"}

    stored = Warehouse(config.warehouse).table("embeddings")
    version = stored.version()
    assert "No ad is new or edited" in str(embed_new_ads(spark, config))
    assert stored.version() == version


def test_a_night_needs_an_encoder_and_its_columns(spark, finished, tmp_path):
    with pytest.raises(gace_core.InputError, match="no live encoder"):
        embed_new_ads(spark, configure(tmp_path))
    with pytest.raises(gace_core.InputError, match=r"ads\.text: the encoder reads \['title'\]"):
        embed_new_ads(spark, full_config(finished, ["ads.text=[]"]))


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(gace_core.InputError, match="upgrade gace"):
        Manifest.load(str(tmp_path))


def test_whole_numbers_beside_a_null_keep_their_digits(spark, config):
    large, embed = 2**53 + 1, gace_core.embedding_udf(spark, config.warehouse)
    ads = spark.createDataFrame(
        [("Boots", large, 1.0), ("Cap", None, 1.0)], "title string, category long, price double"
    ).coalesce(1)
    as_number, as_text = (
        rows.select(embed(F.struct("*"))).first()[0]
        for rows in (ads, ads.withColumn("category", F.col("category").cast("string")))
    )
    np.testing.assert_allclose(as_number, as_text, atol=1e-6)
    spark.udf.register("embed_ad", embed)
    in_sql = ads.selectExpr("embed_ad(struct(title, string(category) AS category, price))")
    np.testing.assert_allclose(in_sql.first()[0], as_text, atol=1e-6)
