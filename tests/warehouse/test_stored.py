"""Model versions and warehouses as earlier releases wrote them. stored/ is never rewritten."""

import json
import shutil
import unicodedata
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gace_core import InputError, embed, load_config
from gace_core.commands.nightly import nightly
from gace_core.commands.releases import promote, rollback
from gace_core.commands.score import score
from gace_core.commands.status import status
from gace_core.commands.training import train_ctr
from gace_core.model.inference import VersionEmbedder
from gace_core.model.manifest import Manifest
from gace_core.model.stored_ranker import load_network
from tests.support.helpers import ROOT, age, embeddings, matrix, table

RELEASED_FORMATS = [1, 2]


@pytest.mark.parametrize("version", RELEASED_FORMATS)
def test_a_stored_version_gives_the_same_embeddings_and_scores(version):
    folder = ROOT / "tests" / "stored" / f"format-{version}"
    expected = json.loads((folder / "expected.json").read_text())
    embeddings = VersionEmbedder(str(folder)).embed(pd.DataFrame(expected["ads"]))
    np.testing.assert_allclose(embeddings, expected["embeddings"], atol=1e-5)

    space = Manifest.load(str(folder)).ctr.features
    rows = space.encode(pa.RecordBatch.from_pydict(expected["fields"]))
    rows |= {name: np.array(column) for name, column in expected["rows"].items()}
    np.testing.assert_allclose(load_network(str(folder)).score(rows), expected["scores"], atol=1e-5)


@pytest.mark.parametrize("version", RELEASED_FORMATS)
def test_a_stored_warehouse_opens_whole_and_takes_its_next_night(spark, tmp_path, version):
    shutil.unpack_archive(
        ROOT / f"tests/stored/warehouse-{version}.tar.xz", tmp_path, filter="data"
    )
    config = load_config(tmp_path / "gace.yaml")
    expected = json.loads((tmp_path / "expected.json").read_text())
    for folder in (tmp_path / "warehouse/tables").iterdir():
        age(folder, 40)
    assert {name: len(table(spark, config, name)) for name in expected["rows"]} == expected["rows"]
    facts = json.loads(status(config, as_json=True))
    assert (facts["format_version"], facts["coverage"]["cold"]) == (version, 2)

    shutil.move(tmp_path / "10.csv", tmp_path / "log")
    nightly(spark, config, date(2025, 3, 10))
    assert len(table(spark, config, "impressions")) == sum(
        len(pd.read_csv(file)) for file in (tmp_path / "log").iterdir()
    )
    unshown = embeddings(spark, config).query("not is_warm")["embedding"]
    np.testing.assert_allclose(
        matrix(unshown), [expected["embeddings"][ad] for ad in unshown.index], atol=1e-5
    )
    assert set(table(spark, config, "recommendations")["ad_id"]) == set(unshown.index)

    (tmp_path / "warehouse/state/format.json").write_text('{"format_version": 99}')
    for command in (status, partial(nightly, spark)):
        with pytest.raises(InputError, match=r"format version 99.*upgrade gace"):
            command(config)


def test_a_warehouse_with_text_and_users_takes_a_night_a_retraining_and_a_rollback(spark, tmp_path):
    """Of release 0.4.0. A page, a brand, a city and a user have decomposed accents in it.

    The page météo is stored in both forms.
    """
    archive = ROOT / "tests/stored/warehouse-2-text-and-users.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    config = load_config(tmp_path / "gace.yaml")
    expected = json.loads((tmp_path / "expected.json").read_text())
    new_ads, first = pd.DataFrame(expected["new_ads"]), embeddings(spark, config)

    def assert_new_ads_are_embedded_as_then():
        found = embed(spark.createDataFrame(new_ads).coalesce(1), config.warehouse).toPandas()
        np.testing.assert_allclose(
            matrix(found["embedding"]), expected["new_embeddings"], atol=1e-4
        )

    assert_new_ads_are_embedded_as_then()
    for name in ("ads.csv", "users.csv", "pairs.csv", "10.csv"):
        (tmp_path / name).write_text(unicodedata.normalize("NFC", (tmp_path / name).read_text()))
    score(spark, config, str(tmp_path / "pairs.csv"))
    scores = table(spark, config, "scores").sort_values("source_row")["score"]
    np.testing.assert_allclose(scores, expected["scores"], atol=1e-5)
    new_ads["brand"] = new_ads["brand"].str.normalize("NFC")
    assert_new_ads_are_embedded_as_then()

    shutil.move(tmp_path / "10.csv", tmp_path / "log")
    assert "0 new and 0 edited ads" in str(nightly(spark, config, date(2025, 3, 10)))
    log, served = table(spark, config, "impressions"), embeddings(spark, config)
    assert len(log) == sum(len(pd.read_csv(file)) for file in (tmp_path / "log").iterdir())
    assert (log["page_id"].nunique(), log["user_id"].nunique()) == (3, 30)
    cold = served.query("not is_warm")["embedding"]
    then = [expected["embeddings"][ad] for ad in cold.index]
    np.testing.assert_allclose(matrix(cold), then, atol=1e-4)

    train_ctr(spark, config)
    promote(spark, config, force=True)
    assert set(embeddings(spark, config)["model_version"]) != set(first["model_version"])
    rollback(spark, config)
    restored = embeddings(spark, config)
    assert set(restored["model_version"]) == set(first["model_version"])
    np.testing.assert_allclose(
        matrix(restored["embedding"]), matrix(served["embedding"]), atol=1e-5
    )
