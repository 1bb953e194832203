"""The one record of what is served. `advance` writes it last, as its commit."""

from datetime import date
from typing import Self

from pydantic import BaseModel, Field

from gace_core import storage
from gace_core.errors import InputError, require_known
from gace_core.model.labels import CLICK, Label
from gace_core.model.live.calibration import Calibration, Cell
from gace_core.model.live.layers import Counted
from gace_core.model.live.outages import Outage
from gace_core.model.manifest import Manifest
from gace_core.warehouse.migrations.old_state import state_in_old_files
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import finished_versions

# A page, the first day of a week, and the click rate of an average ad there and then.
PageRate = tuple[str, date, int]
# Each key of an export to its path from `exports/`.
Pointer = dict[str, str]


class Position(BaseModel):
    """The sums of the rows in `log_files` that were known before the cutoff.

    A Delta table's files never change, so two lists of them tell what it has gained and lost.
    """

    counted: Counted
    log_files: list[str] = []
    ad_files: list[str] = []
    """The files of the catalogue that gave those rows their attributes."""
    outages: list[Outage] = []
    """The periods that were left out."""
    reading: str = ""
    """A fingerprint of what decided how the files were read."""
    last_edit: int | None = None
    """Where tastes are summed, the time of the newest prior that gave those rows their content."""


class HeldBack(BaseModel):
    """A file of the log, or another input, that the last refresh refused."""

    path: str
    checksum: str | None = None
    reason: str


class State(BaseModel):
    warehouse: Warehouse = Field(exclude=True)

    live: str | None = None
    cutoff: int = 0
    """Rows that were known before this time count. It never goes back."""
    night: date | None = None
    """The last day of the window over which ads' statistics are counted."""
    positions: dict[str, Position] = {}
    """How far each base version has counted the log."""
    conversion_positions: dict[str, Position] = {}
    """The same for `outcomes`."""
    embedded_files: list[str] = []
    """The files of the catalogue with which `embeddings` was last compared."""
    page_rates: list[PageRate] = []
    """The rates from which the ads' expected clicks in the window come."""
    calibration: Calibration = Calibration()
    calibration_cells: list[Cell] = []
    """What it was fitted to. With these, a day is measured again only when it has changed."""
    pages: list[str] = []
    """The pages that the log has had."""
    export: Pointer = {}
    histories: Position | None = None
    """The log as it was when the export last got all users' histories."""
    done: dict[str, str] = {}
    """For each step of `advance`, a fingerprint of all that it last read and wrote."""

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
    """Why the last refresh under `--follow` failed."""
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

    def positions_of(self, label: Label) -> dict[str, Position]:
        return self.positions if label == CLICK else self.conversion_positions

    def discard_sums(self) -> None:
        """Have every version count the log anew, so that no trace of a removed row stays."""
        self.positions, self.conversion_positions, self.trained_sums = {}, {}, {}
        self.histories = None
        self.save()

    def live_version(self) -> Manifest | None:
        return Manifest.load(self.warehouse.model(self.live)) if self.live else None

    def require_live(self) -> Manifest:
        if live := self.live_version():
            return live
        raise InputError(f"{self.warehouse.root} has no live encoder: run `gace train-vgae` first")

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
