"""Holds what the steps of one `advance` share."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from pyspark.sql import DataFrame

from gace_core.model.labels import CLICK, Label
from gace_core.spark.caching import cached
from gace_core.update.log_changes import LogChanges, TableChanges
from gace_core.update.target import Target
from gace_core.warehouse.state import Pointer, Served, State


@dataclass
class Job:
    target: Target
    state: State
    cleanup: ExitStack
    is_live: bool
    forgets: bool
    former: Served
    """What the base version had when the job began."""
    served: Served
    """The same, as the steps bring it up to date."""
    logs: dict[Label, LogChanges]
    catalogues: list[TableChanges]
    pointer: Pointer = field(default_factory=dict)
    """The new set, once it is written."""

    @classmethod
    def begin(
        cls,
        target: Target,
        state: State,
        cleanup: ExitStack,
        *,
        is_live: bool = True,
        forgets: bool = False,
    ) -> Self:
        manifest = target.manifest
        former = state.served.get(manifest.base_version)
        if not (former and former.is_whole_in(target.layers_folder)):
            former = state.served_by_live().emptied()
        logs = {
            label: LogChanges.of_label(label, former.watermarks, target)
            for label in manifest.labels
        }
        names = ["ads", *(["placements"] if manifest.configuration.placements else [])]
        catalogues = [TableChanges.of(name, former.watermarks, target) for name in names]
        served = former.model_copy(deep=True)
        return cls(target, state, cleanup, is_live, forgets, former, served, logs, catalogues)

    @cached_property
    def is_whole(self) -> bool:
        """Whether it goes over all ads. A refresh does so only if it cannot go on from the last."""
        target, state = self.target, self.state
        can_go_on = (
            target.manifest.live_statistics
            and (target.manifest.version, target.night) == (state.live, state.night)
            and all(changes.before for changes in (self.logs[CLICK], *self.catalogues))
            and state.vectors.is_as_left_in(target.warehouse)
            and state.vectors.statistics == target.warehouse.table("ad_stats").state()
        )
        return target.is_whole or not can_go_on

    @property
    def starts_layers_anew(self) -> bool:
        """Layers that only grow are written anew each night, so that they stay few."""
        return self.logs[CLICK].before is None or self.target.night != self.state.night

    @cached_property
    def signed_rows(self) -> DataFrame | None:
        """Return the rows that now count, with a `sign` of -1 those that no longer do, or None."""
        rows = self.logs[CLICK].signed_rows(self.cleanup)
        return rows and cached(rows, self.cleanup)

    def keep_served(self) -> None:
        """Put the steps' results into the state. They count once it is saved."""
        every = [*self.logs.values(), *self.catalogues]
        self.served.watermarks |= {changes.table.name: changes.after for changes in every}
        self.state.served[self.target.manifest.base_version] = self.served

    def go_live(self) -> None:
        self.keep_served()
        target, state = self.target, self.state
        state.live = target.manifest.version
        state.cutoff = target.cutoff
        state.night = target.night
        state.vectors.statistics = target.warehouse.table("ad_stats").state()
        state.failure = None
