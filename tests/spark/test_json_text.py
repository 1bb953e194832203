"""An ad's content hash covers this text, so both engines must spell it as Spark does."""

import pyarrow as pa
import pytest

from gace_core.spark.json_text import with_json

ROWS = pa.table(
    {
        "text": ['é "a"\\u001f\t\x1f/🙂', None, ""],
        "number": [1e-4, 12345678.5, -0.001],
        "vector": pa.array([[0.1, 1e10, 0], None, []], pa.list_(pa.float32())),
    }
)
EXPECTED = [
    r'{"text":"é \"a\"\\u001f\t\u001F/🙂","number":1.0E-4,"vector":[0.1,1.0E10,0.0]}',
    '{"number":1.23456785E7}',
    '{"text":"","number":-0.001,"vector":[]}',
]


@pytest.mark.parametrize("_", ["embedded", pytest.param("Spark", marks=pytest.mark.spark)])
def test_the_spelling(spark, _):
    rows = with_json(spark.createDataFrame(ROWS), "json", ROWS.column_names)
    assert [row.json for row in rows.collect()] == EXPECTED
