import json

import pandas as pd
import pytest

from gace_core import InputError, load_config
from gace_core.cli import COMMANDS
from gace_core.commands.demo.stage import demo
from gace_core.evaluate.results import Results
from gace_core.evaluate.verdict import verdict
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import (
    ROOT,
    TEXT_MODEL,
    command,
    configure,
    full_config,
    table,
    write_log,
)
from tests.support.nights import day_like


def test_every_command_has_a_job_file():
    jobs = {path.stem.replace("_", "-"): path.read_text() for path in (ROOT / "jobs").glob("*.py")}
    assert jobs.keys() == COMMANDS.keys()
    assert all(f'run_job(["{name}"' in source for name, source in jobs.items())


def test_help_imports_neither_spark_nor_torch():
    result = command(
        "python", "-X", "importtime", "-c", "from gace_core.cli import main; main(['-h'])"
    )
    assert "embed-new-ads" in result.stdout
    assert "pyspark" not in result.stderr
    assert "torch" not in result.stderr


def test_bad_input_is_one_message_with_status_2(tmp_path):
    write_log(tmp_path, ads=40, impressions=10)
    full_config(tmp_path)
    result = command(
        *("gace", "ingest", tmp_path / "gace.yaml", "--master", "local[1]"),
        *("--set", "impressions.columns.click=clicked"),
    )
    assert result.returncode == 2
    assert "local[1]" in result.stderr
    assert "impressions.csv: no column 'clicked' (the nearest is 'click')" in result.stderr
    assert "Traceback" not in result.stderr
    assert "WARN" not in result.stderr


@pytest.mark.spark
def test_a_job_runs_by_spark_submit_on_separate_executors(spark, tmp_path):
    """benchmarks/cluster.py does so for the whole pipeline."""
    write_log(tmp_path, ads=60, impressions=3000)
    config, master = configure(tmp_path), "local-cluster[2,1,1024]"
    result = command(
        *("spark-submit", "--master", master, ROOT / "jobs/train_vgae.py", "gace.yaml"),
        *("--set", "ads.text=[title]", f"text.model={TEXT_MODEL}"),
        *("--set", "training.workers=2", "vgae.epochs=2"),
        cwd=tmp_path,
        timeout=900,
    )
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
    assert master in result.stdout + result.stderr
    assert len(table(spark, config, "embeddings")) == 63


def test_the_demo_runs_with_its_defaults_and_without_java(spark, tmp_path):
    result = command("env", "JAVA_HOME=/nowhere", "gace", "demo", "--out", tmp_path)
    assert result.returncode == 0, result.stderr[-3000:]
    assert "The embedded engine runs this, because the work is small" in result.stderr
    assert "simulated" in result.stdout
    assert verdict(Results.load(Warehouse(str(tmp_path / "warehouse")))).in_short in result.stdout
    config = load_config(tmp_path / "gace.yaml")
    assert len(table(spark, config, "embeddings")) == 625

    (tmp_path / "gace.yaml").write_text("# now the user's own")
    with pytest.raises(InputError, match="other files than the demo's"):
        demo(spark, str(tmp_path), [])


WITHOUT_TORCH = """
import sys
from gace_core import Ranker, cli
assert cli.main(["refresh", "gace.yaml", "--set", "impressions.path=impressions*.csv"]) == 0
ranker = Ranker.load("warehouse/exports")
assert ranker.score(user_id="user-00007", page_id="home", ads=["fresh", {"title": "Boots"}]).all()
assert ranker.explain("fresh").neighbours
assert "torch" not in sys.modules
"""


def test_a_refresh_and_the_ranker_embed_and_score_without_torch(copy):
    with (copy / "ads.csv").open("a") as ads:
        ads.write("fresh,Waterproof tents for two,garden,99\n")
    day = day_like(pd.read_csv(copy / "impressions.csv"), 8, 11)
    day.to_csv(copy / "impressions-11.csv", index=False)
    result = command("python", "-c", WITHOUT_TORCH, cwd=copy)
    assert result.returncode == 0, result.stderr[-3000:]
    assert "Measuring what was served" in result.stderr
    assert "1 new and 0 edited ads" in result.stdout


def test_status_and_similar_start_no_spark(finished):
    without_java = ["env", "JAVA_HOME=/nowhere", "gace"]
    status = command(*without_java, "status", finished / "gace.yaml", "--json")
    assert json.loads(status.stdout)["coverage"]["without_embedding"] == 0
    similar = command(*without_java, "similar", finished / "gace.yaml", "--text", "kibble for dogs")
    assert "Cheap dog food" in similar.stdout
