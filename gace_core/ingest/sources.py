"""Lists an input's files, and tells them apart by their content."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date

from pydantic import BaseModel, Field
from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.config.inputs import Input
from gace_core.errors import InputError
from gace_core.ingest.appends import Appended, appended_between
from gace_core.ingest.rows import Validator
from gace_core.ingest.tables import is_table, open_source, table_checksum, table_header
from gace_core.readers.files import header_of, open_file, partition_values
from gace_core.storage import TABLE_PREFIX
from gace_core.storage.delta_commits import Commit, last_commit, last_version
from gace_core.storage.formats import fingerprint

THROUGH_SPARK = f"Give it as `{TABLE_PREFIX}NAME` from Spark's catalogue, or export its rows"


class SourceFile(BaseModel, frozen=True):
    """A file, or a whole table."""

    path: str
    marker: str
    checksum: str
    size: int = 0
    commit: Commit | None = None
    """Of a Delta table, the one that is read. A log that has only grown keeps its `checksum`."""
    appended: Appended | None = Field(default=None, exclude=True)
    """If set, all other rows have been read before."""
    first_day: date | None = Field(default=None, exclude=True)
    """If set, a catalogue table is read from that day on, as if it had dropped its older rows."""


def list_files(
    validator: Validator,
    known: Mapping[str, SourceFile],
    incomplete: Collection[str] = (),
    first_day: date | None = None,
) -> list[SourceFile]:
    """Return the input's files. One whose marker is as in `known` is not read for its checksum.

    A table is not continued from an `incomplete` checksum, of which some rows may not be stored.
    """
    source = validator.source
    files, paths = [], []
    try:
        for match in _matches(source.path):
            if match.startswith(TABLE_PREFIX):
                checksum = table_checksum(match, validator, first_day)
                files.append(
                    SourceFile(path=match, marker="", checksum=checksum, first_day=first_day)
                )
            elif is_table(match):
                files.append(_identify_delta(match, known.get(match), source, incomplete))
            else:
                paths += storage.files_under(match)
        refuse_files_of_tables([path for path in paths if path not in known])
        files += [_identify(path, known.get(path), validator.columns) for path in paths]
    except OSError as error:
        raise InputError(f"{source.table}.path: {error}") from None
    if not files:
        raise InputError(f"{source.table}.path: no file at {source.path}")
    return sorted(set(files), key=lambda file: file.path)


def change_markers(source: Input) -> list[str]:
    """Return marks that differ once a file or a Delta table has changed. No row is read."""
    try:
        matches = storage.matches(source.path) if not source.path.startswith(TABLE_PREFIX) else []
        files = (file for m in matches for file in storage.files_under(last_commit(m) or m))
        return [f"{file} {storage.change_marker(file)}" for file in files]
    except OSError as error:  # A file has gone since the listing.
        return [str(error)]


def refuse_files_of_tables(paths: Sequence[str]) -> None:
    """A table's folder also holds the files of rows that have been replaced or deleted."""
    holding = {folder: file for file in paths for folder in storage.parents(file)}
    for folder, path in holding.items():
        try:
            kind = _kind_of_table(folder)
        except PermissionError:  # A role may be limited to a prefix below this folder.
            continue
        if kind:
            way = "Give the table's folder as the path" if kind == "Delta" else THROUGH_SPARK
            raise InputError(
                f"{path} is part of the {kind} table {folder}, whose files include deleted rows. "
                f"{way}."
            )


def _kind_of_table(folder: str) -> str | None:
    if last_commit(folder):
        return "Delta"
    if storage.exists(f"{folder}/.hoodie"):
        return "Hudi"
    if any(".metadata.json" in name for name in storage.names_in(f"{folder}/metadata")):
        return "Iceberg"
    return None


def require_unchanged(file: SourceFile, columns: Sequence[str]) -> None:
    """Refuse a file that changed while it was read. One that only grew is read again later."""
    try:
        is_same = storage.change_marker(file.path) == file.marker or (
            _checksum(file.path, file.size or None, columns) == file.checksum
        )
    except FileNotFoundError:
        is_same = False
    if not is_same:
        raise InputError(f"{file.path} changed while it was read. Run the job again.")


def first_header(path: str, likely: Sequence[str], reading: Input) -> list[str]:
    """Return the header of an input's first file or table, if it has one."""
    for match in _matches(path):
        if is_table(match):
            return table_header(open_source(SparkSession.active(), match))
        for file in storage.files_under(match):
            return header_of(file, open_file(file, likely, reading))
    return []


def _matches(path: str) -> list[str]:
    return [path] if path.startswith(TABLE_PREFIX) else storage.matches(path)


def _identify(path: str, known: SourceFile | None, columns: Sequence[str]) -> SourceFile:
    marker = storage.change_marker(path)
    if known and known.marker == marker:
        return known
    size = storage.size(path)
    return SourceFile(path=path, marker=marker, checksum=_checksum(path, size, columns), size=size)


def _identify_delta(
    path: str, known: SourceFile | None, source: Input, incomplete: Collection[str]
) -> SourceFile:
    commit = Commit.of(path, last_version(path) or 0)
    if known and known.commit == commit:
        return known
    can_go_on = source.is_appended_to and known and known.checksum not in incomplete
    earlier = known.commit if known and can_go_on else None
    if known and earlier and (appended := appended_between(path, earlier, commit.version)):
        changes = {"commit": commit, "appended": appended if appended.files else None}
        return known.model_copy(update=changes)
    return SourceFile(path=path, marker="", checksum=commit.checksum, commit=commit)


def _checksum(path: str, size: int | None, columns: Sequence[str]) -> str:
    return fingerprint(storage.checksum(path, size), partition_values(path, columns))
