import re

import pandas as pd
import pytest

from gace_core import InputError, load_config
from gace_core.cli import main
from gace_core.commands.init.stage import init
from gace_core.config.presets import PRESETS
from tests.support.helpers import validated, write_log


def configured(folder, files):
    for name, content in files.items():
        (folder / name).write_text(content)
    said = init([str(path) for path in folder.iterdir()], str(folder / "gace.yaml"))
    return said, folder / "gace.yaml"


def test_each_file_gets_its_input_and_each_column_its_kind(tmp_path):
    write_log(tmp_path, impressions=300)
    config = load_config(configured(tmp_path, {})[1])
    for source in config.inputs():
        assert source.path == str(tmp_path / f"{source.table}.csv")
    ads = config.ads
    assert (ads.text, ads.categorical, ads.numeric) == (["title"], ["category"], ["price"])
    assert (config.users.categorical, len(config.inputs())) == (["city"], 4)


def test_headlines_from_templates_are_text_although_they_share_their_clauses(tmp_path):
    write_log(tmp_path, impressions=300)
    ads = pd.read_csv(tmp_path / "ads.csv")[["ad_id"]]
    offers = ["heute zum halben Preis", "jetzt Broschüre anfordern", "nur diese Woche gratis"]
    ads["Zeile"] = [f"Zelt{row // 3}, {offers[row % 3]}" for row in ads.index]
    config = load_config(configured(tmp_path, {"ads.csv": ads.to_csv(index=False)})[1])
    assert (config.ads.text, config.ads.tags) == (["Zeile"], [])


def test_a_short_vector_is_recognised(tmp_path):
    write_log(tmp_path, impressions=300)
    ads = pd.read_csv(tmp_path / "ads.csv")
    ads["image"] = [f"[0.{row}, -0.132, 0.64, 1.5]" for row in ads.index]
    config = load_config(configured(tmp_path, {"ads.csv": ads.to_csv(index=False)})[1])
    assert config.ads.vectors == ["image"]


@pytest.mark.parametrize(
    ("columns", "bids"),
    [
        (
            {"Max CPC": [0.4, 0.5, None], "cpm": [None, None, 3.5]},
            {"_cpc": "Max CPC", "_cpm": "cpm"},
        ),
        ({"cpc": [0.4, 0.5, None], "cpm": [None, None, 3.5]}, {"_cpc": "cpc", "_cpm": "cpm"}),
        ({"cpc": [0.4, 0.5, 0.6], "cpm": [1.5, 2.5, 3.5]}, {}),
        ({"target_cpa": ["auto", "low", "high"]}, {}),
    ],
)
def test_bids_are_told_from_what_was_paid(tmp_path, columns, bids):
    write_log(tmp_path, impressions=300)
    ads = pd.read_csv(tmp_path / "ads.csv")
    ads = ads.assign(**{name: (cells * len(ads))[: len(ads)] for name, cells in columns.items()})
    config = load_config(configured(tmp_path, {"ads.csv": ads.to_csv(index=False)})[1])
    assert config.ads.bids == bids
    assert not set(bids.values()) & set(config.ads.features().values())


def test_an_export_with_its_own_names_and_habits(tmp_path):
    log = "March\n\nVisitor ID;Creative;Seen;Reacted;dwell\n" + "u;7;2025-03-01 10:00;no;3.5\n" * 3
    ads = 'ID;Headline;"no: #1\u2028[x]";Preis;total_clicks\n'
    ads += "".join(f"{n};Rote Schuhe;a;{n},99;{n}\n" for n in range(3))
    said, path = configured(tmp_path, {"log-01.csv": log, "log-02.csv": log, "ads.csv": ads})
    config = load_config(path)
    assert config.impressions.path == str(tmp_path / "log-*.csv")
    assert config.impressions.columns.model_dump(exclude_none=True) == {
        "user_id": "Visitor ID",
        "ad_id": "Creative",
        "time": "Seen",
        "click": "Reacted",
    }
    assert not config.impressions.numeric
    assert (config.ads.columns.ad_id, config.ads.text) == ("ID", ["Headline"])
    assert config.ads.categorical == ["no: #1\u2028[x]"]
    assert (config.ads.numeric, config.ads.decimal) == (["Preis"], ",")
    assert "what happened later: ['total_clicks']" in said


