import json

import numpy as np
import pandas as pd
import pytest

from gace_core import InputError, load_config
from gace_core.commands.forget import forget
from gace_core.config.presets import PRESETS
from gace_core.ingest.stage import ingest
from gace_core.warehouse.tables import IS_DROPPED, Warehouse, listed
from tests.support.helpers import configure, fail_after_commit, table

HEADER = "user_id,ad_id,page_id,time,click,id\n"


def write(folder, name, *rows):
    """Each row is (user, second, click), and may end with an impression id."""
    lines = [f"{u},a,home,{1_700_000_000 + s},{c},{''.join(rest)}\n" for u, s, c, *rest in rows]
    (folder / "logs" / name).write_text(HEADER + "".join(lines))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "ads.csv").write_text("ad_id,title\nb,Boots\n")
    return tmp_path


def ingested(spark, config):
    summary = ingest(spark, config, [config.impressions])
    rows = table(spark, config, "impressions")
    return sorted(zip(rows["user_id"], rows["click"], strict=True)), str(summary)


def test_rejects_are_kept_and_counted_and_too_many_change_nothing(spark, folder):
    good = [(f"u{number}", number, 0) for number in range(199)]
    write(folder, "1.csv", *good, good[0], ("bad", 0, "maybe"))
    (folder / "ads.csv").write_text(
        "ad_id,title\nb,Boots\nb,Boots\nc,Cap\nc,Coat\n" + "".join(f"x{n},X\n" for n in range(300))
    )
    config = configure(folder, ["ads.text=[title]"], impressions={"path": "logs"})
    summary = str(ingest(spark, config))
    assert "201 rows read, 1 rejected" in summary
    assert "304 rows read, 2 rejected, 1 repeated rows collapsed" in summary
    impressions = table(spark, config, "impressions")
    # Ad "a" is not in the catalogue, and the column "id" is not configured.
    assert (len(impressions), set(impressions["ad_id"])) == (200, {"a"})
    assert "id" not in impressions
    assert len(table(spark, config, "ads")) == 301
    rejects = table(spark, config, "rejects").sort_values(["input", "row"])
    assert "`latest_by`" in rejects["reason"].iloc[0]
    rejects["reason"] = rejects["reason"].str.split(".").str[0]
    assert rejects[["row", "reason"]].to_numpy().tolist() == [
        [4, "column 'ad_id': rows with this id differ"],
        [5, "column 'ad_id': rows with this id differ"],
        [202, "column 'click': not 0/1, true/false or yes/no"],
    ]
    assert json.loads(rejects["record"].iloc[-1])["click"] == "maybe"

    def stored():
        return {path: path.read_bytes() for path in (folder / "warehouse").rglob("*.json")}

    before = stored()
    write(folder, "2.csv", ("fine", 1, 1))
    (folder / "ads.csv").write_text("ad_id,title\nb,Boots\n,Nameless\n")
    with pytest.raises(InputError, match=r"(?s)1 of 2 rows.*'ad_id': missing.*ads\.csv row 3"):
        ingest(spark, config)
    (folder / "ads.csv").write_text('ad_id,title\nb,"Boots\nc,Cap\n')
    with pytest.raises(InputError, match=r"ads\.csv line 2: broken quoting"):
        ingest(spark, config)
    assert stored() == before


def test_the_ledger(spark, folder):
    config = configure(folder, impressions={"path": "logs/*.csv"})
    write(folder, "1.csv", ("ann", 1, 0))
    write(folder, "2.csv", ("bob", 2, 0))
    assert ingested(spark, config)[0] == [("ann", 0), ("bob", 0)]

    write(folder, "copy.csv", ("ann", 1, 0))
    assert "up to date" in str(ingest(spark, config, [config.impressions]))

    (folder / "logs" / "1.csv").unlink()
    (folder / "logs" / "copy.csv").unlink()
    write(folder, "2.csv", ("bob", 2, 1), ("cy", 3, 0))
    assert ingested(spark, config)[0] == [("ann", 0), ("bob", 1), ("cy", 0)]

    write(folder, "2.csv")
    with pytest.raises(InputError, match=r"2\.csv has been rewritten without rows"):
        ingested(spark, config)

    moved = configure(folder, ["timezone=Asia/Tokyo"], impressions={"path": "logs/*.csv"})
    with pytest.raises(InputError, match=r"is no longer at impressions\.path"):
        ingest(spark, moved)


