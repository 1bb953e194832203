"""Writes columns as JSON in Spark's own spelling on either engine, since stored hashes cover it."""

import json
import re
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from gace_core.spark.engines import is_embedded
from gace_core.spark.tasks import map_batches

ESCAPE = re.compile(r"\\(u00..|.)")


def with_json(rows: DataFrame, name: str, columns: Sequence[str]) -> DataFrame:
    """The columns may hold text, finite numbers and lists of those. A null is left out."""
    if not is_embedded(rows.sparkSession):
        return rows.withColumn(name, F.to_json(F.struct(*columns)))

    def added(batch: pa.RecordBatch) -> pa.RecordBatch:
        members = [
            [cell and f"{_text(column)}:{cell}" for cell in _spelt(batch[column])]
            for column in columns
        ]
        objects = [f"{{{','.join(filter(None, row))}}}" for row in zip(*members, strict=True)]
        return pa.record_batch([*batch.columns, objects], [*batch.schema.names, name])

    schema = StructType(list(rows.schema)).add(name, "string")
    return map_batches(rows, partial(map, added), schema)


def _spelt(cells: pa.Array) -> list[str | None]:
    kind = cells.type.value_type if pa.types.is_list(cells.type) else cells.type

    def spelt(cell: object) -> str:
        if isinstance(cell, list):
            return f"[{','.join(map(spelt, cell))}]"
        return _number(kind.to_pandas_dtype()(cell)) if isinstance(cell, float) else _text(cell)

    return [None if cell is None else spelt(cell) for cell in cells.to_pylist()]


def _text(cell: object) -> str:
    """Java writes the digits of an escaped control character in capitals."""
    spelt = json.dumps(cell, ensure_ascii=False)
    return ESCAPE.sub(lambda escape: escape[0][:2] + escape[0][2:].upper(), spelt)


def _number(number: np.floating) -> str:
    """Java turns to exponents outside this range."""
    if not number or 1e-3 <= abs(float(number)) < 1e7:
        return np.format_float_positional(number, trim="0")
    digits, exponent = np.format_float_scientific(number, trim="0").split("e")
    return f"{digits}E{int(exponent)}"
