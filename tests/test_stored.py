"""Model versions and warehouses as earlier releases wrote them. stored/ is never rewritten."""

import json
import shutil
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gace_core import InputError, load_config
from gace_core.ctr.features import FeatureSpace
from gace_core.ctr.stored import load_network
from gace_core.embedding.embedder import Embedder
from gace_core.embedding.versions import Manifest
from gace_core.nightly.stage import nightly
from gace_core.nightly.status import status
from gace_core.warehouse import FORMAT_VERSION
from tests.helpers import ROOT, embeddings, matrix, table


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_version_gives_the_same_embeddings_and_scores(version):
    folder = ROOT / "tests" / "stored" / f"format-{version}"
    expected = json.loads((folder / "expected.json").read_text())
    embeddings = Embedder(str(folder)).embed(pd.DataFrame(expected["ads"]))
    np.testing.assert_allclose(embeddings, expected["embeddings"], atol=1e-5)

    space = FeatureSpace(**Manifest.load(str(folder)).ctr["features"])
    rows = space.encode(pa.RecordBatch.from_pydict(expected["fields"]))
    rows |= {name: np.array(column) for name, column in expected["rows"].items()}
    np.testing.assert_allclose(load_network(str(folder)).score(rows), expected["scores"], atol=1e-5)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_warehouse_opens_whole_and_takes_its_next_night(spark, tmp_path, version):
    shutil.unpack_archive(
        ROOT / f"tests/stored/warehouse-{version}.tar.xz", tmp_path, filter="data"
    )
    config = load_config(tmp_path / "gace.yaml")
    expected = json.loads((tmp_path / "expected.json").read_text())
    assert {name: len(table(spark, config, name)) for name in expected["rows"]} == expected["rows"]
    facts = json.loads(status(spark, config, as_json=True))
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
    for command in (status, nightly):
        with pytest.raises(InputError, match=r"format version 99.*upgrade gace"):
            command(spark, config)
