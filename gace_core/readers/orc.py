"""ORC, read by Arrow a few rows at a time."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO, Self, cast
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyorc
from pyorc.converters import TimestampConverter

from gace_core.errors import InputError
from gace_core.readers.batches import RawBatch, require_small_block
from gace_core.readers.parquet import flattened
from gace_core.readers.zipped import open_unzipped

BATCH_ROWS = 10_000
SPARK_VERSION, SPARK_TYPE = "org.apache.spark.version", "spark.sql.catalyst.type"


@dataclass(frozen=True)
class OrcFile:
    path: str
    header: list[str]
    """Empty for a file without rows."""

    @classmethod
    def of(cls, path: str) -> Self:
        with _opened(path) as file:
            names = flattened(file.physical_schema.empty_table()).column_names
            return cls(path, names if file.count_rows() else [])

    def parts(self) -> list[None]:
        return [None]

    def batches(self, positions: Mapping[str, int], part: None) -> Iterator[RawBatch]:
        own_names, first = {name: self.header[at] for name, at in positions.items()}, 1
        with _opened(self.path) as file, ExitStack() as cleanup:
            stored = [
                field
                for field in file.physical_schema.names
                if any(f"{path}.".startswith(f"{field}.") for path in own_names.values())
            ]
            types = _types_of_spark(self.path)
            instants = {
                name: _instants(cleanup.enter_context(open_unzipped(self.path)), path)
                for name, path in own_names.items()
                if path in types and types[path].kind == pyorc.TypeKind.TIMESTAMP
            }
            for batch in file.to_batches(
                columns=stored, batch_size=BATCH_ROWS, batch_readahead=0, use_threads=False
            ):
                require_small_block(batch.nbytes, self.path, first)
                flat = flattened(pa.Table.from_batches([batch]))
                columns = {name: flat[path].combine_chunks() for name, path in own_names.items()}
                for name, path in own_names.items():
                    if name in instants:
                        times = list(islice(instants[name], len(batch)))
                        columns[name] = pa.array(times, pa.timestamp("us", "UTC"))
                    elif (
                        path in types and types[path].attributes.get(SPARK_TYPE) == "timestamp_ntz"
                    ):
                        columns[name] = columns[name].cast(pa.timestamp("us"))
                yield RawBatch(columns, np.arange(first, first + len(batch)))
                first += len(batch)


def _types_of_spark(path: str) -> dict[str, Any]:
    """Return the type of each flattened column, if Spark has written the file."""

    def leaves(kind: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for name, field in kind.fields.items():
            if field.kind == pyorc.TypeKind.STRUCT:
                yield from leaves(field, f"{prefix}{name}.")
            else:
                yield prefix + name, field

    with open_unzipped(path) as file:
        reader = pyorc.Reader(cast(BinaryIO, file))
        return dict(leaves(reader.schema, "")) if SPARK_VERSION in reader.user_metadata else {}


class _AsMicroseconds(TimestampConverter):
    @staticmethod
    def from_orc(seconds: int, nanoseconds: int, timezone: ZoneInfo) -> Any:
        return seconds * 10**6 + nanoseconds // 1000


def _instants(file: Any, column: str) -> Iterator[int | None]:
    """Yield a column of Spark's timestamps, in microseconds since 1970.

    Spark keeps its instants in ORC's type for clock times, and Arrow would give them as the
    writer's clock showed them. Read in the writer's own zone, they stay as they were stored.
    """
    zone = ZoneInfo(pyorc.Reader(file).read_stripe(0).writer_timezone or "UTC")
    reader = pyorc.Reader(
        file,
        timezone=zone,
        column_names=[column],
        converters={pyorc.TypeKind.TIMESTAMP: _AsMicroseconds},
    )
    for cell in reader:
        while isinstance(cell, tuple):
            (cell,) = cell
        yield cell


@contextmanager
def _opened(path: str) -> Iterator[pyarrow.dataset.Fragment]:
    try:
        with open_unzipped(path) as file:
            yield pyarrow.dataset.OrcFileFormat().make_fragment(pa.PythonFile(file, "r"))
    except (pa.ArrowException, OSError, pyorc.ParseError, ZoneInfoNotFoundError) as error:
        raise InputError(f"{path} cannot be read as ORC: {error}") from None