def test_aliec_is_recognised_and_its_leaking_column_left_out(tmp_path):
    profile = ",".join(PRESETS["aliec"]["users"]["categorical"])
    files = {
        "a.csv": "user,time_stamp,adgroup_id,pid,nonclk,clk\n1,1494137644,1,430548_1007,1,0\n",
        "b.csv": "adgroup_id,cate_id,campaign_id,customer,brand,price\n1,2,3,4,NULL,170.0\n",
        "c.csv": f"userid,{profile} \n1,0,5,2,5,,3,0,3\n",
    }
    config = load_config(configured(tmp_path, files)[1])
    assert (config.timezone, config.impressions.features("categorical")) == ("Asia/Shanghai", {})
    assert (len(config.ads.categorical), len(config.users.categorical)) == (4, 8)


def test_what_cannot_be_guessed_is_left_to_do(tmp_path):
    files = {
        "x.inter": "user_id:token\titem_id:token\ttimestamp:token\n7\t8\t01/02/2025\n",
        "x.item": "item_id:token\ttitle:token_seq\n8\tRed shoes\n",
    }
    said, path = configured(tmp_path, files)
    assert "TO DO: column 'timestamp:token': day and month could be either way round" in said
    with pytest.raises(InputError, match="clicks alone"):
        load_config(path)


def test_refusals(tmp_path, capsys):
    pd.DataFrame({"ad_id": [1]}).to_parquet(tmp_path / "ads.parquet")
    with pytest.raises(InputError, match="no file at"):
        init([str(tmp_path / "absent")], str(tmp_path / "gace.yaml"))
    assert main(["init", "anything", "--out", str(tmp_path / "ads.parquet")]) == 2
    assert "exists" in capsys.readouterr().err


def test_a_log_of_hours_a_catalogue_without_a_header_and_prices_in_euros(tmp_path):
    files = {
        "log.csv": "id,click,hour,site_id,device_id,C14\n" + "1,0,14102100,home,u1,101\n" * 3,
        "ads.csv": "".join(f"N10{n};Red shoes size {n};{n},50 €\n" for n in range(4)),
    }
    said, path = configured(tmp_path, files)
    config = load_config(path, ["impressions.columns.ad_id=C14"])
    assert (config.impressions.columns.time, config.users) == ("hour", None)
    assert "%y%m%d%H" in said
    assert "has no header row" in said
    ads = config.ads
    assert (ads.header, ads.decimal) == (["column_1", "column_2", "column_3"], ",")
    assert [ads.columns.ad_id, *ads.text, *ads.numeric] == ads.header


def report(header, line, title="", footer=""):
    """Four ads on 20 days. `line` gets the fields of a row."""
    words = ["Rote Schuhe für dich", "Warme Socken im Winter", "Zelte für zwei", "Karten der Küste"]
    rows = [
        line.format(
            day=day, ad=7001 + ad, text=words[ad], group=f"Gruppe {ad // 2}", shown=shown,
            grouped=f"{shown:,}".replace(",", "."), reach=shown - 90 - day, clicks=clicks,
            rate=f"{100 * clicks / shown:.2f}".replace(".", ","), sales=clicks // 9,
        )
        for day in range(1, 21)
        for ad in range(4)
        for shown, clicks in [(900 + 173 * ad + 41 * day, 20 + (ad * 7 + day * 5) % 23)]
    ]  # fmt: skip
    return "\n".join([*title.splitlines(), header, *rows, footer])


