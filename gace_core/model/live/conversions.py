"""The live statistics of conversions. A click counts as the share of a trial that it has had.

Rows are shaped like the log's: `impressions` are a click's chances to convert, and `click` is its
conversions so far.
"""

from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from gace_core.model.arrays import to_numpy
from gace_core.model.live.clock import SECOND
from gace_core.model.live.delays import HALF_LIVES, Delay
from gace_core.model.live.order_values import Totals, Values
from gace_core.model.live.statistics import LiveStatistics, clicks_known
from gace_core.model.live.sums import COUNTS

# In windows: the half-life of the sums that tell of a change.
RECENT = 2
# The model reads the recent sums, and those that never decay.
READ_LIVES = 2


class ConversionTerms(BaseModel, frozen=True):
    """The delays and values of the training log's conversions. A warm start refits the delays."""

    delay: Delay
    period: int = 0
    """As for the statistics of clicks."""
    chances: int = 1
    """The most conversions that one click is expected to bring. The model predicts their share."""
    values: Values | None = None

    @property
    def half_lives(self) -> list[float]:
        return [life * self.delay.window / SECOND for life in (*HALF_LIVES, RECENT)]


class ConversionStatistics(LiveStatistics, frozen=True):
    terms: ConversionTerms
    has_prior: bool
    """Whether the second number of an ad's vector is its effect on conversions."""

    # The fourth is the conversions' value, in usual values.
    stored_counts: ClassVar[int] = COUNTS + 1

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return sum(map(len, self.keys.values())), READ_LIVES, COUNTS

    def in_time(self, rows: pa.Table) -> tuple[pa.Table, np.ndarray]:
        """A click counts as it was at first. Each reading then takes the place of the last one."""
        lists = rows["readings"].combine_chunks()
        readings, click = lists.flatten(), to_numpy(pc.list_parent_indices(lists))
        numbers = np.arange(len(click))
        previous = np.where(np.diff(click, prepend=-1) == 0, numbers - 1, -1)
        origins = np.r_[np.arange(len(rows)), click, click]
        shown = np.r_[np.full(len(rows), -1), numbers, previous]
        states = readings.take(pa.array(shown, mask=shown < 0))
        conversions, value, watched = states.flatten()[1:]
        signs = np.repeat([1, 1, -1], [len(rows), len(click), len(click)])
        changed = {
            "click": conversions.fill_null(0),
            "value": value,
            "watched": watched,
            "weight": signs * to_numpy(rows["weight"])[origins],
        }
        steps = rows.drop_columns([*changed, "readings"]).take(origins)
        for name, column in changed.items():
            steps = steps.append_column(name, [column])
        known = clicks_known(rows, self.period)
        read = np.maximum(known[click], to_numpy(readings.field(0).cast(pa.int64())) + self.period)
        return steps, np.r_[known, read, read]

    def _added(self, rows: pa.RecordBatch | pa.Table, side: str) -> np.ndarray:
        chances, conversions, weight, watched, value = (
            to_numpy(rows[name]).astype(float)
            for name in ("impressions", "click", "weight", "watched", "value")
        )
        # A click that is watched no longer stays the share of a trial that it has been.
        is_read = np.arange(len(self.lives)) >= len(self.lives) - READ_LIVES
        settled = self.terms.delay.maturity(np.nan_to_num(watched))[:, None] * is_read
        trials = chances[:, None] * np.where(np.isnan(watched)[:, None], 1, settled)
        values = self.terms.values
        worth = np.nan_to_num(value.clip(0, values.most) / values.usual, nan=1) if values else 1
        counts = [
            trials,
            conversions[:, None] * is_read,
            trials * self._usual_rates(rows, self.page_rates)[:, None],
            (conversions * worth)[:, None] * is_read,
        ]
        return weight[:, None] * np.stack(counts, axis=2).reshape(len(weight), self.width)

    @cached_property
    def _to_trials(self) -> np.ndarray:
        """Return the matrix from a key's stored sums to the counts that a model reads."""
        matrix = np.zeros((len(self.lives), self.stored_counts, READ_LIVES, COUNTS), np.float32)
        for read, life in enumerate(self.lives[-READ_LIVES:]):
            matrix[read - READ_LIVES, :COUNTS, read] = np.eye(COUNTS)
            for count in (0, 2):
                matrix[:-READ_LIVES, count, read, count] = self.terms.delay.missing_trials(life)
        return matrix.reshape(self.width, -1)

    def _as_counts(self, sums: np.ndarray) -> np.ndarray:
        # One product for all rows would wake BLAS's threads, which then spin for milliseconds.
        counts = np.maximum(sums @ self._to_trials, 0).reshape(-1, COUNTS)
        # Prompt conversions may outnumber the trials that young clicks have been.
        np.maximum(counts[:, 0], np.maximum(counts[:, 1], counts[:, 2]), out=counts[:, 0])
        return counts.reshape(*sums.shape[:2], READ_LIVES * COUNTS)

    def _as_inputs(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        inputs = super()._as_inputs(sums)
        return inputs | ({"conversion_value": self._values(sums)} if self.terms.values else {})

    def _values(self, sums: np.ndarray) -> np.ndarray:
        assert self.terms.values
        so_far = np.maximum(sums[:, : 1 + len(self.attributes), -self.stored_counts :], 0)
        of_ads, *others = (Totals(key[1], key[3]) for key in so_far.transpose(1, 2, 0))
        return self.terms.values.expected(of_ads, dict(zip(self.attributes, others, strict=True)))
