"""From rows of the log to a model's inputs, each as they were at its own cutoff."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gace_core.model.arrays import to_numpy
from gace_core.model.features.space import FeatureSpace
from gace_core.model.live.clock import NOT_KNOWN, Replay
from gace_core.model.live.statistics import (
    SIDES,
    USER,
    LiveStatistics,
    Stores,
    hashed,
    times_of,
)
from gace_core.model.live.sums import Layer, Sums
from gace_core.model.rankers.behaviour import Past, gaps_after

DRAWS = 2**20


def sums_in_time(live: LiveStatistics, replay: Replay, rows: pa.Table, side: str) -> Sums:
    at = replay.counted_from(live.known(rows))
    return live.sums_of(rows.filter(at != NOT_KNOWN), side, at[at != NOT_KNOWN])


def past_of(rows: pa.Table, period: int) -> Past:
    users, ads = (hashed(to_numpy(rows[name])) for name in (USER, "ad_id"))
    columns = (to_numpy(rows[name]) for name in ("ad_index", "impressions", "click"))
    return Past.of(users, times_of(rows) + period, ads, *columns)


@dataclass(frozen=True)
class Replayer:
    space: FeatureSpace
    replay: Replay
    shared: Layer | Sums
    """The running sums of the keys that users share."""
    history: int
    """How many clicks a history has; 0 for none."""
    earlier: Stores
    """The sums of the log before the rows that it is given."""

    def on(self, counted: pa.Table) -> Callable[[pa.Table], dict[str, np.ndarray]]:
        """From all the rows of some users, what gives the inputs of any of those with a `draw`.

        Rows may bring the `shifts` of a calibration, and `warm_after` to choose between them.
        """
        space, live = self.space, self.space.live
        stores: dict[str, list[Layer | Sums]] = {SIDES[0]: [self.shared]}
        if live and live.has_users:
            own = sums_in_time(live, self.replay, counted, SIDES[1])
            stores[SIDES[1]] = [own.running(live.lives)]
        stores = {side: [*own, *self.earlier.get(side, [])] for side, own in stores.items()}
        past = past_of(counted, live.period if live else 0) if self.history else None
        # A frozen model has no refreshes to wait for, and reads all strictly earlier clicks.
        is_live = live is not None and self.replay.schedule.every is not None

        def inputs_of(rows: pa.Table) -> dict[str, np.ndarray]:
            times, offsets = times_of(rows), space.offsets(to_numpy(rows["baseline_score"]))
            inputs = space.encode(rows) | {
                "ad_index": to_numpy(rows["ad_index"]),
                "offset": offsets,
            }
            cutoffs, is_stale = self.replay.cutoffs(times, to_numpy(rows["draw"]) % DRAWS / DRAWS)
            if live:
                inputs |= live.read(stores, live.hashes(rows), cutoffs, times)
                inputs["is_stale"] = is_stale
            if live and "shifts" in rows.column_names:
                is_warm = live.ad_impressions(inputs["sums"]) >= to_numpy(rows["warm_after"])
                inputs["offset"] = offsets + np.choose(is_warm, to_numpy(rows["shifts"]).T)
            if past:
                users, ends = hashed(to_numpy(rows[USER])), cutoffs if is_live else times
                inputs |= past.before(users, ends, self.history, space.click_rate)
            if past and is_live:
                inputs["gaps"] = gaps_after(inputs["gaps"], inputs["history"], inputs["times"])
            return inputs

        return inputs_of
