import gzip
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gace_core import InputError
from gace_core.config import AdsInput, PlacementsInput
from gace_core.ingest import parquet_files
from gace_core.ingest.rows import Validator
from gace_core.ingest.sources import pieces_of

CLEAN = 'ad_id,title,price\n007,"Say ""hi"", then\nleave",1.5\n8,C:\\new\\,\n'
EXPECTED = [("007", 'Say "hi", then\nleave', 1.5, None), ("8", "C:\\new\\", None, None)]


def read(path, columns=("ad_id", "title", "price", "reason"), **settings):
    source = AdsInput(path=str(path), text=["title"], numeric=["price"], **settings)
    validator = Validator(source, "UTC")
    pieces = pieces_of(str(path), validator.columns, source.encoding)
    batches = [batch for piece in pieces for batch in piece.batches()]
    rows = [row for batch in batches for row in validator.check(batch, str(path), "").to_pylist()]
    return [tuple(row[name] for name in columns) for row in rows]


def saved(folder, content, name="ads.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


VARIANTS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "header case": CLEAN.replace("ad_id,title,price", "Ad ID, TITLE ,Price"),
    "title rows": "Ads, March\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n8,", "\n\n,,\n8,") + "\n\n",
    "repeated header": CLEAN.replace("\n8,", "\nad_id,title,price\n8,"),
    "semicolons": 'sep=;\nad_id;title;price\n007;"Say ""hi"", then\nleave";1.5\n8;C:\\new\\;\n',
    "tabs": 'price\tad_id\tx\ttitle\n1.5\t007\t\t"Say ""hi"", then\nleave"\n\t8\t\tC:\\new\\',
}


@pytest.mark.parametrize("name", VARIANTS)
def test_ordinary_variation_reads_like_the_clean_file(tmp_path, name):
    assert read(saved(tmp_path, VARIANTS[name])) == EXPECTED


JSON_LINES = (
    '\ufeff{"Ad ID": "007", "title": "Say \\"hi\\", then\\nleave", "price": 1.50}\r\n\n'
    '{"ad_id": 8.0, "title": "C:\\\\new\\\\", "other": {"deep": [1]}}'
)
ATOMIC = 'ad_id:token\ttitle:token_seq\tprice:float\n1\t"Heat" 2\t3\n'


def test_json_lines_read_like_the_clean_file(tmp_path):
    assert read(saved(tmp_path, gzip.compress(JSON_LINES.encode()), "ads.jsonl.gz")) == EXPECTED


def test_json_keeps_long_ids_and_rejects_a_broken_line_alone(tmp_path):
    lines = '{"ad_id": 12345678901234567890, "title": ["a", 2], "price": null}\n{"ad_id": 2, "ti'
    assert read(saved(tmp_path, lines, "ads.ndjson")) == [
        ("12345678901234567890", "a, 2", None, None),
        (None, None, None, "not one JSON object"),
    ]


def test_an_atomic_file_has_typed_names_and_no_quoting(tmp_path):
    assert read(saved(tmp_path, ATOMIC, "shop.item")) == [("1", '"Heat" 2', 3, None)]


def test_a_row_of_totals_is_no_ad(tmp_path):
    rows = read(saved(tmp_path, "ad_id,title,price\ntotal,Fuel card,1\nTotal,,1\n"), ["reason"])
    assert rows == [(None,), ("column 'ad_id': a row of totals; delete it",)]


def test_nanosecond_times_in_parquet(tmp_path):
    times = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))
    pq.write_table(pa.table({"ad_id": ["a"], "page_id": ["p"], "at": times}), tmp_path / "p")
    validator = Validator(PlacementsInput(path="", columns={"time": "at"}), "UTC")
    (batch,) = pieces_of(str(tmp_path / "p"), validator.columns, "")[0].batches()
    assert validator.check(batch, "", "")["time"][0].value == 1_700_000_000_123_456


def test_gzip_and_a_named_encoding(tmp_path):
    assert read(saved(tmp_path, gzip.compress(CLEAN.encode()), "ads.csv.gz")) == EXPECTED
    assert read(saved(tmp_path, CLEAN.encode("utf-16")), encoding="utf-16") == EXPECTED


def test_a_row_that_does_not_line_up_is_rejected_with_its_line(tmp_path):
    path = saved(tmp_path, CLEAN + "9,one, two,3\n")
    line, reason, record = read(path, ("source_row", "reason", "record"))[-1]
    assert (line, reason) == (5, "4 fields where the header has 3")
    assert json.loads(record) == ["9", "one", "two", "3"]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ('ad_id,title,price\n1,"open,2\n2,b,3\n', "a.csv", "a.csv line 2: broken quoting"),
        ("ad_id,titel,price\n", "a.csv", r"no column 'title' \(the nearest is 'titel'\)"),
        ("ad_id,title,title,price\n", "a.csv", "2 columns are named 'title'"),
        ("ad_id,title,price\n1,café,2\n".encode("cp1252"), "a.csv", "set `encoding`"),
        (CLEAN.encode("utf-16-le"), "a.csv", "set `encoding`"),
        pytest.param("x" * 2_000_000, "a.csv", "limit of 1,000,000", id="endless line"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "a.csv.gz", "cannot be read"),
        ('[\n{"ad_id": 1, "title": "", "price": 1}\n]', "a.json", "is not JSON Lines"),
        ("PK", "a.xlsx", "Export it as CSV or Parquet"),
        ("PAR1 cut short", "a.parquet", "cannot be read as Parquet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_refused_with_the_cause(tmp_path, content, name, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, content, name))


def test_parquet_is_cut_at_row_groups_and_takes_columns_from_its_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_files, "PIECE_ROWS", 4)
    path = tmp_path / "title=on%20sale" / "part-0"
    path.parent.mkdir()
    pq.write_table(pa.Table.from_pandas(pd.DataFrame({"AD_ID": range(11), "price": 2})), path, 3)
    assert len(parquet_files.parquet_pieces(str(path), ["ad_id"])) == 2
    rows = read(path, ("ad_id", "title", "source_row"))
    assert rows == [(str(number), "on sale", number + 1) for number in range(11)]


def test_an_attribute_may_be_called_time(tmp_path):
    path = saved(tmp_path, "ad_id,time\n1,evening\n")
    validator = Validator(AdsInput(path=str(path), categorical=["time"]), "UTC")
    (batch,) = pieces_of(str(path), validator.columns, "utf-8")[0].batches()
    assert validator.check(batch, str(path), "")["time"].to_pylist() == ["evening"]
