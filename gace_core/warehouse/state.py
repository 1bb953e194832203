"""The one record of what is served. `advance` writes it last, as its commit."""

import uuid
from datetime import date
from typing import Self

from pydantic import BaseModel, Field

from gace_core import storage
from gace_core.errors import InputError, require_known
from gace_core.model.labels import Label
from gace_core.model.live.corrections import Corrections
from gace_core.model.live.layers import BlockLayer, Counted, StoredLayer
from gace_core.model.live.outages import Outage
from gace_core.model.manifest import Manifest
from gace_core.model.measures import Band
from gace_core.warehouse.migrations.old_state import state_in_old_files
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import finished_versions

# Each key of an export to its path from `exports/`.
Pointer = dict[str, str]


class Watermark(BaseModel):
    """How far a table has been read.

    A Delta table's files never change, so two lists of them tell what it has gained and lost.
    """

    files: list[str]
    reading: str
    """A fingerprint of what decided how the files were read."""
    cutoff: int = 0
    """Of a log: the rows that were known before this time count, unless they lie in an outage."""
    outages: list[Outage] = []


class Compared(BaseModel):
    """One label's real results beside the served scores."""

    days: dict[date, BlockLayer] = {}
    """Each day's cells."""
    corrections: Corrections = Corrections()
    bands: list[Band] = []

    def emptied(self) -> "Compared":
        """Keep only which slices have changed, since the next days to be compared may not tell."""
        return Compared(corrections=Corrections(remembered=self.corrections.remembered))


class Served(BaseModel):
    """Lists what `advance` has made for one base version. Its layers lie in `exports`."""

    name: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """It changes when all is made anew, as after rows have been forgotten."""
    watermarks: dict[str, Watermark] = {}
    sums: dict[Label, Counted] = {}
    has_outdated_viewers: bool = False
    """Rows from before the fit of the users' vectors have changed since those were summed."""
    ads: list[BlockLayer] = []
    profiles: list[BlockLayer] = []
    histories: list[BlockLayer] = []
    compared: dict[Label, Compared] = {}
    pages: list[str] = []
    """The pages that the log has had."""
    done: dict[str, str] = {}
    """For each step, a fingerprint of what it has read."""

    @property
    def layers(self) -> list[BlockLayer | StoredLayer]:
        sums = (layer for counted in self.sums.values() for layer in counted.layers)
        cells = (layer for compared in self.compared.values() for layer in compared.days.values())
        return [*sums, *self.ads, *self.profiles, *self.histories, *cells]

    def is_whole_in(self, folder: str) -> bool:
        return all(storage.total_size(f"{folder}/{one.name}") == one.size for one in self.layers)

    def emptied(self) -> "Served":
        return Served(compared={label: one.emptied() for label, one in self.compared.items()})

    def has_cells(self, label: Label) -> bool:
        return bool(self.compared.get(label, Compared()).days)


class VectorTables(BaseModel):
    """Says what `embeddings` and `embedding_history` hold, so that a refresh need not read them."""

    states: str = ""
    """The rest holds only while the tables have these, which a killed job's commits change."""
    base_version: str = ""
    statistics: str | None = None
    """The state of `ad_stats`, from which the vectors were made."""
    history_start: int = 0
    history_last: int | None = None
    lags_since: int | None = None
    """`embeddings` lacks the edits that the history has from this time on."""
    booked_until: int = 0

    def is_as_left_in(self, warehouse: Warehouse) -> bool:
        return self.states == warehouse.vector_tables()


class Measured(BaseModel):
    """How far `quality` is. A frequent refresh does not always bring it up to date."""

    until: int = 0
    log_rows: int = 0
    pending_from: date | None = None
    """The first day whose rows or scores have changed since."""


class HeldBack(BaseModel):
    """A file of the log, or another input, that the last refresh refused."""

    path: str
    checksum: str | None = None
    reason: str


