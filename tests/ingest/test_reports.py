"""Reports as platforms and their connectors give them."""

import re

import pandas as pd
import pytest

from gace_core import InputError, load_config
from gace_core.commands.init.stage import init
from gace_core.config.inputs import ImpressionsInput
from gace_core.ingest.stage import ingest
from gace_core.warehouse.log_rows import read_log
from tests.support.helpers import ROOT, configure, table, validated

REPORTS = ROOT.parent / "shared/reports"
COLUMNS = {
    "user_id": None,
    "page_id": None,
    "ad_id": "Ad",
    "time": "Day",
    "count": "Shown",
    "click": "Clicks",
}
HEADER = "Day,Ad,Campaign,Shown,Clicks"
ROWS = ["2025-03-01,Red shoes,Spring,100,5", "2025-03-01,Blue socks,Spring,50,1"]
# The settings without which a case's own configuration is refused, and the message that names them.
NEEDS = {
    "airbyte-append": "impressions.latest_by",
    "fivetran-history": "latest_by",
    "meta-xlsx": "id of several columns",
    "event-type-rows": "not 0/1",
}


@pytest.mark.skipif(not REPORTS.exists(), reason="../shared/reports is absent")
@pytest.mark.parametrize("case", sorted(path.name for path in REPORTS.glob("*/")))
def test_a_public_form_gives_its_values_with_the_configuration_of_init(spark, tmp_path, case):
    expected = (REPORTS / case / "EXPECTED.md").read_text()
    names = re.findall(r"gace init (.*?) --out", expected)[0].split()
    said = init([str(REPORTS / case / name) for name in names], str(tmp_path / "gace.yaml"))
    assert "TO DO" not in said
    config = load_config(tmp_path / "gace.yaml")
    ingest(spark, config)
    log, ads = table(spark, config, "impressions"), table(spark, config, "ads")
    facts = f"{log['click'].sum()} clicks, 6 ads"
    if "count" in log:
        facts = f"{len(log)} rows, {log['count'].sum()} impressions, {facts}"
    else:
        facts = f"{len(log)} impressions, {facts}, {log['user_id'].nunique()} users"
    assert f"{facts}, no rejects" in expected
    assert set(log["ad_id"]) == set(ads["ad_id"])
    assert (len(ads), len(table(spark, config, "rejects"))) == (6, 0)
    assert "First draft" not in ads.to_string()
    if "first day" in expected:
        assert f"first day {log['day'].min()}, last {log['day'].max()}" in expected
    given = load_config(REPORTS / case / "gace.yaml", [f"warehouse={tmp_path}/other"])
    if case in NEEDS:
        with pytest.raises(InputError, match=NEEDS[case]):
            ingest(spark, given)
    else:
        # The case's own configuration names no cost or conversions.
        assert given.impressions.roles.items() <= config.impressions.roles.items()


def rows_of(folder, lines, header=HEADER, **settings):
    (folder / "report.csv").write_text("\n".join([header, *lines]) + "\n")
    rows = validated(folder / "report.csv", ImpressionsInput(path="", columns=COLUMNS, **settings))
    return [row.reason or (row.ad_id, row.count, row.click) for row in rows.itertuples()]


@pytest.mark.parametrize(
    "added",
    [
        ["2025-03-01,Total: Account, --,150,6", "2025-03-01,Total: Search, --,90,2"],
        ["2025-03-01,Gesamt: Konto,,150,6"],
        ["2025-03-01, --,Total: Search,90,2"],
        ["2025-03-01,Total,Spring,150,6"],
        ["2025-03-01,,,150,6"],
        ["2025-02-01,,,150,6"],
        [",Total of all ads,,150,6"],
        ["", "©2025 The platform. All rights reserved.", "Made on 3 March"],
        ["Figures may be late,,,,"],
    ],
)
def test_sums_and_footers_are_neither_ads_nor_bad_rows(tmp_path, added):
    assert rows_of(tmp_path, [*ROWS, *added]) == rows_of(tmp_path, ROWS)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("2025-03-02,Tent,Spring,30,", ("Tent", 30, 0)),
        ("2025-03-02,Tent,Spring,30, --", ("Tent", 30, 0)),
        ("2025-03-02,Tent,Spring,,", ("Tent", 0, 0)),
        ("2025-03-02,Tent,Spring,0,7", ("Tent", 0, 7)),
        ("2025-03-02,Tent,Spring,1,2", ("Tent", 1, 2)),
        ("2025-03-01,Total: comfort,Spring,900,1", ("Total: comfort", 900, 1)),
        ("2025-03-01,Total comfort,,9,1", ("Total comfort", 9, 1)),
        ("2025-03-02,Tent,Spring,30,#N/A", "column 'Clicks': missing"),
        ("2025-03-02,Tent,Spring,,7", "column 'Shown': missing"),
        (
            "2025-03-02,Tent,Spring,2,70",
            "column 'Clicks': more clicks than 'Shown' has impressions",
        ),
        ("2025-03-01,,Spring,20,1", "column 'Ad': missing"),
        ("half a headline", "1 fields where the header has 5"),
    ],
)
def test_a_platforms_conventions_are_read_and_real_faults_are_not(tmp_path, line, expected):
    assert rows_of(tmp_path, [line, *ROWS]) == [expected, *rows_of(tmp_path, ROWS)]


