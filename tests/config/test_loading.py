import json
from datetime import datetime

import pytest

from gace_core import InputError, load_config
from gace_core.config.removed import REMOVED_KEYS
from gace_core.model.manifest import Manifest
from tests.support.helpers import ROOT, configure


def test_paths_start_at_the_file(tmp_path):
    config = configure(tmp_path)
    assert config.warehouse == str(tmp_path / "warehouse")
    assert config.ads.path == str(tmp_path / "ads.csv")


@pytest.mark.parametrize("start", ["file:", "file://", "FILE://localhost"])
def test_a_file_uri_is_that_place(tmp_path, start):
    config = configure(tmp_path, [f"{key}={start}/data/a%20b" for key in ("warehouse", "ads.path")])
    assert config.warehouse == config.ads.path == "/data/a b"


def test_overrides_are_typed_and_may_open_a_section(tmp_path):
    overrides = ["graph.neighbours=3", "evaluation.test_from=2025-03-08", "ads.text=[a, b]"]
    config = configure(tmp_path, overrides)
    assert config.graph.neighbours == 3
    assert config.evaluation.test_from == datetime(2025, 3, 8)
    assert config.ads.text == ["a", "b"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            "graph.neighbors=3",
            "graph.neighbors: unknown key; the nearest known one is 'neighbours'",
        ),
        ("impressions.columns.clik=x", "nearest known one is 'click'"),
        ("ctr.averaged_steps=1", "ctr.averaged_steps: this key has been removed, so delete it"),
        ("graph.neighbours=0", "graph.neighbours: Input should be greater than 0"),
        ("timezone=Mars/Base", "not an IANA zone"),
        ("impressions.numeric=[Click]", "is the label"),
        ("evaluation.test_from=soon", "evaluation.test_from: .*valid number.*valid datetime"),
        ("ads.encoding=klingon", "not a text encoding"),
        ("warehouse=wasbs://bucket/gace", "gs://bucket/… or abfss://… URI, or a local"),
        ("warehouse=abfss://container/gace", "CONTAINER@ACCOUNT.dfs.core.windows.net"),
        ("warehouse=dbfs:/x", "mounted path, such as /dbfs/x"),
        ("warehouse=s3:/bucket", "give an s3://bucket/"),
        ("warehouse=file://server/x", "or a local"),
        ("warehouse=table:gace", "a warehouse is a folder"),
        ("impressions.path=hdfs:/logs", "or a local"),
        ("impressions.columns.click=null", "clicks alone will not do.*impressions.negatives"),
        ("seed", "expected key.path=value"),
        ("warehouse.inner=1", "has no keys under it"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        configure(tmp_path, [override])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("warehouse: a\nwarehouse: b\n", "line 2 repeats key 'warehouse'"),
        ("", "expected the keys"),
        ("a: [", "not valid YAML"),
        ("warehouse: w\nads: {path: a}\n", "impressions: Field required"),
        pytest.param("[" * 5000, "not valid YAML", id="deep"),
        pytest.param("#" * 200_000, "at most 100,000 bytes", id="huge"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "gace.yaml").write_text(content)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "gace.yaml")


@pytest.mark.parametrize("format_version", [2, 5])
def test_a_manifest_with_removed_keys_still_opens(tmp_path, format_version):
    manifest = Manifest.load(str(ROOT / "tests" / "stored" / "format-2"))
    stored = manifest.model_dump(mode="json") | {"format_version": format_version}
    for section, key in REMOVED_KEYS:
        stored["configuration"][section][key] = 7
    stored["ctr"]["settings"] |= {"averaged_steps": 7, "max_user_buckets": 7}
    (tmp_path / "manifest.json").write_text(json.dumps(stored))
    opened = Manifest.load(str(tmp_path))
    assert (opened.configuration, opened.ctr) == (manifest.configuration, manifest.ctr)


def test_a_preset_fills_in_what_the_file_leaves_out(tmp_path):
    (tmp_path / "gace.yaml").write_text("{preset: aliec, warehouse: w, ads: {numeric: []}}")
    config = load_config(tmp_path / "gace.yaml")
    assert config.impressions.path == str(tmp_path / "raw_sample.csv")
    assert (config.timezone, config.impressions.columns.click) == ("Asia/Shanghai", "clk")
    assert (config.ads.numeric, config.ads.categorical[-1]) == ([], "brand")


def test_feature_names_are_made_fit_for_delta(tmp_path):
    config = configure(tmp_path, ["impressions.categorical=[Device Type, day, a.b]"])
    assert config.impressions.features("categorical") == {
        "Device_Type": "Device Type",
        "day_": "day",
        "a_b": "a.b",
    }


@pytest.mark.parametrize("name", ["ranklens", "kuairand"])
def test_the_real_logs_configurations_load(name):
    path = ROOT.parent / "shared" / "data" / name / "gace.yaml"
    if not path.exists():
        pytest.skip("the real logs are not beside this checkout")
    assert load_config(path).evaluation.hold_out_ads == 0.2


def test_a_warehouse_that_spark_would_take_for_a_pattern_is_refused(tmp_path):
    with pytest.raises(InputError, match="as a pattern"):
        configure(tmp_path, warehouse="w [old]")
