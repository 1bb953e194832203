import math

import deltalake
import pyarrow as pa
import pytest

from gace_core import InputError
from gace_core.commands import engine_choice
from gace_core.commands.engine_choice import choose_engine
from gace_core.commands.work_size import rows_of_work, unread_rows
from gace_core.ingest.stage import ingest
from tests.support.helpers import command, configure


@pytest.fixture
def choose(tmp_path):
    (tmp_path / "impressions.csv").write_text("user_id,ad_id\n")
    deltalake.write_deltalake(tmp_path / "stream", pa.table({"ad_id": ["a"]}))

    def chosen(*overrides, master=None, is_refresh=False, trains=True):
        config = configure(tmp_path, overrides)
        return choose_engine(config, [], rows_of_work(config, []), master, is_refresh, trains)

    return chosen


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("training.workers=2", "Horovod"),
        ("impressions.path=stream", "is a table"),
        ("impressions.path=table:log", "is a table"),
        ("evaluation.embeddings=[id, mf]", "Spark ML fits `mf`"),
    ],
)
def test_what_needs_spark_gets_it_and_is_refused_on_the_other_engine(choose, setting, reason):
    assert not choose(setting).is_embedded
    with pytest.raises(InputError, match=reason):
        choose(setting, "engine=embedded")


def test_small_work_runs_embedded_unless_spark_is_asked_for(choose):
    assert choose().is_embedded
    assert not choose("engine=spark").is_embedded
    assert not choose(master="local[1]").is_embedded


def test_a_frequent_refresh_runs_embedded_on_a_plain_delta_table(choose, tmp_path):
    assert choose("impressions.path=stream", "training.workers=2", is_refresh=True).is_embedded
    marks = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(tmp_path / "marked", pa.table({"a": [1]}), configuration=marks)
    assert not choose("impressions.path=marked", is_refresh=True).is_embedded


def test_its_work_is_the_files_that_are_unread(spark, tmp_path):
    config = configure(tmp_path, ads=None, impressions={"path": "log"})
    (tmp_path / "log").mkdir()
    text = "user_id,ad_id,page_id,time,click\nann,a,home,2025-03-01 10:00,1\n"
    (tmp_path / "log/first.csv").write_text(text)
    ingest(spark, config)
    assert unread_rows(config) == 0
    (tmp_path / "log/next.csv").write_bytes(bytes(3200))
    assert unread_rows(config) == 100


@pytest.mark.spark
def test_a_job_that_passes_the_memory_limit_moves_to_spark(tmp_path):
    configure(tmp_path, ads=None)
    rows = "user_id,ad_id,page_id,time,click\nann,a,home,2025-03-01 10:00,1\n"
    (tmp_path / "impressions.csv").write_text(rows)
    limited = "from gace_core.spark import memory_limit; memory_limit.MOST_BYTES = 10**6"
    script = f"{limited}; from gace_core.cli import main; main()"
    result = command("python", "-c", script, "ingest", tmp_path / "gace.yaml")
    assert result.returncode == 0, result.stderr
    assert "Spark takes over" in result.stderr
    assert "runs on local" in result.stderr
    assert "1 rows read" in result.stdout


@pytest.mark.parametrize("large", ["input", "stored"])
def test_large_work_runs_on_spark_unless_the_other_is_asked_for(
    choose, tmp_path, monkeypatch, large
):
    monkeypatch.setattr(engine_choice, "MOST_TRAINED_ROWS", 1000)
    if large == "input":
        (tmp_path / "impressions.csv").write_text("a\n" * 20_000)
    else:
        rows = pa.table({"ad_id": list(map(str, range(1000)))})
        deltalake.write_deltalake(tmp_path / "warehouse/tables/ads", rows)
    assert "too large" in choose().reason
    assert choose("engine=embedded").is_embedded
    assert choose(trains=False).is_embedded


def test_work_counts_packed_files_and_ads_more_and_a_table_as_endless(tmp_path):
    config = configure(tmp_path, ads={"path": "ads/*.csv"})
    (tmp_path / "impressions.csv").write_bytes(bytes(3200))
    assert rows_of_work(config, [f"{tmp_path}/absent"]) == 100
    (tmp_path / "ads").mkdir()
    (tmp_path / "ads/a.csv").write_bytes(bytes(320))
    (tmp_path / "pairs.csv.gz").write_bytes(bytes(64))
    assert rows_of_work(config, [f"{tmp_path}/pairs.csv.gz"]) == 100 + 50 + 10
    assert rows_of_work(config, ["table:log"]) == math.inf
