"""Finds a full disk before delta-rs does, whose threads would print a panic for each file."""

from pathlib import Path
from shutil import disk_usage
from tempfile import TemporaryFile

import pyarrow as pa
import pyarrow.parquet as pq

from gace_core import storage

# This allows for the footers of a table's many files, and for tables that are written beside it.
SPARE_BYTES = 4 * 2**20


def require_room(folder: str, rows: pa.Table) -> None:
    """Raise the system's own error if a local folder cannot take the rows as Parquet."""
    if storage.is_remote(folder):
        return
    Path(folder).mkdir(parents=True, exist_ok=True)
    if disk_usage(folder).free > rows.nbytes + SPARE_BYTES:
        return
    # Only a trial can tell: Parquet is smaller than the rows, and some mounts report no free bytes.
    with TemporaryFile(dir=folder) as trial:
        trial.write(bytes(SPARE_BYTES))
        pq.write_table(rows, trial)
