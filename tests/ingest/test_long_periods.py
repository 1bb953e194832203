"""Totals of weeks or longer periods are refused, and those of days and hours are not."""

from datetime import date, timedelta

import pandas as pd
import pytest

from gace_core import InputError
from gace_core.commands.init.stage import init
from gace_core.config.inputs import ImpressionsInput
from gace_core.ingest.long_periods import weekly_or_monthly
from gace_core.ingest.stage import ingest
from tests.support.helpers import configure, table, validated

COLUMNS = {
    "user_id": None,
    "page_id": None,
    "ad_id": "Ad",
    "count": "Impressions",
    "click": "Clicks",
}


def read(folder, header, *periods, **columns):
    lines = [f"{header},Ad,Impressions,Clicks", *(f"{period},a,900,9" for period in periods)]
    (folder / "report.csv").write_text("\n".join([*lines, ""]))
    source = ImpressionsInput(path="", columns=COLUMNS | {"time": header.split(",")[0]} | columns)
    return validated(folder / "report.csv", source, "Europe/Berlin")


@pytest.mark.parametrize(
    ("header", "period", "columns"),
    [
        ("Reporting starts,Reporting ends", "2025-03-01,2025-03-14", {}),
        ("date_start,date_stop", "2025-03-01,2025-03-02", {}),
        ("Start Date,End Date", '"Mar 01, 2025","Mar 07, 2025"', {}),
        ("start_time,end_time", "2025-03-01T00:00+01:00,2025-03-03T00:00+01:00", {}),
        ("Berichtsstart,Berichtsende", "2025-03-01,2025-03-14", {}),
        ("Day,Reporting ends", "2025-03-01,2025-03-14", {}),
        ("Day,Through", "2025-03-01,2025-03-14", {"end": "Through"}),
        ("Week", "2025-03-03", {}),
        ("segments.month", "2025-03-01", {}),
        ("Date", "2025-03-03 - 2025-03-09", {}),
    ],
)
def test_a_row_that_covers_more_than_a_day_is_refused(tmp_path, header, period, columns):
    with pytest.raises(
        InputError, match=r"row 2: .* only one day. Download the report again by day"
    ):
        read(tmp_path, header, period, **columns)


@pytest.mark.parametrize(
    ("header", "periods", "columns"),
    [
        ("Day", ["2025-03-01"], {}),
        ("Reporting starts,Reporting ends", ["2025-03-01,2025-03-01"], {}),
        ("Day,Start date,End date", ["2025-03-05,2025-01-01,2025-12-31"], {}),
        ("Day,Reporting starts,Reporting ends", ["2025-03-05,2025-03-01,2025-03-14"], {}),
        ("start_time,end_time", ["2024-10-27T00:00+02:00,2024-10-28T00:00+01:00"], {}),
        ("from,to", ["2025-03-01 23:00,2025-03-01 23:59:59"], {}),
        ("from,to", ["2025-03-01,2025-03-02", "2025-03-02,2025-03-03"], {}),
        ("Start date,End date", ["2025-03-01,2025-12-31"], {"end": "Start date"}),
    ],
)
def test_days_and_hours_pass_beside_any_other_dates(tmp_path, header, periods, columns):
    assert list(read(tmp_path, header, *periods, **columns)["reason"]) == [None] * len(periods)


@pytest.mark.parametrize(
    ("days", "period"),
    [
        ([0, 7], "a week"),
        ([0, 3, 10, 17], "a week"),
        ([0, 31], "a month"),
        ([0, 14, 28], "14 days"),
        ([0], None),
        ([0, 9], None),
        ([0, 1, 8], None),
    ],
)
def test_dates_alone_may_tell_the_period(days, period):
    dates = {"report.csv": [date(2025, 3, 1) + timedelta(day) for day in days]}
    alarms = weekly_or_monthly(dates, ImpressionsInput(path="report.csv"))
    assert [f"lie {period} apart" in str(alarm) for alarm in alarms] == [True] * bool(period)


def test_a_download_of_two_weeks_or_by_week_leaves_the_daily_reports_alone(spark, tmp_path):
    log = {"path": "reports", "columns": COLUMNS | {"time": "Reporting starts"}}
    config, days = (
        configure(tmp_path, impressions=log, ads=None),
        pd.date_range("2025-03-03", periods=14),
    )
    (tmp_path / "reports").mkdir()

    def save(name, starts, shown, **further):
        report = {"Reporting starts": starts, "Ad": "a", "Impressions": shown, "Clicks": 9}
        pd.DataFrame(report | further).to_csv(tmp_path / f"reports/{name}.csv", index=False)

    save("daily", days, 100, **{"Reporting ends": days})
    ingest(spark, config)
    save("other", days[:1], 1400, **{"Reporting ends": days[-1]})
    with pytest.raises(InputError, match=r"other.csv row 2: it runs from 2025-03-03 to 2025-03-16"):
        ingest(spark, config)
    assert "the report has no days" in init(
        [str(tmp_path / "reports/other.csv")], str(tmp_path / "new.yaml")
    )
    save("other", days[::7], 700)
    with pytest.raises(InputError, match=r"other.csv: its 2 dates lie a week apart"):
        ingest(spark, config)
    assert list(table(spark, config, "impressions")["count"]) == [100] * 14