class State(BaseModel):
    warehouse: Warehouse = Field(exclude=True)

    stale_days: list[date] = []
    """The latest days that began without a refresh since the day before."""

    live: str | None = None
    cutoff: int = 0
    """Rows that were known before this time count. It never goes back."""
    night: date | None = None
    """The last day of the window over which ads' statistics are counted."""
    served: dict[str, Served] = {}
    """By base version. Beside the live one's, it has those that may soon take its place."""
    vectors: VectorTables = Field(default_factory=VectorTables)
    measured: Measured = Field(default_factory=Measured)
    export: Pointer = {}

    replaced: dict[str, str] = {}
    """Each version that was promoted, to the one that it took over from."""
    tainted: dict[str, str] = {}
    """Each version that was trained on a file since forgotten, to that file."""
    trained_sums: dict[str, Counted] = {}
    """For each warm start, the sums at which it ended. The next one replays from there."""
    replaced_exports: list[tuple[float, Pointer]] = []
    """The exports that readers may still hold, each with the Unix time when it was replaced."""

    held_back: list[HeldBack] = []
    failure: str | None = None
    """Why the last refresh under `--follow` failed, or why the last night refused its input."""
    tidied: date | None = None
    retention_days: int = 7
    """The retention that the tables have been told of, which is Delta's own at first."""
    history_kept_from: int = 0
    """Vectors from before this time have passed their retention."""

    @classmethod
    def load(cls, warehouse: Warehouse) -> Self:
        warehouse.format_version()
        stored = storage.read_json(warehouse.stamp("state")) or state_in_old_files(warehouse)
        return cls(warehouse=warehouse, **stored)

    def save(self) -> None:
        """Write the record if it has changed. The caller holds the lock for commits."""
        path, record = self.warehouse.stamp("state"), self.model_dump(mode="json")
        if storage.read_json(path) != record:
            storage.write_json(path, record)

    @property
    def layer_names(self) -> set[str]:
        served = {layer.name for of_base in self.served.values() for layer in of_base.layers}
        return served | {layer.name for sums in self.trained_sums.values() for layer in sums.layers}

    def corrections_of(self, version: Manifest, label: Label) -> Corrections | None:
        """Return those that a version's scores have. A frozen model's have none."""
        compared = self.served.get(version.base_version, Served()).compared.get(label)
        return compared.corrections if compared and version.statistics_of(label) else None

    def served_by_live(self) -> Served:
        live = self.live_version()
        return self.served.get(live.base_version, Served()) if live else Served()

    def discard_sums(self) -> None:
        """Have every version count the log anew, so that no trace of a removed row stays."""
        self.served = {base: served.emptied() for base, served in self.served.items()}
        self.trained_sums = {}
        self.save()

    def live_version(self) -> Manifest | None:
        return Manifest.load(self.warehouse.model(self.live)) if self.live else None

    def require_live(self) -> Manifest:
        if live := self.live_version():
            return live
        raise InputError(f"{self.warehouse.root} has no live encoder: run `gace run` first")

    def was_rolled_back(self, version: str) -> bool:
        return version in self.replaced and version > (self.live or "")

    def candidate(self) -> Manifest | None:
        """Return the newest version, unless it is live or has been rolled back."""
        newest = finished_versions(self.warehouse)[-1]
        if newest == self.live or self.was_rolled_back(newest):
            return None
        return Manifest.load(self.warehouse.model(newest))

    def chosen_version(self, name: str | None) -> Manifest:
        """Return the version of that name, the `candidate`, or by default the live one."""
        if name not in (None, "live", "candidate"):
            require_known(
                "version", [name], ["live", "candidate", *finished_versions(self.warehouse)]
            )
            return Manifest.load(self.warehouse.model(name))
        live = self.require_live()
        if chosen := self.candidate() if name == "candidate" else live:
            return chosen
        raise InputError(f"there is no candidate to replace {live.version}: run `gace train-ctr`")
