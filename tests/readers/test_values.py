from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from gace_core.config.inputs import ImpressionsInput
from gace_core.readers import times, values

NOON = datetime(2024, 3, 5, 12, tzinfo=UTC)


def outcome(parsed):
    """Each value, or the first cause that rejects it."""
    return [
        next((cause for cause, rows in parsed.faults.items() if rows[row]), value)
        for row, value in enumerate(parsed.values.to_pylist())
    ]


def read_times(cells, zone="Asia/Shanghai", **settings):
    column = cells if isinstance(cells, pa.Array) else pa.array(cells)
    return outcome(times.parse_times(column, ImpressionsInput(path="x", **settings), zone))


def test_ids_are_kept_as_typed():
    typed = ["007", "12345678901234567890", "1.10", "NA", "Ab", "1e5"]
    assert outcome(values.parse_ids(pa.array(typed))) == typed


@pytest.mark.parametrize("cell", ["12", " 12 ", "12.0", 12, 12.0, Decimal("12")])
def test_a_whole_number_is_one_id_however_it_was_saved(cell):
    assert outcome(values.parse_ids(pa.array([cell]))) == ["12"]


@pytest.mark.parametrize("cell", ["1.23457E+19", 1.2345678901234567e18])
def test_an_id_that_lost_digits_is_rejected(cell):
    assert "rounded" in outcome(values.parse_ids(pa.array([cell])))[0]


def test_missing_text_is_null_and_lists_are_joined():
    assert outcome(values.parse_text(pa.array(["nan", "NULL", " ", None]))) == [None] * 4
    assert outcome(values.parse_text(pa.array([float("nan"), 7.0]))) == [None, "7"]
    assert outcome(values.parse_text(pa.array([["a", None, "b"], [], None]))) == [
        "a, b",
        None,
        None,
    ]


def test_clicks():
    cells = ["1", "TRUE", "Yes", "1.0", "0", "false", "no", "2", "-1", "0.5"]
    assert (
        outcome(values.parse_clicks(pa.array(cells)))
        == [1] * 4 + [0] * 3 + ["not 0/1, true/false or yes/no"] * 3
    )
    assert outcome(values.parse_clicks(pa.array(["1E+00", "1,00E+00", "0E-18"]))) == [1, 1, 0]
    assert "not 0/1" in outcome(values.parse_clicks(pa.array(["1E+01"])))[0]
    assert outcome(values.parse_clicks(pa.array([True, False]))) == [1, 0]


def test_numbers_with_commas_need_the_decimal_mark():
    cells = pa.array(["1.234,5", "1,234.5", "2e3", "inf"])
    unset = outcome(values.parse_numbers(cells, None))
    assert ["set `decimal`" in str(result) for result in unset] == [True, True, False, False]
    assert unset[2:] == [2000, "not a finite number"]
    assert outcome(values.parse_numbers(cells, ","))[:2] == [
        1234.5,
        "not a number with the decimal mark ','",
    ]
    assert outcome(values.parse_numbers(cells, "."))[1] == 1234.5
    assert outcome(values.parse_numbers(pa.array([1.125]), ",")) == [1.125]


@pytest.mark.parametrize(
    ("cells", "decimal", "currencies"),
    [
        (["9.50 USD", "-2 USD", " --"], None, {"USD"}),
        (["$9.50", "-$2", "-"], None, {"$"}),
        (["9,50\N{NO-BREAK SPACE}€", "-2 €", "NA"], ",", {"€"}),
        (["EUR 9.5", "-2 CHF", None], None, {"EUR", "CHF"}),
    ],
)
def test_amounts_are_read_and_their_currencies_noted(cells, decimal, currencies):
    parsed = values.parse_numbers(pa.array(cells), decimal)
    assert (outcome(parsed), parsed.currencies) == ([9.5, -2, None], currencies)


def test_sixteen_bytes_are_a_uuid_unless_they_are_text():
    ids = ["1b4e28ba-2fa1-41d2-883f-0016d3cca427", "sixteen-letters!"]
    cells = pa.array([UUID(ids[0]).bytes, ids[1].encode(), None], pa.binary(16))
    assert outcome(values.parse_ids(cells)) == [*ids, None]


def test_spellings_of_one_instant_may_be_mixed():
    spellings = [
        *("1709640000", "1709640000.0", "1709640000000", "1709640000000000"),
        *("1709640000000000000", "2024-03-05T12:00:00Z", "2024-03-05T13:00:00+01:00"),
        *("2024-03-05 20:00:00", "2024-03-05 07:00:00 -0500", "2024/03/05 20:00"),
        *(
            "2024-03-05 12:00:00 UTC",
            "20240305T120000Z",
            "5 Mar 2024 20:00",
            *("2024030520", "202403052000", "20240305200000"),
            "March 5, 2024 8:00 PM",
        ),
    ]
    assert read_times(spellings) == [NOON] * len(spellings)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([1709640000000]),
        pa.array([1709640000.0]),
        pa.array([datetime(2024, 3, 5, 20)], pa.timestamp("ns")),
        pa.array([NOON], pa.timestamp("ms", "America/Lima")),
    ],
)
def test_typed_times(column):
    assert read_times(column) == [NOON]


@pytest.mark.parametrize(
    ("cell", "setting"),
    [
        ("05/03/2024 20:00", "time_format"),
        ("45356.5", "time_format: excel"),
        ("14030500", "%y%m%d%H"),
        ("2024", "time_unit"),
        ("2024-03-05 12:00 CST", "time_format"),
        ("2024-02-30", "time_format"),
        ("now", "time_format"),
    ],
)
def test_an_unclear_time_names_the_setting(cell, setting):
    assert setting in read_times([cell])[0]


def test_the_settings_resolve_unclear_times():
    assert read_times(["05/03/2024 20:00"], time_format="%d/%m/%Y %H:%M") == [NOON]
    assert read_times(["24030520"], time_format="%y%m%d%H") == [NOON]
    assert read_times(["45356.8333333", "45356,8333333"], time_format="excel") == [NOON] * 2
    assert read_times(["2024030520"], time_unit="s")[0].year == 2034
    assert read_times(["60"], time_unit="s") == [datetime(1970, 1, 1, 0, 1, tzinfo=UTC)]


def test_the_day_is_that_of_the_configured_zone():
    instants = pa.array([datetime(2024, 3, 5, 15, 59), datetime(2024, 3, 5, 16)], times.INSTANT)
    days = times.local_days(instants, "Asia/Shanghai")
    assert days.to_pylist() == [date(2024, 3, 5), date(2024, 3, 6)]
