"""Model versions as earlier releases wrote them. The files under stored/ are never rewritten."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gace_core.ctr.features import FeatureSpace
from gace_core.ctr.stored import load_network
from gace_core.embedding.embedder import Embedder
from gace_core.embedding.versions import FORMAT_VERSION, Manifest
from tests.helpers import ROOT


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
