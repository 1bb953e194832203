"""Fits and scores the arms of one split. Each leaves a marker, so a rerun skips it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gace_core import storage
from gace_core.config import CtrConfig, RefreshConfig
from gace_core.evaluate.counters import Counters
from gace_core.evaluate.methods.base import Method
from gace_core.evaluate.results import TREES
from gace_core.logs import log
from gace_core.model.features.space import FeatureSpace
from gace_core.model.predictor import SCORING_BATCH
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Batch
from gace_core.training.ctr.fitting import fit_ctr_model

MARKER = "history.json"


@dataclass(frozen=True)
class Arm:
    embedding: str
    settings: CtrConfig
    refresh: RefreshConfig
    folder: str

    @property
    def is_done(self) -> bool:
        return is_done(self.folder)


@dataclass(frozen=True)
class Fit:
    """A job for the workers: a method's vectors, or with `arm` a CTR model on them."""

    method: Method
    arm: Arm | None = None

    @property
    def folder(self) -> str:
        return (self.arm or self.method).folder

    def __call__(self, process_group: ProcessGroup) -> None:
        history = (
            _fit_arm(process_group, self.method, self.arm)
            if self.arm
            else self.method.fit(process_group)
        )
        process_group.wait_for_all()
        if process_group.rank == 0:
            storage.write_json(f"{self.folder}/{MARKER}", (history or History()).model_dump())

    def announce(self) -> None:
        what = f"{self.arm.settings.model} with" if self.arm else "vectors of"
        if (history := history_in(self.folder)).steps:
            log.info("  seed %d, %s %s: %s", self.method.data.seed, what, self.method.name, history)


def is_done(folder: str) -> bool:
    return storage.exists(f"{folder}/{MARKER}")


def history_in(folder: str) -> History:
    return History(**storage.read_json(f"{folder}/{MARKER}"))


def fitted_network(
    process_group: ProcessGroup, method: Method, settings: CtrConfig
) -> tuple[ClickNetwork, History]:
    data = method.data

    def untrained(space: FeatureSpace, settings: CtrConfig) -> ClickNetwork:
        return ClickNetwork(space, method.module, settings, data.seed)

    network, history, _ = fit_ctr_model(process_group, untrained, data.clicks, settings)
    assert network
    method.after_fit(process_group, network)
    return network, history


def _fit_arm(process_group: ProcessGroup, method: Method, arm: Arm) -> History:
    clicks, behaviour = method.data.clicks, False
    score: Callable[[Batch], np.ndarray]
    if arm.embedding in TREES:
        clicks, history = method.data.counted, History()
        parts = (clicks.part(name, extra=["is_stale"]) for name in ("training", "validation"))
        score = Counters(clicks.space, next(parts), next(parts), method.data.seed).score
    else:
        network, history = fitted_network(process_group, method, arm.settings)
        score, behaviour = network.score, network.reads_behaviour

    def scored(name: str) -> Iterator[pa.RecordBatch]:
        labels = {"model": arm.settings.model, "embedding": arm.embedding}
        for batch in clicks.part(name, behaviour).batches(process_group, SCORING_BATCH):
            columns = {name: pa.repeat(label, len(batch["row"])) for name, label in labels.items()}
            yield pa.RecordBatch.from_pydict({"row": batch["row"], "score": score(batch)} | columns)

    for name in ("validation", "test"):
        storage.write_parquet(
            f"{arm.folder}/{name}/part-{process_group.rank}.parquet", scored(name)
        )
    return history
