from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gace_core.model.arrays import record_batch
from gace_core.model.live.clock import Replay, Schedule
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Shards
from gace_core.spark import caching
from gace_core.spark.tasks import Spread
from gace_core.spark.visitors import VISITOR
from gace_core.training.ctr.examples import examples, profiles
from gace_core.training.ctr.replay import LogReplay
from gace_core.warehouse.scope import Scope


def write(folder, sizes, row_group):
    first = 0
    for number, size in enumerate(sizes):
        rows = np.arange(first, first + size)
        batch = record_batch({"row": rows, "pair": np.column_stack([rows, -rows])})
        pq.write_table(pa.Table.from_batches([batch]), folder / f"{number}.parquet", row_group)
        first += size
    (folder / "_SUCCESS").touch()


def member(rank, size):
    process_group = ProcessGroup()
    process_group.rank, process_group.size = rank, size
    return process_group


@pytest.mark.parametrize("reader", ["arrow", "petastorm"])
@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("sizes", "row_group"), [([50, 0, 7], 11), ([9], 100), ([0], 1)])
def test_every_row_is_read_once(tmp_path, reader, workers, sizes, row_group):
    write(tmp_path, sizes, row_group)
    shards, rows = Shards(str(tmp_path), ["row", "pair"], reader), []
    for rank in range(workers):
        batches = list(shards.batches(member(rank, workers), size=4, seed=1))
        assert all(len(batch["row"]) == 4 for batch in batches[:-1])
        assert all((batch["pair"][:, 1] == -batch["row"]).all() for batch in batches)
        rows += [row for batch in batches for row in batch["row"]]
    assert sorted(rows) == list(range(sum(sizes)))


@pytest.mark.parametrize("reader", ["arrow", "petastorm"])
def test_the_seed_alone_decides_the_order(tmp_path, reader):
    write(tmp_path, [40, 40], 10)
    shards = Shards(str(tmp_path), ["row"], reader)
    first, again, other = (
        next(shards.batches(ProcessGroup(), 80, seed))["row"] for seed in (1, 1, 2)
    )
    assert first.tolist() == again.tolist() != other.tolist()


def test_a_delta_folder_is_not_read_as_parquet(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta table"):
        Shards(str(tmp_path), ["row"]).rows()


@pytest.mark.spark
def test_joining_profiles_keeps_each_user_in_one_of_the_tasks_asked_for(
    spark, config, prepared, tmp_path, request
):
    partitions = "spark.sql.shuffle.partitions"
    request.addfinalizer(partial(spark.conf.set, partitions, spark.conf.get(partitions)))
    spark.conf.set(partitions, 7)
    scope, clock = Scope.production(config), Replay(Schedule.of(config), 0)
    replay = LogReplay(
        prepared.clicks.space.frozen(), clock, 0, config, {}, profiles(spark, config, scope)
    )

    def users(table, _):
        cities = table.group_by("user_id").aggregate([("users__city", "max")])
        yield from cities.rename_columns(["user", "city"]).to_batches()

    rows = examples(scope.impressions(spark), config, scope, 200)
    found = replay.mapped(rows, 3, str(tmp_path), users, "user string, city string")
    found = found.selectExpr("*", "spark_partition_id() AS task").toPandas()
    assert found["user"].is_unique
    assert set(found["task"]) == {0, 1, 2}
    assert found["city"].isna().sum() == 5


@pytest.mark.parametrize(
    ("most_broadcast", "shuffles"), [(200, ["user_id"]), (199, ["user_id", "ad_id"])]
)
@pytest.mark.spark
def test_a_log_is_shuffled_by_ad_only_if_its_ads_cannot_be_broadcast(
    spark, config, monkeypatch, most_broadcast, shuffles
):
    monkeypatch.setattr(caching, "MOST_BROADCAST", most_broadcast)
    scope, by_user = Scope.production(config), Spread(7, (VISITOR,))
    rows = examples(scope.impressions(spark, by_user.before_joining(200)), config, scope, 200)
    step, keys = by_user(rows)._jdf.queryExecution().executedPlan(), []
    # The log is the plan's first branch.
    while not step.children().isEmpty():
        if step.nodeName() == "Exchange":
            key = step.outputPartitioning().expressions().head()
            keys.append(key.collectLeaves().head().name())
        step = step.children().head()
    assert keys == shuffles
