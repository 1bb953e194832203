import pandas as pd
import pytest

from gace_core import InputError, load_config
from gace_core.cli import main
from gace_core.commands.init.stage import init
from gace_core.config.presets import PRESETS
from tests.support.helpers import write_log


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
    with pytest.raises(InputError, match="none of the files looks like `impressions`"):
        configured(tmp_path, {})
    assert main(["init", "anything", "--out", str(tmp_path / "ads.parquet")]) == 2
    assert "exists" in capsys.readouterr().err


def test_a_log_of_hours_a_catalogue_without_a_header_and_prices_in_euros(tmp_path):
    files = {
        "log.csv": "id,click,hour,site_id,device_id,C14\n" + "1,0,14102100,home,u1,101\n" * 3,
        "ads.csv": "".join(f"N10{n};Red shoes size {n};{n},50 €\n" for n in range(4)),
    }
    said, path = configured(tmp_path, files)
    config = load_config(path)
    assert (config.impressions.columns.time, config.users) == ("hour", None)
    assert "%y%m%d%H" in said
    assert "has no header row" in said
    ads = config.ads
    assert (ads.header, ads.decimal) == (["column_1", "column_2", "column_3"], ",")
    assert [ads.columns.ad_id, *ads.text, *ads.numeric] == ads.header