REPORTS = {
    "Microsoft": (
        report(
            "TimePeriod,AccountId,AdGroupName,AdId,TitlePart1,Impressions,Clicks,DeviceType",
            '3/{day}/2025,55,{group},{ad},{text},"{shown}","{clicks}",Computer',
            title='"Report Name: Ads"\n"Report Time: 3/1/2025,3/20/2025"\n\n',
            footer='\n"©2025 Microsoft Corporation. All rights reserved. "',
        ),
        ["AdId", "TimePeriod", "Impressions", "Clicks", "TitlePart1"],
    ),
    "Google's API": (
        report(
            "segments.date,ad_group.id,ad_group_ad.ad.id,headline,metrics.impressions,metrics.clicks",
            "2025-03-{day:02},9,{ad},{text},{shown},{clicks}",
        ),
        ["ad_group_ad.ad.id", "segments.date", "metrics.impressions", "metrics.clicks", "headline"],
    ),
    "German, with a rate that tells the clicks from the cost": (
        report(
            "Tag;Anzeigen-ID;Anzeigentitel;Gruppe;Kosten;Einblendungen;Klicks;Klickrate",
            "{day:02}.03.2025;{ad};{text};{group};{clicks}0;{grouped};{clicks};{rate} %",
            title="Anzeigenbericht;;;;;;;\n1. März 2025, bis heute",
            footer="20.03.2025; --;Gesamt: Konto;;1;9.000;150;1,67 %",
        ),
        ["Anzeigen-ID", "Tag", "Einblendungen", "Klicks", "Anzeigentitel"],
    ),
    "Chinese, with reach and conversions and without ids": (
        report(
            "日期,标题,覆盖人数,展现量,点击量,转化数",
            "2025/3/{day},{text},{reach},{shown},{clicks},{sales}",
        ),
        ["标题", "日期", "展现量", "点击量", "标题"],
    ),
}


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_is_recognised_by_its_names_or_its_values(tmp_path, name):
    content, expected = REPORTS[name]
    said, path = configured(tmp_path, {"report.csv": content})
    config = load_config(path)
    columns = config.impressions.columns
    assert [columns.ad_id, columns.time, columns.count, columns.click, *config.ads.text] == expected
    assert columns.user_id is None
    assert set(re.findall(r"TO DO: (\S+ \S+)", said)) <= {"set `window`"}
    rows = validated(tmp_path / "report.csv", config.impressions)
    assert (len(rows), rows["reason"].count(), rows["count"].sum()) == (80, 0, 127_200)
    assert (str(rows["day"].min()), str(rows["day"].max())) == ("2025-03-01", "2025-03-20")
    header = next(line for line in content.splitlines() if expected[0] in line)
    listed = " ".join(said.replace("#", "").split())
    assert [column for column in re.split("[,;]", header) if column not in listed] == []


def test_a_guess_between_two_columns_of_clicks_is_left_to_do(tmp_path):
    content = report(
        "Päivä,Mainos,Näytöt,Kulut,Klikit", "2025-03-{day:02},{ad},{shown},{clicks}0,{clicks}"
    )
    said, _ = configured(tmp_path, {"report.csv": content})
    assert "which of ['Kulut', 'Klikit'] is the click?" in said


def test_a_report_without_days_is_to_be_downloaded_again(tmp_path):
    rows = "".join(f"Ad {n},100,{n},2025-03-01,2025-03-31\n" for n in range(4))
    header = "Ad name,Impressions,Link clicks,Reporting starts,Reporting ends\n"
    assert "the report again by day" in configured(tmp_path, {"meta.csv": header + rows})[0]


def test_an_unknown_breakdown_is_named_and_left_to_check(tmp_path):
    lines = report("Day,Ad ID,Impr.,Clicks,Shop", "2025-03-{day:02},{ad},{shown},{clicks},Oslo")
    both = lines + lines.replace("Oslo", "Lima").partition("\n")[2]
    said, path = configured(tmp_path, {"report.csv": both})
    assert "an ad's rows of one day differ in ['Shop']" in said
    with pytest.raises(InputError, match=r"impressions.breakdown is still \?\?\?"):
        load_config(path)


