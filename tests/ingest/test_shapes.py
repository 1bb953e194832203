"""Logs of lists and of totals, and cells with tags."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gace_core import InputError, load_config
from gace_core.commands.forget import forget
from gace_core.commands.init.stage import init
from gace_core.config.inputs import ImpressionsInput
from gace_core.evaluate.methods.base import Method
from gace_core.ingest.stage import ingest
from gace_core.model.features.attributes import attribute_vectors
from gace_core.model.features.space import FeatureSpace, TagField
from gace_core.model.rankers.network import ClickNetwork
from tests.support.helpers import ROOT, all_rows, configure, prepared_for, table, validated

EBNERD = ROOT.parent / "shared/data/ebnerd"
TOTALS = {"user_id": None, "page_id": None, "count": "shown", "click": "clicks"}


def guessed(folder, *files):
    assert "TO DO" not in init(list(map(str, files)), str(folder / "gace.yaml"))
    return load_config(folder / "gace.yaml")


@pytest.mark.skipif(not EBNERD.exists(), reason="../shared/data/ebnerd is absent")
def test_ebnerds_lists_give_the_rows_of_its_impressions(tmp_path):
    tables = []
    for name in ("lists", "impressions"):
        (tmp_path / name).mkdir()
        source = guessed(tmp_path / name, EBNERD / f"{name}.parquet").impressions
        rows = validated(source.path, source)[
            ["request_id", "ad_id", "user_id", "page_id", "time", "click", "reason"]
        ]
        tables.append(rows.sort_values(["request_id", "ad_id"], ignore_index=True))
    pd.testing.assert_frame_equal(*tables)
    assert (len(rows), rows["reason"].count()) == (583_054, 0)


def test_minds_lists(tmp_path):
    lines = [
        "1\tU13\t11/11/2019 9:05:58 AM\tN5 N6\tN1-0 N2-1",
        "2\tU9\t11/12/2019 6:11:30 PM\t\tN2-0 N-3-0 N4-1",
    ]
    (tmp_path / "behaviors.tsv").write_text("\n".join(lines) + "\n")
    source = guessed(tmp_path, tmp_path / "behaviors.tsv").impressions
    rows = validated(source.path, source)
    assert rows[["request_id", "ad_id", "click"]].values.tolist() == [
        *(["1", "N1", 0], ["1", "N2", 1], ["2", "N2", 0], ["2", "N-3", 0], ["2", "N4", 1])
    ]
    assert str(rows["time"].max()) == "2019-11-12 18:11:30+00:00"


@pytest.mark.parametrize("shown", ["7 8", '"[7, 8]"', "7|8", """"['7', '8']\""""])
def test_a_list_is_a_request_and_a_click_outside_it_is_rejected(tmp_path, shown):
    (tmp_path / "log").write_text(
        f"user_id,time,ad_id,click\nu,1700000000,{shown},8\nu,1700000000,7,\nv,1700000000,7,9\n"
    )
    rows = validated(
        tmp_path / "log", ImpressionsInput(path="", lists=True, columns={"page_id": None})
    )
    assert rows[["ad_id", "click"]][:3].values.tolist() == [["7", 0], ["8", 1], ["7", 0]]
    assert rows["request_id"][0] == rows["request_id"][1] != rows["request_id"][2]
    assert rows["reason"].dropna().tolist() == [
        "column 'click': a clicked ad that 'ad_id' does not list"
    ]


def test_counts_and_their_faults(tmp_path):
    lines = [
        'a,2025-03-01,"1,200",3',
        "b,2025-03-01,2,30",
        "c,2025-03-01,1.200,3",
        "d,2025-03-01,2.5,0",
        "Total,,9,9",
    ]
    (tmp_path / "log").write_text("\n".join(["ad_id,time,shown,clicks", *lines]))
    rows = validated(tmp_path / "log", ImpressionsInput(path="", columns=TOTALS))
    assert rows.loc[0, ["count", "click", "reason"]].tolist() == [1200, 3, None]
    for reason, cause in zip(
        rows["reason"][1:],
        ["more clicks than 'shown'", "set `decimal`", "not a whole number"],
        strict=True,
    ):
        assert cause in reason


