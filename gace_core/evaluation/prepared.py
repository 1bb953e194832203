"""Builds what all arms of a split share: its graph and its shards. A finished one is reused."""

from contextlib import ExitStack

from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.caching import cached
from gace_core.config import Config
from gace_core.ctr.behaviour import with_behaviour
from gace_core.ctr.examples import examples, feature_space
from gace_core.ctr.features import FeatureSpace
from gace_core.ctr.shards import ClickShards
from gace_core.embedding.shards import GraphShards
from gace_core.evaluation.split import Split
from gace_core.evaluation.warm_up import write_warm_up
from gace_core.graph.stage import Graph, build_scope, graph_fingerprint
from gace_core.knowledge.text_model import TextModel
from gace_core.methods.base import Prepared
from gace_core.progress import step
from gace_core.warehouse import fingerprint

# Kept beside the indices in the parts that are scored.
ROW_COLUMNS = ["user_id", "ad_id", "page_id", "time", "click", "weight", "baseline_score"]


def split_folder(config: Config, split: Split, text_model: TextModel | None) -> str:
    """Named by all that decides its content, so that whatever lies finished in it can be reused."""
    scope = split.scope
    content = fingerprint(
        graph_fingerprint(config, scope, text_model),
        config.users and scope.inputs.table("users").state(),
        [split.test_from, split.hold_out, config.evaluation.warm_up],
        [config.ctr.history, config.ctr.max_user_buckets, config.training.workers],
    )
    return scope.output.scratch(f"seed-{split.seed}/{content[:12]}")


def prepare(
    spark: SparkSession, config: Config, split: Split, folder: str, text_model: TextModel | None
) -> Prepared:
    scope, reader, workers = split.scope, config.training.reader, config.training.workers
    build_scope(spark, config, scope, text_model)
    graph = GraphShards(Graph.load(scope), f"{folder}/nodes", f"{folder}/anchors", reader)
    marker = f"{folder}/features.json"

    def prepared(space: FeatureSpace) -> Prepared:
        return Prepared(
            config, scope, split.seed, graph, ClickShards(f"{folder}/clicks", space, reader)
        )

    if stored := storage.read_json(marker):
        return prepared(FeatureSpace(**stored))
    # What older inputs or settings left for this seed is of no more use.
    storage.remove_folder(folder.rpartition("/")[0])
    with step("Writing training shards"), ExitStack() as cleanup:
        graph.write(spark, scope, split.seed, workers)
        rows = cached(examples(spark, config, scope), cleanup)
        data = prepared(
            feature_space(rows.where(split.training), config, scope, graph.graph.census.pool)
        )
        in_a_part = split.training | split.validation | split.test
        rows = with_behaviour(rows, in_a_part, config.ctr.history, data.clicks.space.click_rate)
        rows = cached(rows, cleanup)
        data.clicks.write("training", rows.where(split.training), workers)
        data.clicks.write("validation", rows.where(split.validation), workers, ROW_COLUMNS)
        data.clicks.write("test", rows.where(split.test), workers, ROW_COLUMNS)
        if config.evaluation.warm_up and scope.thinned_page is None:
            write_warm_up(rows, split, data, ROW_COLUMNS)
    storage.write_json(marker, data.clicks.space.model_dump())
    return data
