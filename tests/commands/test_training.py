import multiprocessing
import time

import numpy as np
import pytest
from gace_core.pipeline import training as pipeline

from gace_core import InputError, storage
from gace_core.commands.training import run
from gace_core.model.stored_ranker import load_network
from gace_core.spark.progress import Summary
from gace_core.storage.locks import sole_writer
from gace_core.warehouse.live import live_version, replaced_versions
from gace_core.warehouse.tables import Warehouse
from tests.helpers import full_config, matrix, table


def test_every_ad_has_one_finite_embedding_of_one_version(spark, config):
    embeddings = table(spark, config, "embeddings")
    assert sorted(embeddings["ad_id"]) == sorted(table(spark, config, "nodes")["ad_id"])
    assert np.isfinite(matrix(embeddings["embedding"])).all()
    assert embeddings["model_version"].nunique() == 1


def test_the_live_version_holds_a_trained_ctr_model(spark, config):
    warehouse = Warehouse(config.warehouse)
    live = live_version(warehouse)
    network = load_network(warehouse.model(live.version))
    assert network.ads.project.weight.abs().max() > 0
    assert len(live.knowledge.text_model.revision) == 40
    assert live.table_versions["impressions"] == 0


def test_a_second_run_writes_nothing_and_still_shows_the_result(spark, config):
    summary = run(spark, config)
    assert not summary.outputs
    assert "gace-paper" in str(summary)


def test_run_replaces_a_live_pair_and_its_export(spark, copy, monkeypatch):
    monkeypatch.setattr(pipeline, "backtest_on", lambda *_: Summary())
    config = full_config(copy, ["ctr.epochs=1"])
    warehouse = Warehouse(config.warehouse)
    first = live_version(warehouse).version
    storage.write_json(warehouse.export("live.json"), {"model_version": first})
    assert "WARNING: version" in str(run(spark, config))
    second = live_version(warehouse).version
    assert replaced_versions(warehouse)[second] == first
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
