"""Builds what all arms of a split share: its graph and its shards. A finished one is reused."""

from contextlib import ExitStack
from functools import partial

from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.config import Config
from gace_core.evaluation.methods.base import Prepared
from gace_core.evaluation.split import Split
from gace_core.evaluation.warm_up import write_warm_up
from gace_core.model.features.space import FeatureSpace
from gace_core.model.features.text_model import TextModel
from gace_core.pipeline.ctr.behaviour import with_behaviour
from gace_core.pipeline.ctr.examples import examples, feature_space
from gace_core.pipeline.ctr.shards import ClickShards
from gace_core.pipeline.encoder.shards import GraphShards
from gace_core.pipeline.graph.stage import Graph, build_scope, graph_fingerprint
from gace_core.spark.caching import cached
from gace_core.spark.parallel import side_by_side
from gace_core.spark.progress import step
from gace_core.storage.formats import fingerprint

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
    spark: SparkSession,
    config: Config,
    split: Split,
    folder: str,
    text_model: TextModel | None,
    with_histories: bool = True,
) -> Prepared:
    """Histories are added once a model needs them. Rows keep their numbers, and fits stay valid."""
    scope, reader, workers = split.scope, config.training.reader, config.training.workers
    build_scope(spark, config, scope, text_model)
    graph = GraphShards(Graph.load(scope), f"{folder}/nodes", f"{folder}/anchors", reader)
    marker = f"{folder}/features.json"

    def prepared(space: FeatureSpace) -> Prepared:
        return Prepared(
            config, scope, split.seed, graph, ClickShards(f"{folder}/clicks", space, reader)
        )

    stored = storage.read_json(marker)
    if stored and (stored["has_histories"] or not with_histories):
        return prepared(FeatureSpace(**stored["space"]))
    # What older inputs or settings left for this seed is of no more use.
    storage.remove_folder(marker if stored else folder.rpartition("/")[0])
    with step("Writing training shards"), ExitStack() as cleanup:
        rows = cached(examples(spark, config, scope), cleanup)
        pool = graph.graph.graph_size.pool
        graph.write(spark, scope, split.seed, workers)
        space = feature_space(rows.where(split.training), config, scope, pool)
        data = prepared(space)
        if with_histories:
            in_a_part = split.training | split.validation | split.test
            rows = with_behaviour(rows, in_a_part, config.ctr.history, space.click_rate)
            rows = cached(rows, cleanup)
        writes = [
            partial(data.clicks.write, "training", rows.where(split.training), workers),
            partial(
                data.clicks.write, "validation", rows.where(split.validation), workers, ROW_COLUMNS
            ),
            partial(data.clicks.write, "test", rows.where(split.test), workers, ROW_COLUMNS),
        ]
        if config.evaluation.warm_up and scope.thinned_page is None:
            writes.append(partial(write_warm_up, rows, split, data, ROW_COLUMNS))
        side_by_side(writes)
    storage.write_json(marker, {"space": space.model_dump(), "has_histories": with_histories})
    return data
