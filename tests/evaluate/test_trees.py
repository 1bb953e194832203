from pathlib import Path

import numpy as np
import pytest

from gace_core.evaluate.trees import Examples, Trees
from tests.support.helpers import command


def examples(labels):
    features = np.column_stack([np.arange(len(labels)) % 2]).astype(np.float32)
    return Examples(features, labels, np.ones(len(labels)), np.zeros(len(labels)))


def test_trees_are_fitted_in_a_process_without_torch_that_ends_with_them():
    trees = Trees()
    rows = examples(np.tile([0.1, 0.8], 2000))
    trees.fit(rows, rows, categories=0, seed=0)
    rates = 1 / (1 + np.exp(-trees.logits(rows.features[:2])))
    np.testing.assert_allclose(rates, [0.1, 0.8], atol=0.01)
    process = trees.process
    libraries = Path(f"/proc/{process.pid}/maps").read_text()
    assert "lib_lightgbm" in libraries
    assert "libtorch" not in libraries
    del trees
    assert process.returncode is not None


def test_a_fit_that_fails_is_an_error():
    rows = examples(np.full(10, 7.0))
    with pytest.raises(RuntimeError, match="LightGBM ended with status 1"):
        Trees().fit(rows, rows, categories=0, seed=0)


def test_the_backtests_own_process_never_loads_lightgbm():
    program = "import sys, gace_core.evaluate.stage; print('lightgbm' in sys.modules)"
    assert command("python", "-c", program).stdout == "False\n"
