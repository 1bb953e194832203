import json
import shutil

import numpy as np
import pandas as pd
import pytest

from gace_core import InputError, join_as_of
from gace_core.commands.export import export
from gace_core.commands.releases import promote, rollback
from gace_core.commands.training import run, train_ctr, train_vgae
from gace_core.ingest.stage import ingest
from tests.support.agreement import differences
from tests.support.helpers import embeddings, full_config, matrix, state_of, table
from tests.support.nights import SETTINGS


def test_a_candidate_is_exported_validated_promoted_and_rolled_back(spark, nights, later):
    changes = ["vgae.method=priors", "graph.search=approximate", "ctr.model=din"]
    changes.append("promotion={max_auc_loss: 0.05, max_log_loss_rise: 0.05}")
    config = full_config(later, [*SETTINGS, *changes])
    exports = later / "warehouse/exports"

    def served():
        pointer = json.loads((exports / "live.json").read_text())
        stored = (table(spark, config, name) for name in ("embeddings", "recommendations"))
        return {pointer["model_version"], *pd.concat(stored)["model_version"]}

    first = state_of(config).live
    assert "no other candidate" in str(promote(spark, config))
    with pytest.raises(InputError, match="replaced no other"):
        rollback(spark, config)
    assert "is not live" in str(train_vgae(spark, config))
    assert "`gace promote` replaces it" in str(train_ctr(spark, config))
    second = state_of(config).chosen_version("candidate").version
    export(spark, config, "candidate")
    (vectors,) = (exports / second).glob("embeddings-*")
    assert matrix(pd.read_parquet(vectors)["embedding"]).shape == (len(nights.fourteenth), 14)

    (held_out,) = (later / "warehouse/models" / second / "held-out").iterdir()
    scores = pd.read_parquet(held_out)
    scores.assign(score=scores["score"] / 10).to_parquet(held_out)
    with pytest.raises(InputError, match="fails validation") as refusal:
        promote(spark, config)
    assert refusal.value.exit_status == 3
    with pytest.raises(InputError, match="fails validation"):
        run(spark, config)
    assert served() == {first}

    scores.to_parquet(held_out)
    assert "passes validation: on 1,1" in str(promote(spark, config, dry_run=True))
    assert served() == {first}
    assert not state_of(config).replaced
    assert "passes validation: on 1,1" in str(promote(spark, config))
    assert served() == {second}
    with pytest.raises(InputError, match="gace backfill --from 2025-03-12"):
        join_as_of(
            spark.sql("SELECT 'fresh' ad_id, timestamp'2025-03-12' AS time"), config.warehouse
        )
    assert matrix(embeddings(spark, config)["embedding"]).shape[1] == 14

    elsewhere = shutil.copytree(later, later.with_name("elsewhere"))
    assert max(differences(spark, full_config(elsewhere, [*SETTINGS, *changes]), elsewhere)) < 1e-4

    # `fresh` came after the first version's training, and leaves before that version returns.
    pd.read_csv(later / "ads.csv").query("ad_id != 'fresh'").to_csv(later / "ads.csv", index=False)
    ingest(spark, config, [config.ads])
    rollback(spark, full_config(later, [*SETTINGS, "scoring.top=0"]))
    assert not embeddings(spark, config).loc["fresh", "is_active"]
    restored, expected = embeddings(spark, config), nights.fourteenth
    np.testing.assert_allclose(
        matrix(restored["embedding"]), matrix(expected["embedding"]), atol=1e-5
    )
    assert served() == {first}
