import json

import pytest

from gace_core import InputError, load_config
from gace_core.cli import COMMANDS
from gace_core.demo.stage import demo
from tests.helpers import ROOT, command, full_config, table, write_log


def test_every_command_has_a_job_file():
    jobs = {path.stem.replace("_", "-"): path.read_text() for path in (ROOT / "jobs").glob("*.py")}
    assert jobs.keys() == COMMANDS.keys()
    assert all(f'main(["{name}"' in source for name, source in jobs.items())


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


def test_the_jobs_run_by_spark_submit_on_separate_executors(spark, tmp_path):
    write_log(tmp_path, ads=60, impressions=3000)
    config = full_config(tmp_path)

    def submit(job, *arguments):
        master = "local-cluster[2,1,1024]"
        job = ROOT / "jobs" / job
        result = command(
            *("spark-submit", "--master", master, job, "gace.yaml", *arguments),
            cwd=tmp_path,
            timeout=900,
        )
        assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
        assert master in result.stdout + result.stderr

    submit(
        "run.py",
        "--set",
        "training.workers=2",
        "evaluation.embeddings=[gace]",
        "evaluation.warm_up=false",
    )
    with (tmp_path / "ads.csv").open("a") as ads:
        ads.write("late,A tent for two,travel,99\n")
    submit("embed_new_ads.py")
    assert len(table(spark, config, "embeddings")) == 64
    metrics = json.loads((tmp_path / "warehouse/evaluation/metrics.json").read_text())
    scored = next(m["rows"] for m in metrics if (m["page"], m["ads"]) == (None, "all"))
    assert 700 < scored <= 900


def test_the_demo(spark, tmp_path):
    summary = str(
        demo(
            spark,
            str(tmp_path),
            ["vgae.epochs=2", "evaluation.embeddings=[id]", "evaluation.warm_up=false"],
        )
    )
    assert "simulated" in summary
    assert "25 new and 0 edited ads" in summary
    config = load_config(tmp_path / "gace.yaml")
    assert len(table(spark, config, "embeddings")) == 625

    (tmp_path / "gace.yaml").write_text("# now the user's own")
    with pytest.raises(InputError, match="other files than the demo's"):
        demo(spark, str(tmp_path), [])
