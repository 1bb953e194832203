"""The baseline that an ads team would build: LightGBM on plain counters and the attributes."""

from collections.abc import Iterator

import numpy as np

from gace_core.evaluate.trees import Examples, Trees
from gace_core.model.features.space import PAGE_COLUMN, FeatureSpace
from gace_core.model.live.statistics import AD, PAGE, USER, LiveStatistics
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Batch, Shards, rows_in

MOST_ROWS = 1_000_000
# A rate is smoothed by so many clicks' worth of the log's.
PRIOR_CLICKS = 2.0
# Trees would learn the values of a larger field by heart. Its counters stand for it.
MOST_VALUES = 200
COMMONEST_TAGS = 64


class Counters:
    def __init__(
        self, space: FeatureSpace, training: Shards, validation: Shards, seed: int
    ) -> None:
        assert space.live
        self.trees = Trees()
        self.live = space.live
        self.fields = {
            column: min(space.value_rows[name].values(), default=0)
            for column, name in enumerate(space.vocabularies, start=1)
            if column == PAGE_COLUMN or len(space.vocabularies[name]) <= MOST_VALUES
        }
        self.tags = np.empty(0, int)
        learnt = _joined(_sample(training, seed))
        # A log with few clicks may have none in its validation part.
        held = _joined(_sample(validation, seed)) if validation.rows() else learnt
        self.reads_exposure = bool((learnt["exposure"] != 1).any())
        if "tags" in learnt:
            self.tags = 1 + np.argsort(-np.bincount(learnt["tags"].ravel())[1:])[:COMMONEST_TAGS]
        scale = learnt["sample_weight"].mean() or 1

        def examples(rows: Batch) -> Examples:
            return Examples(
                features=self.features(rows),
                labels=rows["label"].clip(max=1),
                weights=rows["sample_weight"] / scale,
                offsets=rows["offset"],
            )

        self.trees.fit(examples(learnt), examples(held), len(self.fields), seed)

    def score(self, rows: Batch) -> np.ndarray:
        """The slot is a feature in training, and the top one here."""
        rows = rows | {"exposure": np.ones_like(rows["exposure"])}
        logits = self.trees.logits(self.features(rows))
        return 1 / (1 + np.exp(-rows["offset"] - logits))

    def features(self, rows: Batch) -> np.ndarray:
        sums = rows["sums"].reshape(-1, *self.live.shape)[:, _counted(self.live)]
        shown, clicks = sums[..., 0], sums[..., 1]
        parts = [
            (rows["categories"][:, at] - first + 1).clip(min=0) for at, first in self.fields.items()
        ]
        parts += [shown, (clicks + PRIOR_CLICKS) / (shown + PRIOR_CLICKS / self.live.click_rate)]
        parts += [rows["times"][:, 1], rows.get("numbers", shown[:, :0])]
        parts += [(rows["tags"] == tag).any(axis=1) for tag in self.tags]
        parts += [rows["exposure"]] if self.reads_exposure else []
        return np.column_stack(parts).astype(np.float32)


def _counted(live: LiveStatistics) -> np.ndarray:
    """[keys, half-lives]: all for the ad, the shortest for the user, and all time for every key."""
    keys = [key for of_side in live.keys.values() for key in of_side]
    is_read = np.zeros(live.shape[:2], bool)
    is_read[:, 0] = [key == (USER,) for key in keys]
    is_read[:, -1] = [key != (PAGE,) for key in keys]
    is_read[keys.index((AD,))] = True
    return is_read


def _sample(shards: Shards, seed: int) -> Iterator[Batch]:
    """Yield a sample without the rows made stale on purpose, which would handicap the trees."""
    share, random = MOST_ROWS / max(shards.rows(), 1), np.random.default_rng(seed)
    for batch in shards.batches(ProcessGroup(), MOST_ROWS // 10):
        is_kept = (random.random(rows_in(batch)) < share) & ~batch["is_stale"]
        yield {name: column[is_kept] for name, column in batch.items()}


def _joined(batches: Iterator[Batch]) -> Batch:
    parts = list(batches)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
