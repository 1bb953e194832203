"""Workbooks, archives, JSON documents, Avro and ORC give the rows of the same CSV file."""

import io
import json
import re
import struct
import uuid
import zipfile
from datetime import UTC, datetime

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from gace_core import InputError
from gace_core.config.inputs import ImpressionsInput
from gace_core.readers import batches, json_documents, workbooks
from gace_core.readers.files import open_file, pieces_of
from tests.support.helpers import validated

COLUMNS = {"user_id": None, "page_id": None, "ad_id": "ad.id"}
TIMES = [datetime(2025, 3, 1, 10, 30), datetime(2025, 3, 2)]
ROWS = [
    {"ad": {"id": "007"}, "time": TIMES[0], "click": 1, "price": 1.234},
    {"ad": {"id": "1.10"}, "time": TIMES[1], "click": 0, "price": None},
]
CSV = "ad.id,time,click,price\n007,2025-03-01 10:30,1,1.234\n1.10,2025-03-02,0,\n"


def read(folder, content, **settings):
    (folder / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
    source = ImpressionsInput(path="", columns=COLUMNS, numeric=["price"], **settings)
    return validated(folder / "log", source)


def as_json(value, **options):
    return json.dumps(value, default=str, **options)


def written(write):
    content = io.BytesIO()
    write(content)
    return content.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    def write(content):
        with zipfile.ZipFile(content, "w", method) as archive:
            for name, own in files.items():
                archive.writestr(name, own)

    return written(write)


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.active.append(["Made for the shop"])
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    return written(book.save)


def as_strict(content):
    """Return the workbook with the namespaces of Excel's Strict Open XML Spreadsheet."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    usual = rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006"
    parts = {name: archive.read(name) for name in archive.namelist()}
    return zipped(
        {name: re.sub(usual, rb"purl.oclc.org/ooxml/\1", xml) for name, xml in parts.items()}
    )


def avro(codec="null", rows=ROWS, id_type="string"):
    ad = {"type": "record", "name": "ad", "fields": [{"name": "id", "type": id_type}]}
    time = {"type": "long", "logicalType": "timestamp-millis"}
    kinds = {"ad": ad, "time": time, "click": "int", "price": ["null", "double"]}
    schema = {
        "type": "record",
        "name": "row",
        "fields": [{"name": name, "type": kind} for name, kind in kinds.items()],
    }
    rows = [row | {"time": row["time"].replace(tzinfo=UTC)} for row in rows]
    return written(lambda content: fastavro.writer(content, schema, rows, codec))


SHEET = [
    ["Ad report"],
    [],
    ["Ad.ID", "Time", "Click", "Price"],
    ["007", TIMES[0], True, 1.234],
    [],
    ["1.10", TIMES[1], 0, " --"],
]
ORC = written(lambda content: pyarrow.orc.write_table(pa.Table.from_pylist(ROWS), content))
WITH_ACTIONS = [row | {"actions": [{"kind": "buy"}, {"kind": "like"}]} for row in ROWS]
FORMS = {
    "an array": as_json(ROWS, indent=2),
    "an array on one line": as_json(WITH_ACTIONS),
    "an array in UTF-16": as_json(ROWS).encode("utf-16"),
    "a reply": as_json({"data": WITH_ACTIONS, "paging": {"next": None}}),
    "an indented reply": as_json({"errors": [], "result": {"rows": ROWS}}, indent=1),
    "a reply on a very long line": as_json({"data": ROWS, "note": "x" * 2_000_000}),
    "pages of a reply": "\n".join(as_json({"data": [row]}) for row in ROWS),
    "an array of replies": as_json([{"results": [row]} for row in ROWS]),
    "lines with lists": "\n".join(map(as_json, WITH_ACTIONS)),
    "a workbook": workbook(SHEET),
    "zipped CSV": zipped({"a/log.csv": CSV, "__MACOSX/a/._log.csv": "x", "a/": ""}),
    "a zipped workbook": zipped({"report.xlsx": workbook(SHEET)}),
    "zipped JSON": zipped({"log.json": as_json(ROWS)}),
    "zipped Parquet": zipped(
        {"p": written(lambda content: pq.write_table(pa.Table.from_pylist(ROWS), content))}
    ),
    **{f"Avro, {codec}": avro(codec) for codec in ("null", "deflate", "snappy", "zstandard")},
    "ORC": ORC,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_rows_of_the_plain_file(tmp_path, form):
    names = ["ad_id", "time", "click", "price", "reason"]
    assert read(tmp_path, FORMS[form])[names].equals(read(tmp_path, CSV)[names])


def test_a_workbook_keeps_its_numbers_and_row_numbers_and_owns_up_to_rounded_ids(tmp_path):
    rows = read(
        tmp_path,
        workbook([*SHEET, [1.20200300400500e17, TIMES[0], 0, 2]]),
        decimal=",",
        time_format="%d.%m.%Y",
    )
    assert (rows["price"][0], rows["source_row"].tolist()) == (1.234, [4, 6, 7])
    assert rows["reason"].isna().tolist() == [True, True, False]
    assert "rounded number" in rows["reason"][2]


def test_avros_uuids_are_ids(tmp_path):
    ad = uuid.UUID(int=7)
    content = avro(
        rows=[ROWS[0] | {"ad": {"id": ad}}], id_type={"type": "string", "logicalType": "uuid"}
    )
    assert read(tmp_path, content)["ad_id"].tolist() == [str(ad)]


def declaring(archive, size):
    """The archive with another unpacked size in its directory."""
    at = archive.index(b"PK\x01\x02") + 24
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


REFUSED = {
    "unpacks to 4,000,000,000 bytes": declaring(zipped({"log.csv": CSV}), 4 * 10**9),
    "cannot be read as a zip archive: Bad CRC": declaring(zipped({"log.csv": CSV}), 30),
    "holds 2 files": zipped({"a.csv": CSV, "b.csv": CSV}),
    "not packed with Deflate": zipped({"log.csv": CSV}, zipfile.ZIP_BZIP2),
    "cannot be read as a zip archive": workbook(SHEET)[:-50],
    "row 1 reaches the limit": workbook([["x" * 30_000] * 40]),
    "Strict Open XML Spreadsheet, save it as": as_strict(workbook(SHEET)),
    "fit the columns equally well": workbook(SHEET, SHEET),
    "is not valid JSON.*line 10": as_json(ROWS, indent=2)[:120],
    "cannot be read as Avro": avro("deflate")[:-25],
    "cannot be read as ORC": ORC[:-25],
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_file_and_the_cause(tmp_path, message):
    with pytest.raises(InputError, match=f"{tmp_path}/log.*{message}"):
        read(tmp_path, REFUSED[message])


@pytest.mark.parametrize(
    ("module", "limit", "form"),
    [
        (workbooks, "MOST_WORKBOOK_BYTES", "a workbook"),
        (json_documents, "MOST_CHARACTERS", "a reply"),
        (batches, "MOST_BLOCK_BYTES", "Avro, deflate"),
        (batches, "MOST_BLOCK_BYTES", "ORC"),
    ],
)
def test_each_form_has_a_limit(tmp_path, monkeypatch, module, limit, form):
    monkeypatch.setattr(module, limit, 20)
    with pytest.raises(InputError, match="limit"):
        read(tmp_path, FORMS[form])


@pytest.mark.parametrize("content", ["[]", '{"data": [], "paging": {"after": "x"}}'])
def test_a_reply_without_rows_is_an_empty_file(tmp_path, content):
    (tmp_path / "log").write_text(content)
    assert pieces_of(str(tmp_path / "log"), ["ad_id"], ImpressionsInput(path="")) == []


def test_a_header_of_unknown_names_is_found_above_a_shorter_row(tmp_path):
    rows = [["Bericht", "März"], ["Tag", "Anzeige", "Klicks"], [1, "a"], [2, "b", 3], [3, "b", 3]]
    (tmp_path / "log").write_bytes(workbook(rows))
    assert open_file(str(tmp_path / "log"), ["day"], ImpressionsInput(path="")).header == rows[1]
