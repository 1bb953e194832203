"""Remembers which files a table holds, and plans what to read and what to take out."""

import os
from dataclasses import dataclass

from pydantic import BaseModel

from gace_core import storage
from gace_core.config import ImpressionsInput
from gace_core.errors import InputError
from gace_core.ingest.rows import Validator
from gace_core.ingest.sources import SourceFile, list_files
from gace_core.warehouse import Warehouse, fingerprint


class Ledger(BaseModel):
    root: str = ""
    """Where the warehouse lay."""
    settings: str = ""
    files: list[SourceFile] = []
    unfinished: list[str] = []
    """Checksums whose write began and may not have ended. Their rows are taken out again."""

    @staticmethod
    def path(warehouse: Warehouse, table: str) -> str:
        return warehouse.stamp(f"ledger-{table}")

    def moved_to(self, root: str, present: set[str]) -> "Ledger":
        """A file that moved along with the warehouse is still the same file, even if rewritten."""

        def moved(file: SourceFile) -> SourceFile:
            path = os.path.normpath(os.path.join(root, os.path.relpath(file.path, self.root)))
            follows = file.path not in present and path in present
            return file.model_copy(update={"path": path}) if follows else file

        return self.model_copy(update={"root": root, "files": list(map(moved, self.files))})

    def save(self, warehouse: Warehouse, table: str) -> None:
        storage.write_json(self.path(warehouse, table), self.model_dump())


@dataclass(frozen=True)
class Plan:
    validator: Validator
    before: Ledger
    after: Ledger
    read: list[SourceFile]
    replaced: list[str] | None
    """Checksums whose rows leave the table, or None if the whole table is written anew."""
    copies: int
    """Files that are skipped because the same content is there under another name."""
    gone: int
    """Files read earlier that are no longer at the path. Their rows stay."""

    @classmethod
    def of_all(cls, validator: Validator, before: Ledger, after: Ledger) -> "Plan":
        """Reads every file of `after`, and of copies the first."""
        distinct = list({file.checksum: file for file in reversed(after.files)}.values())
        return cls(validator, before, after, distinct, None, len(after.files) - len(distinct), 0)

    @property
    def table(self) -> str:
        return self.validator.source.table

    @property
    def rewritten(self) -> list[SourceFile]:
        """The files to read whose earlier content leaves the table."""
        kept = {file.checksum for file in self.after.files}
        paths = {file.path for file in self.before.files if file.checksum not in kept}
        return [file for file in self.read if file.path in paths]

    @property
    def has_work(self) -> bool:
        return self.replaced != []


def plan(warehouse: Warehouse, validator: Validator) -> Plan:
    source = validator.source
    stored = storage.read_json(Ledger.path(warehouse, source.table))
    has_table = warehouse.table(source.table).exists()
    before = Ledger.model_validate(stored) if stored and has_table else Ledger()
    features = {kind: sorted(source.features(kind)) for kind in ("text", "categorical", "numeric")}
    reading = source.model_dump(
        include={"columns", "encoding", "decimal", "time_unit", "time_format"}
    )
    reading |= source.model_dump(include={"negatives", "header"}, exclude_defaults=True)
    settings = fingerprint(reading, features, validator.zone)
    same_settings = settings == before.settings

    present = list_files(validator, {file.path: file for file in before.files})
    paths = {file.path for file in present}
    before = before.moved_to(warehouse.root, paths)
    after = Ledger(root=warehouse.root, settings=settings, files=present)
    rewrite = Plan.of_all(validator, before, after)
    distinct, copies = {file.checksum: file for file in rewrite.read}, rewrite.copies
    held = {file.checksum for file in before.files}

    if not isinstance(source, ImpressionsInput):
        unchanged = same_settings and held == set(distinct) and not before.unfinished
        return Plan(validator, before, after, [], [], copies, 0) if unchanged else rewrite

    if has_table and not stored:
        raise InputError(
            f"{Ledger.path(warehouse, source.table)} is missing, so it is unknown which files the "
            "impressions table holds. Restore it, or delete the table to read the files anew."
        )
    rewritten = {file.checksum for file in before.files if file.path in paths} - set(distinct)
    gone = [file for file in before.files if file.checksum not in {*distinct, *rewritten}]
    if not same_settings:
        if gone:
            raise InputError(
                f"the impressions settings or the timezone changed, so all files must be read "
                f"again, but {gone[0].path} is no longer at impressions.path. Put it back, undo "
                "the change, or use a new warehouse."
            )
        return rewrite
    removed = rewritten | set(before.unfinished)
    # A row that lost to one now being removed must come back, so every file is read again.
    everything = bool(removed and source.columns.impression_id)
    read = [
        file
        for checksum, file in distinct.items()
        if everything or checksum not in held or checksum in removed
    ]
    removed -= {file.checksum for file in gone}
    replaced = sorted(removed | {file.checksum for file in read})
    after = Ledger(root=warehouse.root, settings=settings, files=[*present, *gone])
    return Plan(validator, before, after, read, replaced, copies, len(gone))
