"""Estimates a command's work in rows, from the sizes of files and without reading any."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from gace_core import storage
from gace_core.config import Config
from gace_core.config.inputs import ReportedAdsInput
from gace_core.ingest.ledger import Ledger
from gace_core.ingest.sources import SourceFile
from gace_core.warehouse.tables import INPUT_TABLES, Warehouse

# That is a narrow row of a log, so the estimate errs towards too much work.
BYTES_PER_ROW = 32
# Parquet and compressed files hold at least so many times the rows of plain text.
PACKING = 5
PLAIN = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".inter", ".item", ".user")
# With its vectors and edges, an ad takes the memory of so many rows.
ROWS_PER_AD = 5
NOTHING_READ: Mapping[str, SourceFile] = MappingProxyType({})


def rows_of_work(config: Config, further_paths: Sequence[str]) -> float:
    """Return the stored rows plus those of the files. An unknown size is infinite."""
    others = [
        *map(storage.canonical, further_paths),
        *(source.path for source in config.evaluation.vectors.values()),
    ]
    return (
        _stored_rows(config)
        + sum(map(_rows_in, others))
        + sum(
            _rows_in(source.path) * (ROWS_PER_AD if source.table == "ads" else 1)
            for source in config.inputs()
            if not isinstance(source, ReportedAdsInput)  # Those lie in the log's own files.
        )
    )


def unread_rows(config: Config) -> float:
    """Return the work of a frequent refresh, which does not follow what is stored."""
    # An object store has no indexes, so there a refresh does read what is stored.
    rows = _stored_rows(config) if storage.is_remote(config.warehouse) else 0.0
    for source in config.inputs():
        known = Ledger.load(Warehouse(config.warehouse), source.table).latest
        rows += _rows_in(source.path, known) * (ROWS_PER_AD if source.table == "ads" else 1)
    return rows


def _stored_rows(config: Config) -> float:
    tables = {name: Warehouse(config.warehouse).table(name) for name in INPUT_TABLES}
    stored = {name: table.snapshot().rows for name, table in tables.items() if table.exists()}
    return sum(count * (ROWS_PER_AD if name == "ads" else 1) for name, count in stored.items())


def _rows_in(path: str, known: Mapping[str, SourceFile] = NOTHING_READ) -> float:
    """Leave out the files that are as they were read, and the Delta tables that have been read."""
    if path.startswith(storage.TABLE_PREFIX):
        return math.inf
    try:
        matches = (m for m in storage.matches(path) if not (m in known and known[m].commit))
        files = (
            file
            for match in matches
            for file in storage.files_under(match)
            if file not in known or known[file].marker != storage.change_marker(file)
        )
        sizes = (storage.size(file) * (1 if file.endswith(PLAIN) else PACKING) for file in files)
        return sum(sizes) / BYTES_PER_ROW
    except OSError:  # The job itself will name the cause.
        return 0