def test_a_crash_after_the_commit_neither_doubles_nor_strands_rows(spark, folder, monkeypatch):
    config = configure(folder, impressions={"path": "logs"})
    write(folder, "1.csv", ("ann", 1, 0))
    ingested(spark, config)
    write(folder, "2.csv", ("bob", 2, 0))
    write(folder, "3.csv", ("cy", 3, 0), ("cy", 3, 0))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        fail_after_commit(patch)
        ingested(spark, config)
    assert len(table(spark, config, "impressions")) == 4
    write(folder, "2.csv", ("bob", 2, 1))
    assert ingested(spark, config)[0] == [("ann", 0), ("bob", 1), ("cy", 0), ("cy", 0)]


def test_the_latest_row_of_an_impression_id_wins_and_of_one_time_the_click(spark, folder):
    config = configure(folder, impressions={"path": "logs", "columns": {"impression_id": "id"}})
    write(
        folder,
        "z.csv",
        ("ann", 5, 0, "i1"),
        ("bob", 5, 1, "i2"),
        ("bob", 5, 0, "i2"),
        ("cy", 1, 0, "i3"),
    )
    assert ingested(spark, config)[0] == [("ann", 0), ("bob", 1), ("cy", 0)]
    write(folder, "a.csv", ("ann", 10**6, 1, "i1"), ("bob", 4, 0, "i2"), ("cy", 1, 1, "i3"))
    assert ingested(spark, config)[0] == [("ann", 1), ("bob", 1), ("cy", 1)]
    forget(spark, config, source=str(folder / "logs/a.csv"))
    assert ingested(spark, config)[0] == [("ann", 0), ("bob", 1), ("cy", 0)]

    (folder / "logs/list.csv").write_text(HEADER + "u,a,p,1700000000,0,7\nu,b,p,1700000000,1,7\n")
    with pytest.raises(InputError, match=r"'id' is no impression_id.*one id names several ads"):
        ingested(spark, config)


@pytest.mark.spark
def test_a_source_table_that_drops_old_days_keeps_them_and_a_dataframe_does_not(spark, folder):
    def deliver(view, days):
        rows = spark.range(100 * days.start, 100 * days.stop).selectExpr(
            *("id AS user_id", "1 AS ad_id", "1 AS page_id", "0 AS click"),
            "1700006400 + 864 * id AS time",
        )
        rows.createOrReplaceTempView(view)
        config = configure(folder, [f"warehouse={view}"], impressions={"path": f"table:{view}"})
        stored = len(ingested(spark, config)[0])
        spark.catalog.dropTempView(view)
        return stored

    assert [deliver("log", range(0, 2)), deliver("log", range(1, 3))] == [200, 300]
    assert [deliver("gace_impressions", days) for days in (range(0, 2), range(1, 3))] == [200, 200]


@pytest.mark.parametrize("kept", [slice(10), slice(None, None, 20)], ids=["start", "sample"])
def test_a_log_that_is_cut_to_a_twentieth_is_refused_and_then_loses_nothing(spark, folder, kept):
    config, rows = (
        configure(folder, impressions={"path": "logs"}),
        [(n, 999 * n, 0) for n in range(200)],
    )
    write(folder, "1.csv", *rows)
    ingested(spark, config)
    write(folder, "1.csv", *rows[kept])
    with pytest.raises(InputError, match=r"1\.csv has 10 of its 200 rows"):
        ingested(spark, config)
    ingest(spark, config, [config.impressions], accept=True)
    assert len(table(spark, config, "impressions")) == 200


def test_ordinary_churn_passes_and_a_change_of_all_ids_does_not(spark, folder):
    config = configure(folder)

    def listed(ids):
        (folder / "ads.csv").write_text("\n".join(["ad_id", *map(str, ids), ""]))
        return ingest(spark, config, [config.ads])

    listed(range(100))
    assert "85 rows read" in str(listed(range(30, 115)))
    with pytest.raises(InputError, match="only 0 of the 85 ads"):
        listed(range(1000, 1085))


def test_delta_is_read_as_one_snapshot(spark, folder):
    def save(user):
        rows = pd.DataFrame({"user_id": [user], "click": True})
        frame = spark.createDataFrame(rows).selectExpr(
            "*", "named_struct('id', 7) AS ad", "timestamp'2024-03-05 23:00:00Z' AS Time"
        )
        frame.write.format("delta").mode("overwrite").save(f"file://{folder}/source")

    save("deleted")
    save("ann")
    single_page = {"columns": {"page_id": None, "ad_id": "ad.id"}}
    config = configure(
        folder, ["timezone=Asia/Tokyo"], impressions={"path": "source"} | single_page
    )
    assert ingested(spark, config)[0] == [("ann", 1)]
    row = Warehouse(config.warehouse).table("impressions").read(spark).first()
    assert (row.ad_id, row.page_id, str(row.day)) == ("7", "all", "2024-03-06")
    with pytest.raises(InputError, match="part of the Delta table"):
        ingest(spark, configure(folder, impressions={"path": "source/*.parquet"} | single_page))