def test_a_sum_by_device_is_no_ad_in_the_log_or_in_the_ads_that_it_describes(tmp_path):
    lines = [
        "Day,Ad,Device,Shown,Clicks",
        "2025-03-01,Tent,Phone,9,1",
        "2025-03-01,Total: Search,Phone,9,1",
    ]
    (tmp_path / "report.csv").write_text("\n".join(lines))
    config = configure(
        tmp_path, impressions={"path": "report.csv", "columns": COLUMNS}, ads={"text": ["Ad"]}
    )
    for source in config.inputs():
        assert validated(source.path, source)["ad_id"].tolist() == ["Tent"]


def test_where_chooses_rows_and_an_id_may_have_several_columns(tmp_path):
    lines = ["2025-03-01,a|,b,1,0,TRUE", "2025-03-01,a,|b,2,0,true", "never,a,b,3,0,false"]
    (tmp_path / "report.csv").write_text("\n".join([f"{HEADER},live", *lines]))
    columns = COLUMNS | {"ad_id": ["Ad", "Campaign"]}
    source = ImpressionsInput(path="", columns=columns, where={"Live": True})
    assert validated(tmp_path / "report.csv", source)["ad_id"].tolist() == ["a|| | b", "a | ||b"]


class Account:
    def __init__(self, spark, folder, header=HEADER, **settings):
        self.spark, self.folder, self.header = spark, folder / "reports", header
        self.folder.mkdir()
        log = {"path": "reports", "columns": COLUMNS} | settings
        self.config = configure(folder, impressions=log, ads=None)

    def deliver(self, **reports):
        """Return each ad's impressions once these are stored."""
        for name, lines in reports.items():
            (self.folder / f"{name}.csv").write_text("\n".join([self.header, *lines]) + "\n")
        ingest(self.spark, self.config)
        return self.stored().groupby("ad_id")["count"].sum().to_dict()

    def stored(self):
        return table(self.spark, self.config, "impressions")


def test_rows_of_one_ad_and_day_add_up_only_where_a_known_column_tells_them_apart(spark, tmp_path):
    account = Account(spark, tmp_path)
    lines = ["2025-03-01,a,Spring,10,1", "2025-03-01,a,Summer,20,1", "2025-03-02,a,Spring,0,4"]
    advice = r"(?s)first.csv rows 2 and 3: ad 'a'.*breakdown.*latest_by.*several columns"
    with pytest.raises(InputError, match=advice):
        account.deliver(first=lines)
    account.config = load_config(tmp_path / "gace.yaml", ["impressions.breakdown=[campaign]"])
    assert account.deliver() == {"a": 30}
    # The click on the day without impressions is stored, but is no rate to learn.
    assert account.stored()["click"].sum() == 6
    assert read_log(spark, account.config).toPandas()["click"].tolist() == [1, 1]


def test_the_latest_sync_counts_in_whichever_file_and_order_it_comes(spark, tmp_path):
    account = Account(spark, tmp_path, "Day,Ad,Device,Shown,Clicks,Synced", latest_by="Synced")
    first = [
        "2025-03-01,a,phone,12,1,2025-03-03T01:00Z",
        "2025-03-01,a,phone,10,1,2025-03-02T01:00Z",
        "2025-03-01,a,tablet,100,1,2025-03-02T01:00Z",
    ]
    assert account.deliver(first=first) == {"a": 112}
    older, newer = (
        "2025-03-01,a,phone,9,1,2025-03-01T23:00Z",
        "2025-03-01,a,tablet,200,1,2025-03-04",
    )
    assert account.deliver(second=[older, newer]) == {"a": 212}
    with pytest.raises(InputError, match="with the same 'Synced'"):
        account.deliver(third=[newer, newer.replace("200", "300")])


def test_a_rewritten_report_takes_back_a_lost_ad_but_a_cut_one_takes_back_nothing(spark, tmp_path):
    account = Account(spark, tmp_path)
    lines = [f"2025-03-0{day},{ad},Spring,10,1" for day in (1, 3, 4) for ad in "abcd"]
    lines.insert(4, "2025-03-02,d,Spring,10,1")
    assert account.deliver(report=lines) == {"a": 30, "b": 30, "c": 30, "d": 40}
    assert account.deliver(report=lines[:-1]) == {"a": 30, "b": 30, "c": 30, "d": 40}
    without_d = [line for line in lines if ",d," not in line]
    assert account.deliver(report=without_d) == {"a": 30, "b": 30, "c": 30}
    assert account.deliver(report=without_d[:3] + without_d[4:]) == {"a": 20, "b": 30, "c": 30}


def test_the_order_of_day_and_month_carries_over_to_files_that_do_not_show_it(spark, tmp_path):
    account = Account(spark, tmp_path)
    with pytest.raises(InputError, match='"%d/%m/%Y" if the day is first'):
        account.deliver(first=["03/04/2025,a,Spring,10,1"])
    account.deliver(second=["03/31/2025,a,Spring,10,1"])
    account.deliver(third=["04/01/2025,a,Spring,10,1"])
    days = pd.to_datetime(account.stored()["day"]).dt.strftime("%b %d")
    assert sorted(days) == ["Apr 01", "Mar 04", "Mar 31"]
    with pytest.raises(InputError, match=r"fourth\.csv has dates with the day first"):
        account.deliver(fourth=["04/13/2025,a,Spring,10,1", "14/04/2025,a,Spring,10,1"])
