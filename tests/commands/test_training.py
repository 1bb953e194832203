import multiprocessing
import time

import numpy as np
import pytest

from gace_core import InputError, Ranker, storage
from gace_core.commands import training
from gace_core.commands.training import run
from gace_core.model.stored_ranker import load_network
from gace_core.spark.progress import Summary
from gace_core.storage.locks import sole_writer
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import full_config, matrix, state_of, table


def test_every_ad_has_one_finite_embedding_of_one_version(spark, config):
    embeddings = table(spark, config, "embeddings")
    assert sorted(embeddings["ad_id"]) == sorted(table(spark, config, "nodes")["ad_id"])
    assert np.isfinite(matrix(embeddings["embedding"])).all()
    assert embeddings["model_version"].nunique() == 1


def test_the_live_version_holds_a_trained_ctr_model(spark, config):
    warehouse = Warehouse(config.warehouse)
    live = state_of(config).live_version()
    network = load_network(warehouse.model(live.version))
    assert network.ads.project.weight.abs().max() > 0
    assert len(live.knowledge.text_model.revision) == 40
    assert live.table_versions["impressions"] == 0


def test_run_ends_with_an_export_that_the_ranker_loads(spark, config):
    ranker, stored = Ranker.load(f"{config.warehouse}/exports"), table(spark, config, "embeddings")
    assert ranker.version == state_of(config).live
    np.testing.assert_array_equal(ranker.embed(stored["ad_id"]), matrix(stored["embedding"]))
    assert 0 < ranker.score(user_id="user-00007", page_id="home", ads=["ad-00020"])[0] < 1


def test_a_second_run_writes_nothing_and_still_shows_the_result(spark, config):
    summary = run(spark, config)
    assert not summary.outputs
    assert "gace-paper" in str(summary)


def test_run_replaces_a_live_pair_and_its_export(spark, copy, monkeypatch):
    monkeypatch.setattr(training, "backtest_on", lambda *_: Summary())
    config = full_config(copy, ["ctr.epochs=1"])
    warehouse = Warehouse(config.warehouse)
    first = state_of(config).live_version().version
    assert "WARNING: version" in str(run(spark, config))
    second = state_of(config).live_version().version
    assert state_of(config).replaced[second] == first
    assert storage.read_json(warehouse.export("live.json"))["model_version"] == second


def hold_lock(folder, held):
    with sole_writer(folder):
        held.set()
        time.sleep(600)


def test_a_second_writer_is_refused_and_a_dead_one_blocks_nobody(spark, config):
    context = multiprocessing.get_context("fork")
    held = context.Event()
    holder = context.Process(target=hold_lock, args=(config.warehouse, held), daemon=True)
    holder.start()
    assert held.wait(60)
    with pytest.raises(InputError, match="another gace job"):
        run(spark, config)
    holder.kill()
    holder.join()
    assert not run(spark, config).outputs


def test_a_second_run_validates_its_version_and_replaces_the_live_one(spark, copy):
    config = full_config(copy, ["ctr.epochs=3"])
    former = state_of(config).live
    assert "report.html" in str(run(spark, config))
    assert state_of(config).replaced == {state_of(config).live: former}
