"""Real Horovod on Spark. These tests never skip: `infra/test` builds it."""

import os
import signal
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from gace_core import InputError
from gace_core.config import TrainingConfig
from gace_core.evaluate.arms import fitted_network
from gace_core.evaluate.methods import METHODS
from gace_core.model.embedders.encoders import GaceEncoder
from gace_core.model.embedders.objective import VgaeObjective
from gace_core.model.rankers.models import MODELS
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.loop import fit
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Shards, rows_in
from gace_core.spark.launch import check_launch, launch
from tests.support.helpers import all_rows

pytestmark = pytest.mark.spark


def resharded(shards, folder, shares):
    """The same rows in one file for each share."""
    rows = pq.read_table(shards.folder)
    folder.mkdir()
    ends = (np.cumsum([0, *shares]) * len(rows)).round().astype(int)
    for number in range(len(shares)):
        pq.write_table(rows[ends[number] : ends[number + 1]], folder / f"{number}.parquet")
    return Shards(str(folder), shards.columns, shards.reader)


def fit_all(process_group, prepared, config, cases):
    results, ids = {}, METHODS["id"]("id", prepared, "")
    for (kind, layout), shards in cases.items():
        for full_batch in (False, True):
            # Unequal on purpose: the workers must agree on one start.
            torch.manual_seed(process_group.rank)
            if kind == "vgae":
                encoder = GaceEncoder(prepared.graph.graph.knowledge, 8)
                model = VgaeObjective(encoder, prepared.graph.mapped(), seed=0)
            else:
                model = ClickNetwork(prepared.clicks.space, ids.module, config.ctr, seed=0)
                # Making it has set the seed.
                model.fields.shared.data += process_group.rank
            seen = count_rows(model)
            changes = {"epochs": 2, "batch_size": 16 if kind == "vgae" else 256}
            settings = config.ctr.model_copy(update=changes | {"full_batch": full_batch})
            history = fit(model, shards, None, settings, process_group, seed=0)
            weights = np.concatenate([w.detach().numpy().ravel() for w in model.parameters()])
            results[kind, layout, full_batch] = (weights, history, sum(seen))
    return results


def count_rows(model):
    seen, loss = [], model.loss

    def counting(batch, clock):
        seen.append(rows_in(batch))
        return loss(batch, clock)

    model.loss = counting
    return seen


@pytest.mark.parametrize("reader", ["arrow", "petastorm"])
def test_two_workers_on_unequal_shards(spark, config, prepared, tmp_path, reader):
    sources = {
        "vgae": replace(prepared.graph.anchors(held_out=False), reader=reader),
        "ctr": replace(prepared.clicks.part("training"), reader=reader),
    }
    cases = {
        (kind, layout): resharded(shards, tmp_path / f"{kind}-{layout}", shares)
        for kind, shards in sources.items()
        for layout, shares in {"unequal": [0.8, 0, 0.2], "one idle": [1]}.items()
    }
    job = partial(fit_all, prepared=prepared, config=config, cases=cases)
    first, second = launch(spark, TrainingConfig(workers=2, reader=reader), job)
    alone = job(ProcessGroup())

    for case, (weights, history, rows) in first.items():
        kind, _, full_batch = case
        assert (weights == second[case][0]).all(), case
        assert history.steps == second[case][1].steps
        assert rows > second[case][2]
        assert rows + second[case][2] == 2 * sources[kind].rows()
        if full_batch:
            assert history.steps == 2
            assert history.training_loss == pytest.approx(alone[case][1].training_loss, rel=1e-5)
            # A step moves a weight by 2e-3. Adam magnifies rounding where a gradient is near 0.
            assert np.quantile(abs(weights - alone[case][0]), 0.999) < 1e-5
            np.testing.assert_allclose(weights, alone[case][0], atol=5e-4)


def fit_every_model(process_group, methods):
    states = {}
    for method in methods:
        method.fit(process_group)
        for model in MODELS if method.name == "gace" else ["bst"]:
            settings = method.data.config.ctr.model_copy(update={"model": model, "epochs": 1})
            clicks = method.data.clicks
            untrained = ClickNetwork(clicks.space, method.module, settings, method.data.seed).eval()
            network, history = fitted_network(process_group, method, settings)
            state = torch.cat([value.ravel() for value in network.state_dict().values()])
            rows = all_rows(method.data, "training", network.reads_behaviour)
            before, after = (
                float(own.row_losses(rows).mean()) for own in (untrained, network.eval())
            )
            states[method.name, model] = (state.numpy(), history.validation_loss, before - after)
    return states


def test_every_model_trains_on_two_workers(spark, prepared, tmp_path):
    data = replace(
        prepared, counted=replace(prepared.counted, folder=str(tmp_path), reader="petastorm")
    )
    for part in ("training", "validation"):
        resharded(prepared.clicks.part(part), tmp_path / part, [0.6, 0.4])
    methods = [
        METHODS[name](name, data, str(tmp_path / name)) for name in ("gace", "meta-embedding")
    ]
    for method in methods:
        method.prepare(spark)
    first, second = launch(
        spark, TrainingConfig(workers=2), partial(fit_every_model, methods=methods)
    )
    assert len(first) == 9
    for arm, (weights, losses, learnt) in first.items():
        assert (weights == second[arm][0]).all(), arm
        assert losses == second[arm][1], arm
        assert learnt > 0.002, arm


def die(process_group):
    if process_group.rank == 1:
        os._exit(7)
    process_group.wait_for_all()


def test_a_dead_worker_fails_the_job(spark):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(RuntimeError, match="exited with non-zero status"):
        launch(spark, TrainingConfig(workers=2), die)
    assert spark.range(3).count() == 3
    assert signal.getsignal(signal.SIGTERM) == handler


def stall(process_group, awake):
    if process_group.rank == 1:
        time.sleep(600)
        awake.touch()
    process_group.wait_for_all()


def test_a_stalled_worker_fails_the_job_and_is_not_waited_for(spark, tmp_path):
    with pytest.raises(RuntimeError, match="exited with non-zero status"):
        launch(spark, TrainingConfig(workers=2, timeout=30), partial(stall, awake=tmp_path / "a"))
    assert not (tmp_path / "a").exists()


def test_more_workers_than_cores_are_refused(spark):
    with pytest.raises(InputError, match="only 2 task"):
        check_launch(spark, TrainingConfig(workers=3))
