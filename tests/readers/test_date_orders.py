import re

import pyarrow as pa
import pytest

from gace_core.config.inputs import ImpressionsInput
from gace_core.readers.times import parse_times


def parsed(cells, **settings):
    return parse_times(pa.array(cells), ImpressionsInput(path="", **settings), "UTC")


def read(cells, **settings):
    return [time and f"{time:%F %T}" for time in parsed(cells, **settings).values.to_pylist()]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["05/03/2025", "13/03/2025"], "2025-03-05 00:00:00"),
        (["05/03/2025", "3/13/2025"], "2025-05-03 00:00:00"),
        (["5.3.2025 9:05", "31.3.2025 10:00"], "2025-03-05 09:05:00"),
        (["5/3/2025, 1:05:09 PM", "5/13/2025, 1:05:09 PM"], "2025-05-03 13:05:09"),
        (["05-03-2025 10:00:00+02:00", "13-03-2025"], "2025-03-05 08:00:00"),
        (["5/3/25", "5/13/25"], "2025-05-03 00:00:00"),
        (["05/05/2025"], "2025-05-05 00:00:00"),
        (["05/03/2025", "06/03/2025"], None),
        # These may begin with their year.
        (["25/03/13", "25/03/14"], None),
    ],
)
def test_one_date_settles_the_order_of_its_column(cells, expected):
    assert read(cells)[0] == expected


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("05.03.2025", "2025-03-05 00:00:00"),
        ("5/3/25 9:05", "2025-03-05 09:05:00"),
        ("05-03-2025, 01:05:09.250 PM", "2025-03-05 13:05:09"),
        ("05/03/2025 10:00:00 +0200", "2025-03-05 08:00:00"),
        ("05/03/2025 10:00 UTC", "2025-03-05 10:00:00"),
    ],
)
def test_the_advised_pattern_reads_the_users_own_value(cell, expected):
    advice = next(cause for cause, rows in parsed([cell]).faults.items() if rows[0])
    day_first, month_first = re.findall('"(.*?)"', advice)
    assert read([cell], time_format=day_first) == [expected]
    assert read([cell], time_format=month_first) == [expected.replace("03-05", "05-03")]
