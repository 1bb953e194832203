"""Between Arrow's columns and NumPy's arrays."""

import numpy as np
import pyarrow as pa


def to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A vector, or a matrix for a column of equally long lists, or one from `to_bytes`."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if column.type == pa.binary():
        offsets = np.frombuffer(column.buffers()[1], np.int32)[column.offset :]
        values = np.frombuffer(column.buffers()[2][offsets[0] : offsets[len(column)]], "f4")
        return values.reshape(len(column), len(values) // max(len(column), 1))
    if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        values = column.flatten().to_numpy(zero_copy_only=False)
        return values.reshape(len(column), len(values) // max(len(column), 1))
    return column.to_numpy(zero_copy_only=False)


def to_arrow(array: np.ndarray) -> pa.Array:
    """A plain column, or one of lists that hold each row's values."""
    if array.ndim == 1:
        return pa.array(array)
    offsets = np.arange(len(array) + 1, dtype=np.int32) * int(np.prod(array.shape[1:]))
    return pa.ListArray.from_arrays(pa.array(offsets), pa.array(array.reshape(-1)))


def to_bytes(rows: np.ndarray) -> pa.Array:
    """Float32 rows as a binary column, which Spark and Parquet copy whole, not by number."""
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * 4 * rows.shape[1]
    buffers = [pa.py_buffer(part) for part in (offsets, np.ascontiguousarray(rows, np.float32))]
    return pa.Array.from_buffers(pa.binary(), len(rows), [None, *buffers])


def record_batch(columns: dict[str, np.ndarray]) -> pa.RecordBatch:
    return pa.RecordBatch.from_pydict({name: to_arrow(array) for name, array in columns.items()})


def unit_length(rows: np.ndarray) -> np.ndarray:
    """Rows scaled to length 1. A row of zeros stays as it is."""
    lengths = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def distinct_indices(indices: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse for indices below `size`, without the sort."""
    occurs = np.zeros(size, bool)
    occurs[indices] = True
    distinct = np.flatnonzero(occurs)
    positions = np.empty(size, np.int64)
    positions[distinct] = np.arange(len(distinct))
    return distinct, positions[indices]


def distinct_values(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """A column's distinct values as text, None among them, and each row's position in those."""
    if len(column) == 1 and column.type == pa.string():  # A request has one visit.
        return np.array(column.to_pylist(), object), np.zeros(1, np.int32)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    encoded = column.cast(pa.string()).dictionary_encode(null_encoding="encode")
    return to_numpy(encoded.dictionary), to_numpy(encoded.indices)