def test_a_configuration_is_written_whatever_is_found(tmp_path):
    said, path = configured(tmp_path, {"log.csv": "wer,was\nanna,schuhe\nben,zelt\n"})
    for role in ("ad_id", "time", "the click"):
        assert f"TO DO: no column looks like {role}" in path.read_text()
    assert "['wer', 'was']" in said


def test_a_log_in_another_language_finds_its_ads_in_the_catalogue(tmp_path):
    log = "".join(f"n{n % 7},A{n % 4},2025-03-01 10:{n:02},{int(n % 5 == 0)}\n" for n in range(40))
    ads = "".join(f"Schuhe in Größe {n},A{n}\n" for n in range(5))
    files = {"a.csv": f"Nutzer,Anzeige,Zeit,Klick\n{log}", "b.csv": f"Titel,Nummer\n{ads}"}
    said, path = configured(tmp_path, files)
    config = load_config(path)
    columns = config.impressions.columns
    assert (columns.ad_id, columns.time, columns.click) == ("Anzeige", "Zeit", "Klick")
    assert (config.ads.columns.ad_id, config.ads.text) == ("Nummer", ["Titel"])
    assert "['Nutzer']" in said


def test_a_column_that_varies_only_near_the_end_is_not_called_constant(tmp_path):
    ads = pd.DataFrame({"ad_id": range(100_000), "brand": "Acme", "shop": "Oslo"})
    ads.loc[99_950, "brand"] = "Zenith"
    log = "user_id,ad_id,time,click\nu,1,1700000000,0\n"
    said, path = configured(tmp_path, {"ads.csv": ads.to_csv(index=False), "log.csv": log})
    assert load_config(path).ads.categorical == ["brand"]
    assert "the same in every row: ['shop']" in said


def test_a_file_of_clicks_gets_its_own_section(tmp_path):
    shown = "".join(f"i{n},u{n},a{n % 2},{1700000000 + n}\n" for n in range(9))
    files = {
        "shown.csv": f"impression_id,user_id,ad_id,time\n{shown}",
        "clicks.csv": "imp_id,clicked_at\ni3,1700000009\n",
    }
    said, path = configured(tmp_path, files)
    clicks = load_config(path).clicks
    assert (clicks.columns.impression_id, clicks.columns.time) == ("imp_id", "clicked_at")
    assert "TO DO" not in said


def test_an_orders_file_becomes_the_conversions_and_a_slot_the_position(tmp_path):
    log = "impression_id,user_id,ad_id,time,position,click\n"
    log += "".join(f"i{n},u{n},a{n % 3},2025-03-01 10:00,{1 + n % 4},{n % 2}\n" for n in range(30))
    orders = "click_id;ordered_at;Revenue\ni1;2025-03-02 10:00;19,90\ni3;2025-03-02 11:00;5,00\n"
    config = load_config(configured(tmp_path, {"log.csv": log, "orders.csv": orders})[1])
    assert config.impressions.columns.position == "position"
    assert config.conversions.columns.model_dump(exclude_none=True) == {
        "impression_id": "click_id",
        "time": "ordered_at",
        "value": "Revenue",
    }
    assert list(validated(tmp_path / "orders.csv", config.conversions)["value"]) == [19.9, 5]


def test_a_report_keeps_its_conversions_their_value_and_its_cost(tmp_path):
    report = "Day,Ad ID,Impr.,Clicks,Cost,Conversions,Conv. value\n"
    report += "".join(f'2025-03-0{day},7,"1,820",61,24.40,2.5,"1,050.00"\n' for day in range(1, 6))
    source = load_config(configured(tmp_path, {"report.csv": report})[1]).impressions
    row = validated(tmp_path / "report.csv", source).iloc[0]
    assert (row["cost"], row["conversions"], row["value"], row["reason"]) == (24.4, 2.5, 1050, None)