def test_negatives_are_ads_clicked_earlier_on_the_page(spark, folder):
    clicks = pd.DataFrame({"user_id": "u", "time": 1_700_000_000 + np.arange(200) // 2})
    clicks["ad_id"], clicks["page_id"] = np.arange(200) // 8, np.resize(["a", "a", "b"], 200)
    source = {"path": "logs", "columns": {"click": None}, "negatives": 3}
    for name, rows in {"1.csv": clicks[:180], "2.csv": clicks[180:]}.items():
        rows.to_csv(folder / "logs" / name)
        ingested(spark, config := configure(folder, impressions=source))
    rows = table(spark, config, "impressions").astype({"ad_id": int})
    real, made_up = rows[rows["click"] == 1], rows[rows["click"] == 0]
    assert len(real) == 200
    assert 480 < len(made_up) <= 600
    firsts = real.groupby(["page_id", "ad_id"])["time"].min().rename("first")
    assert made_up.join(firsts, on=["page_id", "ad_id"]).eval("first < time").all()
    assert made_up[made_up["source_file"].str.endswith("2.csv")]["ad_id"].min() < 5

    # An overlapping export, and two days on new ads, whose negatives must be as young.
    later = clicks[:50].eval("time = time + 2 * 86400").eval("ad_id = ad_id + 100")
    pd.concat([clicks[150:], later]).to_csv(folder / "logs/3.csv")
    ingested(spark, config)
    now = table(spark, config, "impressions").astype({"ad_id": int})
    is_later = now["day"] > rows["day"].max()
    assert (now["click"].sum(), (~is_later).sum()) == (250, len(rows))
    assert now.loc[is_later, "ad_id"].min() == 100


def test_every_row_is_kept_replaced_or_rejected(spark, folder):
    random, size = np.random.default_rng(0), 3000

    ids = random.integers(2000, size=size)

    def spoilt(cells, *faults):
        return np.where(random.random(size) < 0.05, random.choice(faults, size), cells.astype(str))

    rows = pd.DataFrame(
        {
            "user_id": spoilt(random.integers(50, size=size), "1.2E+19"),
            "ad_id": spoilt(ids % 50, "1.2E+19", " "),
            "page_id": random.choice(["a", 'b,"c"', "d\ne"], size),
            "time": spoilt(
                1_700_000_000 + random.permutation(size), "soon", "01/02/2024", "2099-01-01"
            ),
            "click": spoilt(random.integers(2, size=size), "2", "maybe"),
            "id": ids.astype(str),
        }
    )
    rows[:1000].to_csv(folder / "logs/a.tsv.gz", sep="\t", index=False)
    rows[1000:2000].to_json(folder / "logs/b.jsonl", orient="records", lines=True)
    rows[2000:].to_parquet(folder / "logs/c.parquet")
    source = {"path": "logs", "columns": {"impression_id": "id"}}
    config = configure(folder, ["ingest.max_rejects=0.5"], impressions=source)
    summary = ingested(spark, config)[1]

    is_number = rows[["user_id", "ad_id", "time"]].apply(lambda cells: cells.str.isdigit())
    usable = rows[is_number.all(axis=1) & rows["click"].isin(["0", "1"])]
    latest = usable.sort_values(["click", "time"]).drop_duplicates("id", keep="last")
    rejected, replaced = size - len(usable), len(usable) - len(latest)
    assert f"3,000 rows read, {rejected} rejected, {replaced:,} of them repeats" in summary
    assert len(table(spark, config, "rejects")) == rejected
    kept = table(spark, config, "impressions")[["impression_id", "user_id", "ad_id", "page_id"]]
    assert sorted(kept.values.tolist()) == sorted(latest[["id", *kept.columns[1:]]].values.tolist())


@pytest.mark.parametrize(
    ("marker", "kind"),
    [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_the_files_of_another_table_format_are_refused(spark, folder, marker, kind):
    write(folder, "1.csv", ("ann", 1, 0))
    (folder / "logs" / marker).parent.mkdir()
    (folder / "logs" / marker).write_text("{}")
    with pytest.raises(InputError, match=f"part of the {kind} table.*table:NAME"):
        ingest(spark, configure(folder, impressions={"path": "logs/*.csv"}))


def test_an_ad_has_one_bid_and_that_is_no_feature(spark, tmp_path):
    rows = ["a,400000,,0.1", "b,0,20,0.2", "c,,,0.3", "both,1,1,0.4", "negative,,-1,0.5"]
    (tmp_path / "ads.csv").write_text("\n".join(["ad_id,max_cpc,target,cpc", *rows]))
    ads = {"path": "ads.csv", "columns": {"cpc": "max_cpc", "cpa": "target"}}
    ads |= {"micros": ["max_cpc"], "numeric": ["cpc"]}
    config = configure(tmp_path, ["ingest.max_rejects=0.5"], ads=ads)
    ingest(spark, config, [config.ads])
    stored = table(spark, config, "ads").sort_values("ad_id")[["_cpc", "_cpa", "cpc"]]
    np.testing.assert_allclose(stored, [[0.4, np.nan, 0.1], [0, 20, 0.2], [np.nan, np.nan, 0.3]])
    reasons = " ".join(table(spark, config, "rejects")["reason"])
    assert "more than one bid" in reasons
    assert "'target': not between 0" in reasons


def test_mixed_currencies_and_oversized_rows_are_refused(spark, folder):
    config = configure(folder, ["ads.numeric=[price]", "ads.text=[title]"])
    (folder / "ads.csv").write_text("ad_id,title,price\n1,a,9 USD\n2,b,9 EUR\n")
    with pytest.raises(InputError, match=r"'price' has amounts in EUR .* and in USD"):
        ingest(spark, config, [config.ads])
    # The broken end of the file is never reached.
    rows = "".join(f"{number},{'x' * 100_001},1\n" for number in range(100))
    (folder / "ads.csv").write_text(f'ad_id,title,price\n{rows}1,"open')
    with pytest.raises(InputError, match="most rows before it: column 'title': longer than"):
        ingest(spark, config, [config.ads])
    assert not list((folder / "warehouse").rglob("*.parquet*"))


def test_a_set_of_aliecs_shape(spark, tmp_path):
    profile = ",".join(PRESETS["aliec"]["users"]["categorical"])
    files = {
        "raw_sample.csv": "user,time_stamp,adgroup_id,pid,nonclk,clk\n"
        "581738,1494086399,1,430548_1007,1,0\n449818,1494086400,3,430539_1007,0,1\n",
        "ad_feature.csv": "adgroup_id,cate_id,campaign_id,customer,brand,price\n"
        "1,6406,83237,1,NULL,170.0\n3,392,83237,1,95471,99999999.0\n",
        "user_profile.csv": f"userid,{profile} \n581738,0,5,2,5,,3,0,3\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "gace.yaml").write_text("{preset: aliec, warehouse: warehouse}")
    ingest(spark, config := load_config(tmp_path / "gace.yaml"))
    log = table(spark, config, "impressions").sort_values("time").astype({"day": str})
    assert log[["user_id", "ad_id", "page_id", "click", "day"]].values.tolist() == [
        ["581738", "1", "430548_1007", 0, "2017-05-06"],
        ["449818", "3", "430539_1007", 1, "2017-05-07"],
    ]
    ads = table(spark, config, "ads").sort_values("ad_id")
    assert ads[["brand", "price"]].values.tolist() == [[None, 170], ["95471", 99_999_999]]
    (user,) = table(spark, config, "users").itertuples()
    assert (user.pvalue_level, user.new_user_class_level) == (None, "3")


@pytest.mark.parametrize(
    ("added", "is_read_alone"),
    [
        (["x,Hat", "y,Cap"], True),
        (["x,Hat", "x,Hat"], False),
        (["x,Hat", "7,Boots 7"], False),
        (["x,Hat", "7,Another title"], False),
        (["x,Hat", ",No id"], False),
        ([f"x{number},Hat" for number in range(40)], False),
    ],
)
def test_a_file_that_joins_a_catalogue_gives_what_reading_all_files_would(
    spark, folder, added, is_read_alone
):
    (folder / "ads").mkdir()
    source = {"path": "ads", "text": ["title"]}
    first = [f"{number},Boots {number}" for number in range(300)]
    config = configure(folder, ads=source)
    for name, rows in enumerate([first, added, ["7,Boots 7"] * (not is_read_alone) or ["z,Bag"]]):
        (folder / f"ads/{name}.csv").write_text("\n".join(["ad_id,title", *rows, ""]))
        summary = ingest(spark, config, [config.ads])
        assert ("stored before" in str(summary)) == (is_read_alone and name > 0)
    assert not ingest(spark, config, [config.ads]).outputs
    whole = config.model_copy(update={"warehouse": str(folder / "whole")})
    ingest(spark, whole, [whole.ads])
    for name in ("ads", "rejects"):
        stored = (
            listed(Warehouse(one.warehouse).table(name).read(spark)) for one in (config, whole)
        )
        tables = (
            rows.drop(IS_DROPPED).toPandas().astype(str).to_numpy().tolist() for rows in stored
        )
        assert sorted(next(tables)) == sorted(next(tables))
