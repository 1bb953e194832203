"""The live statistics of conversions. A click counts as the share of a trial that it has had.

Rows are shaped like the log's: `impressions` are a click's chances to convert, and `click` is its
conversions so far.
"""

from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from gace_core.model.arrays import to_numpy
from gace_core.model.live.clock import SECOND
from gace_core.model.live.delays import HALF_LIVES, Delay
from gace_core.model.live.order_values import Totals, Values
from gace_core.model.live.statistics import (
    SIDES,
    Hashes,
    LiveStatistics,
    Stores,
    clicks_known,
    keys_for,
)
from gace_core.model.live.sums import COUNTS, looked_up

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

    # The fourth is the conversions' value, in usual values. From format 5 on, `Totals` are read.
    stored_counts: ClassVar[int] = COUNTS + 1

    @cached_property
    def keeps_totals(self) -> bool:
        """Tell whether a key's sums end with the four of `Totals`, as they do from format 5 on."""
        return self.terms.values is not None and self.terms.values.steps is not None

    @cached_property
    def lives_of_counts(self) -> np.ndarray:
        return np.array([*self.half_lives, np.inf]) * SECOND

    @cached_property
    def lives(self) -> np.ndarray:
        """The `Totals` are stored as the counts of one more half-life, which is endless."""
        return np.array([*self.lives_of_counts, *[np.inf] * self.keeps_totals])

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
        lives = len(self.lives_of_counts)
        is_read = np.arange(lives) >= lives - READ_LIVES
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
        added = np.stack(counts, axis=2).reshape(len(weight), lives * self.stored_counts)
        if self.keeps_totals:
            total = conversions * worth
            added = np.column_stack([added, *Totals(conversions, total, total * worth, total**2)])
        return weight[:, None] * added

    @cached_property
    def _to_trials(self) -> np.ndarray:
        """Return the matrix from a key's stored sums to the counts that a model reads."""
        matrix = np.zeros((len(self.lives), self.stored_counts, READ_LIVES, COUNTS), np.float32)
        unread = len(self.lives_of_counts) - READ_LIVES
        for read, life in enumerate(self.lives_of_counts[unread:]):
            matrix[unread + read, :COUNTS, read] = np.eye(COUNTS)
            for count in (0, 2):
                matrix[:unread, count, read, count] = self.terms.delay.missing_trials(life)
        return matrix.reshape(self.width, -1)

    def _as_counts(self, sums: np.ndarray) -> np.ndarray:
        # One product for all rows would wake BLAS's threads, which then spin for milliseconds.
        counts = np.maximum(sums @ self._to_trials, 0).reshape(-1, COUNTS)
        # Prompt conversions may outnumber the trials that young clicks have been.
        np.maximum(counts[:, 0], np.maximum(counts[:, 1], counts[:, 2]), out=counts[:, 0])
        return counts.reshape(*sums.shape[:2], READ_LIVES * COUNTS)

    def read(
        self, stores: Stores, hashes: Hashes, cutoffs: np.ndarray, times: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the model's inputs, and `conversion_value` if the log has values."""
        inputs = super().read(stores, hashes, cutoffs, times)
        orders = inputs.pop("orders")
        if self.terms.values:
            inputs["conversion_value"] = self._values(orders, stores, hashes, cutoffs)
        return inputs

    def _as_inputs(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        """Add `orders` for `read`: [keys, 4, rows], the last sums of the ad and its attributes."""
        last = sums[:, : 1 + len(self.attributes), -self.stored_counts :].transpose(1, 2, 0)
        return super()._as_inputs(sums) | {"orders": np.maximum(last, 0, order="C")}

    def _values(
        self, orders: np.ndarray, stores: Stores, hashes: Hashes, cutoffs: np.ndarray
    ) -> np.ndarray:
        values = self.terms.values
        assert values
        if values.steps is None:
            return values.expected_before_format_5(conversions=orders[:, 1], value=orders[:, 3])
        pooled = dict(zip(self.attributes, orders[1:], strict=True))
        by_attribute = {}
        for name in (step.attribute for step in values.steps):
            if self.attributes[name] and name in hashes:
                by_attribute[name] = self._of_each_tag(stores, keys_for(hashes, (name,)), cutoffs)
            else:
                by_attribute[name] = Totals(*pooled[name][:, None])
        return values.expected(Totals(*orders[0]), by_attribute)

    def _of_each_tag(self, stores: Stores, keys: np.ndarray, cutoffs: np.ndarray) -> Totals:
        """Return totals of [tags, rows]. In the pooled sums, a common tag drowns a telling one."""
        if len(cutoffs) == 1:
            # The ads of a request share most of their tags, so each is looked up once.
            places, asked = pd.factorize(keys.ravel())
        else:
            keys = np.broadcast_to(keys, (len(cutoffs), keys.shape[1]))
            places, asked = np.arange(keys.size), keys.ravel()
            cutoffs = cutoffs.repeat(keys.shape[1])
        sums = looked_up(stores[SIDES[0]], asked, cutoffs, self.lives, self.width)
        last = np.maximum(sums[:, -self.stored_counts :], 0)
        return Totals(*last.T.take(places.reshape(keys.shape).T, axis=1))
