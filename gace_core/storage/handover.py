"""Arrow files that the tasks of one step hand to each other.

They are compressed, since they are the peak of a job's disk. They are not forced to the disk, since
a file is read only once its task has succeeded, and a job that dies writes them all anew.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

import pyarrow as pa

from gace_core import storage


def write(path: str, batches: Iterable[pa.RecordBatch]) -> None:
    """Write one or more batches, each of which can be read alone."""
    rest, options = iter(batches), pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    first = next(rest)
    with (
        storage.filesystem(path).open(path, "wb") as file,
        pa.ipc.new_file(file, first.schema, options=options) as writer,
    ):
        for batch in chain([first], rest):
            writer.write_batch(batch)


def read_batch(path: str, number: int = 0) -> pa.RecordBatch:
    with _opened(path) as batches:
        return batches.get_batch(number)


def read_table(path: str) -> pa.Table:
    with _opened(path) as batches:
        return batches.read_all()


@contextmanager
def _opened(path: str) -> Iterator[pa.ipc.RecordBatchFileReader]:
    # Reading ahead in an object store would fetch the other batches too.
    with storage.filesystem(path).open(path, cache_type="none") as file:
        yield pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