def test_a_later_report_replaces_the_totals_that_it_restates(spark, tmp_path):
    (tmp_path / "reports").mkdir()
    config = configure(
        tmp_path, impressions={"path": "reports", "columns": TOTALS}, ads={"categorical": ["brand"]}
    )

    def deliver(**reports):
        for name, rows in reports.items():
            lines = [f"{ad},2025-03-0{day},{shown},1,{name},d{shown}\n" for ad, day, shown in rows]
            (tmp_path / f"reports/{name}.csv").write_text(
                "ad_id,time,shown,clicks,brand,device\n" + "".join(lines)
            )
        ingest(spark, config)
        return table(spark, config, "impressions").groupby("ad_id")["count"].sum().to_dict()

    # Two rows of one ad and day add up over their devices.
    first = [("a", 1, 10), ("a", 1, 20), ("b", 1, 100)]
    assert deliver(first=first) == {"a": 30, "b": 100}
    assert deliver(second=[("a", 1, 35), ("a", 2, 5)]) == {"a": 40, "b": 100}
    assert table(spark, config, "ads").set_index("ad_id")["brand"].to_dict() == {
        "a": "second",
        "b": "first",
    }
    forget(spark, config, source=str(tmp_path / "reports/second.csv"))
    assert deliver() == {"a": 30, "b": 100}
    with pytest.raises(InputError, match=r"different totals.*impressions\.overlap"):
        deliver(third=[("a", 3, 1)], fourth=[("a", 3, 2)])


def test_a_log_and_its_totals_give_the_same_statistics_and_loss(spark, tmp_path):
    random, found = np.random.default_rng(0), []
    log = pd.DataFrame(
        {
            "ad_id": random.integers(8, size=4000),
            "time": 1_700_006_400 + 86_400 * random.integers(10, size=4000),
        }
    )
    log["click"] = (random.random(4000) < 0.1 + log["ad_id"] / 20).astype(int)
    totals = log.groupby(["ad_id", "time"], as_index=False)["click"].agg(shown="size", clicks="sum")
    for name, rows, columns in [
        ("log", log, {"user_id": None, "page_id": None}),
        ("totals", totals, TOTALS),
    ]:
        (tmp_path / name).mkdir()
        rows.to_csv(tmp_path / name / "log.csv", index=False)
        data = prepared_for(
            spark,
            configure(
                tmp_path / name, impressions={"path": "log.csv", "columns": columns}, ads=None
            ),
        )
        test = all_rows(data, "test")
        sums = test["sums"].reshape(-1, *data.clicks.space.live.shape)[:, :, -1]
        found.append(
            (
                len(test["label"]),
                data.graph.mapped().nodes.counts,
                np.tensordot(test["sample_weight"], sums, 1),
            )
        )
        frozen = ClickNetwork(
            data.clicks.space.frozen(), Method("id", data, "").module, data.config.ctr, 0
        )
        found[-1] += (frozen.row_losses(test).sum().item(),)
    assert found[0][0] > 30 * found[1][0]
    for single, summed in zip(*(own[1:] for own in found), strict=True):
        np.testing.assert_allclose(single, summed, rtol=1e-4)


def test_each_tag_has_its_part_in_the_graph_and_in_a_model():
    cells = ["a,b", "['b', 'a']", "a", "c", None]
    vectors = attribute_vectors(pd.DataFrame({"tags": cells}), [], {}, {"tags": ";"})
    assert vectors[1:] @ vectors[0] == pytest.approx([1, 0.7, 0, 0], abs=0.15)
    space = FeatureSpace(
        user_buckets=1,
        vocabularies={},
        scalers={},
        ads_with_history=0,
        click_rate=0.1,
        base_logit=0,
        tags={"tags": TagField(separators=";", vocabulary=["a", "b"])},
        tag_slots=2,
    )
    assert space.encode(pa.table({"tags": cells}))["tags"].tolist() == [
        [2, 3],
        [2, 3],
        [2, 0],
        [0, 0],
        [0, 0],
    ]


def test_init_tells_tags_from_categories_and_prices(tmp_path):
    (tmp_path / "log.csv").write_text("ad_id,time,click\n1,1700000000,0\n")
    mixes = ["red|big", "red", "big|new", "new|red", "big"]
    rows = (f"{n};{mixes[n % 5]};{n % 3},{n % 2};Oslo, Norway;{n},50" for n in range(15))
    (tmp_path / "ads.csv").write_text("\n".join(["ad_id;style;tag;city;price", *rows]))
    config = guessed(tmp_path, tmp_path / "log.csv", tmp_path / "ads.csv")
    assert (config.ads.tags, config.ads.categorical, config.ads.numeric) == (
        ["style", "tag"],
        ["city"],
        ["price"],
    )
    assert not config.has_users
