import numpy as np
import pandas as pd
import pytest
import torch

from gace_core.config import CtrConfig, FitConfig
from gace_core.model.rankers.fit import batching
from gace_core.model.training.checkpoint import Checkpoint
from gace_core.model.training.loop import Objective, fit
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Shards

CONFIG = FitConfig(epochs=50, batch_size=10, learning_rate=0.1, patience=2)


class Constant(Objective):
    def __init__(self):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(()))

    def loss(self, batch, clock):
        return (self.value - torch.tensor(batch["y"])).square().sum(), len(batch["y"])


def shards(path, value):
    pd.DataFrame({"y": [value] * 10}).to_parquet(path)
    return Shards(str(path), ["y"])


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    model = Constant()
    # Adam walks towards 100 in steps of 0.1, and passes the validation rows' 0.3 at the third.
    history = fit(
        model, shards(tmp_path / "a", 100.0), shards(tmp_path / "b", 0.3), CONFIG, ProcessGroup(), 0
    )
    assert (history.best_epoch, len(history.validation_loss)) == (3, 5)
    assert model.value.item() == pytest.approx(0.3, abs=1e-3)


def test_max_steps_ends_an_epoch_early(tmp_path):
    config = CONFIG.model_copy(update={"batch_size": 2, "max_steps": 7})
    history = fit(Constant(), shards(tmp_path / "a", 1.0), None, config, ProcessGroup(), 0)
    assert (history.steps, history.best_epoch) == (7, 2)


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    with pytest.raises(FloatingPointError, match="epoch 1"):
        fit(Constant(), shards(tmp_path / "a", float("inf")), None, CONFIG, ProcessGroup(), 0)


class Interrupted(Objective):
    """Dense and sparse weights, and a failure at one step."""

    def __init__(self, fails_at=None):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(()))
        self.ids = torch.nn.Embedding(7, 1, sparse=True, _weight=torch.zeros(7, 1))
        self.fails_at, self.steps = fails_at, []

    def loss(self, batch, clock):
        if self.training:
            self.steps.append(clock.step)
            if clock.step == self.fails_at:
                raise KeyboardInterrupt
        guess = self.bias + self.ids(torch.tensor(batch["id"]))[:, 0]
        return (guess - torch.tensor(batch["y"])).square().sum(), len(guess)


@pytest.mark.parametrize(("step", "full_batch"), [(3, False), (5, False), (12, False), (2, True)])
def test_a_resumed_fit_ends_as_an_uninterrupted_one(tmp_path, step, full_batch):
    rows = {"id": np.arange(50) % 7, "y": np.random.default_rng(0).normal(1, 1, 50)}
    pd.DataFrame(rows).to_parquet(tmp_path / "rows")
    data = Shards(str(tmp_path / "rows"), list(rows))
    averaging = CtrConfig(epochs=4, batch_size=10, learning_rate=0.1, full_batch=full_batch)
    arguments = (data, data, averaging, ProcessGroup(), 0)
    whole, resumed, checkpoint = Interrupted(), Interrupted(), Checkpoint(str(tmp_path), 0)
    expected = fit(whole, *arguments)
    with pytest.raises(KeyboardInterrupt):
        fit(Interrupted(fails_at=step), *arguments, checkpoint)
    history = fit(resumed, *arguments, checkpoint)
    assert resumed.steps[0] == step
    assert history.model_dump(exclude={"seconds"}) == expected.model_dump(exclude={"seconds"})
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("given", "rows", "workers", "size", "factor"),
    [
        (None, 5000, 2, 100, 1),
        (None, 200_000, 1, 1024, 1),
        (None, 200_000, 8, 2048, 2**0.5),
        (None, 30_000_000, 4, 16_384, 4),
        (8192, 30_000_000, 4, 8192, 1),
    ],
)
def test_only_the_default_batch_grows_with_log_and_workers(given, rows, workers, size, factor):
    assert batching(given, rows, workers) == (size, pytest.approx(factor))
