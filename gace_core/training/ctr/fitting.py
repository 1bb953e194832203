"""Fits a CTR model, by one procedure in the backtest, in `train-ctr` and in a warm start."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gace_core import storage
from gace_core.config import CtrConfig
from gace_core.model.arrays import record_batch
from gace_core.model.features.space import FeatureSpace
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.manifest import HELD_OUT_FOLDERS
from gace_core.model.predictor import SCORING_BATCH
from gace_core.model.rankers.behaviour import reads_behaviour
from gace_core.model.rankers.fit import fit_network
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.stored_ranker import weights_file
from gace_core.model.training.checkpoint import Checkpoint
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.weights import save_weights
from gace_core.training.ctr.shards import ClickShards

StartingPoint = Callable[[FeatureSpace, CtrConfig], ClickNetwork]
HELD_OUT_COLUMNS = {"validation": ["identity"]}


class Fitted(NamedTuple):
    validated: ClickNetwork | None
    """The model that has learnt from the training rows alone."""
    history: History
    refitted: ClickNetwork | None


def fit_ctr_model(
    process_group: ProcessGroup,
    starting_point: StartingPoint,
    shards: ClickShards,
    settings: CtrConfig,
    refits: bool = False,
    checkpoint: Checkpoint | None = None,
    is_warm: bool = False,
) -> Fitted:
    """Train until the validation rows get no better, then with `refits` as long on all rows.

    A backtest refits nothing, since its validation rows hold ads that must stay unseen.
    """
    behaviour = reads_behaviour(settings.model)
    validated = None
    history = None
    training, validation = (shards.part(name, behaviour) for name in ("training", "validation"))
    fit = partial(fit_network, process_group, pretrains=not is_warm)
    if not refits or ((is_warm or settings.epochs > 1) and validation.rows()):
        validated = starting_point(shards.space, settings)
        history = fit(validated, training, validation, checkpoint and checkpoint.of("trial"))
        settings = settings.model_copy(update={"epochs": history.best_epoch})
        if not refits:
            return Fitted(validated, history, None)
    refitted, every_row = starting_point(shards.space, settings), shards.part("", behaviour)
    of_refit = fit(refitted, every_row, None, checkpoint and checkpoint.of("refit"))
    return Fitted(validated, history or of_refit, refitted)


def fit_and_store(
    shards: ClickShards,
    starting_point: StartingPoint,
    settings: CtrConfig,
    folder: str,
    checkpoint: Checkpoint,
    process_group: ProcessGroup,
    is_warm: bool = False,
) -> History:
    """Write a version's model of the shards' label."""
    label: Label = CONVERSION if shards.space.conversions else CLICK
    validated, history, refitted = fit_ctr_model(
        process_group, starting_point, shards, settings, True, checkpoint, is_warm
    )
    assert refitted
    if validated:  # `promote` judges the version by these scores, until there are later rows.
        held_out = shards.part("validation", validated.reads_behaviour, ["identity"])
        scores = (
            record_batch({"identity": rows["identity"], "score": validated.score(rows)})
            for rows in held_out.batches(process_group, SCORING_BATCH)
        )
        storage.write_parquet(
            f"{folder}/{HELD_OUT_FOLDERS[label]}/part-{process_group.rank}.parquet", scores
        )
    if process_group.rank == 0:
        save_weights(refitted, f"{folder}/{weights_file(shards.space)}")
    return history
