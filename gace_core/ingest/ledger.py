"""Remembers which files have been read, so that they need not be read again.

It never decides what is stored: reading a file a second time changes nothing.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Self

from pydantic import BaseModel

from gace_core import storage
from gace_core.config.inputs import KINDS, ConversionsInput, LogInput, ReportedAdsInput
from gace_core.errors import InputError
from gace_core.ingest.rows import Validator
from gace_core.ingest.sources import SourceFile, list_files
from gace_core.storage.formats import fingerprint
from gace_core.warehouse.tables import LOG_TABLES, Warehouse

# The other inputs' tables mirror their files.
GROWING = LogInput | ReportedAdsInput
RECENT = timedelta(2)


class Ledger(BaseModel):
    root: str = ""
    """Where the warehouse lay."""
    settings: str = ""
    files: list[SourceFile] = []
    """Of the log, every content that each path has had, the latest last."""
    unfinished: list[str] = []
    """Checksums whose commit began and may not have ended. They are read again."""
    forgotten: list[str] = []
    """Checksums whose rows were removed, and that are passed over while they are at the path."""
    open_lines: dict[str, int] = {}
    stored_at: dict[str, int] = {}
    """For each checksum, the first version of the table that holds its rows."""
    currencies: dict[str, str] = {}
    filled: dict[str, float] = {}
    """For each of the log's features, the share of the rows last read that have a value."""
    identified: float = 1
    """The share of the log's rows, as last read, that name their user."""
    date_orders: list[str] = []
    """Whether its files have had the day or the month first, for a file that does not show it."""
    unmatched_clicks: dict[date, int] = {}
    """Of the log: for each day, the click events that have found no impression."""
    kept_from: date | None = None
    """The log's earlier days have passed their retention."""

    @staticmethod
    def path(warehouse: Warehouse, table: str) -> str:
        return warehouse.stamp(f"ledger-{table}")

    @classmethod
    def load(cls, warehouse: Warehouse, table: str) -> Self:
        if not warehouse.table(table).exists():
            return cls()
        stored = storage.read_json(cls.path(warehouse, table))
        if table in LOG_TABLES and not stored:
            raise InputError(
                f"{cls.path(warehouse, table)} is missing, so it is unknown how the {table} "
                "table was read. Restore it, or delete the table to read the files anew."
            )
        return cls.model_validate(stored or {})

    def save(self, warehouse: Warehouse, table: str) -> None:
        storage.write_json(self.path(warehouse, table), self.model_dump(mode="json"))

    def changed(self, **fields: object) -> Self:
        return self.model_copy(update=fields)

    @property
    def latest(self) -> dict[str, SourceFile]:
        return {file.path: file for file in self.files}

    @property
    def contents(self) -> dict[str, frozenset[str]]:
        """The checksums that each path has had."""
        by_path = defaultdict(set)
        for file in self.files:
            by_path[file.path].add(file.checksum)
        return {path: frozenset(checksums) for path, checksums in by_path.items()}

    def with_files(self, files: Iterable[SourceFile]) -> Self:
        added = {(file.path, file.checksum): file for file in files}
        earlier = [file for file in self.files if (file.path, file.checksum) not in added]
        return self.changed(files=[*earlier, *added.values()])

    def moved_to(self, root: str, present: set[str]) -> Self:
        """A file that moved along with the warehouse is still the same file, even if rewritten."""

        def moved(file: SourceFile) -> SourceFile:
            path = os.path.normpath(os.path.join(root, os.path.relpath(file.path, self.root)))
            follows = file.path not in present and path in present
            return file.model_copy(update={"path": path}) if follows else file

        files = self.files if root == self.root else list(map(moved, self.files))
        return self.changed(root=root, files=files)


@dataclass(frozen=True)
class Plan:
    validator: Validator
    before: Ledger
    settings: str
    present: list[SourceFile]
    read: list[SourceFile]
    is_whole: bool
    """The files to read make the whole table anew."""

    @classmethod
    def of(
        cls,
        validator: Validator,
        ledger: Ledger,
        root: str,
        without: Collection[str] = (),
        newest_day: date | None = None,
    ) -> Self:
        """Plan the reading. With its `newest_day`, a known catalogue table is read only lately."""
        settings, incomplete = reading_settings(validator), {*ledger.unfinished, *ledger.forgotten}
        is_known = validator.source.path in ledger.latest and settings == ledger.settings
        first_day = newest_day - RECENT if newest_day and is_known and not incomplete else None
        listed = list_files(validator, ledger.latest, incomplete, first_day)
        present = [file for file in listed if file.path not in without]
        before = ledger.moved_to(root, {file.path for file in present})
        checksums = {file.checksum for file in present}
        wanted = [file for file in present if file.checksum not in before.forgotten]
        held = {file.checksum for file in before.files}
        is_whole = settings != before.settings
        if not isinstance(validator.source, GROWING):
            is_whole = is_whole or held != checksums or bool(before.unfinished)
        latest = before.latest
        contents = before.contents
        finished = held - set(before.unfinished)

        def is_rewritten(file: SourceFile) -> bool:
            """A content that has only moved on to another name, as logs are rotated, is not."""
            former = latest.get(file.path, file).checksum
            is_restored = former != file.checksum and file.checksum in contents[file.path]
            return former not in checksums or is_restored

        if is_whole:
            due = [file.model_copy(update={"appended": None}) for file in wanted]
        else:
            due = [f for f in wanted if f.appended or f.checksum not in finished or is_rewritten(f)]
        # Of copies, one whose path is known is read, since it may correct that path's rows.
        due.sort(key=lambda file: (file.path not in latest, file.path))
        first = {file.checksum: file for file in reversed(due)}
        read = [file for file in due if first[file.checksum] is file]
        return cls(validator, before, settings, present, read, is_whole)

    @property
    def table(self) -> str:
        return self.validator.source.table

    @property
    def after(self) -> Ledger:
        checksums = {file.checksum for file in self.present}
        forgotten = [checksum for checksum in self.before.forgotten if checksum in checksums]
        dropped = set(self.before.forgotten) - checksums
        grows = isinstance(self.validator.source, GROWING)
        earlier = self.before.files if grows and not self.is_whole else []
        kept = [file for file in earlier if file.checksum not in dropped]
        changes = {"settings": self.settings, "unfinished": [], "forgotten": forgotten}
        return self.before.changed(files=kept, **changes).with_files(self.present)


def reading_settings(validator: Validator) -> str:
    """Keys count only once they are set, so that a release that adds one reads no file again."""
    source = validator.source
    features = {
        k: sorted(source.features(k))
        for k in KINDS
        if k not in ("tags", "vectors") or source.features(k)
    }
    reading = source.model_dump(include={"encoding", "decimal", "time_unit", "time_format"})
    later_keys = {"negatives", "header", "lists", "where", "latest_by", "window", "micros"}
    # A conversion's window decides nothing that its table stores.
    later_keys -= {"window"} if isinstance(source, ConversionsInput) else set()
    # Only `latest_by` stores the breakdown.
    later_keys |= {"breakdown"} if source.latest_by else set()
    reading |= source.model_dump(include=later_keys, exclude_defaults=True)
    reading |= {"has_click_events": True} if validator.has_click_events else {}
    return fingerprint(reading | {"columns": source.roles}, features, validator.zone)
