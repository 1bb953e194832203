"""`evaluate`: the backtest of models × embeddings. It leaves the live graph and models alone."""

from functools import reduce
from itertools import product
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from gace_core import storage
from gace_core.config import Config
from gace_core.ctr.models import MODELS
from gace_core.errors import require_known
from gace_core.evaluation.backtest import EMBEDDINGS, backtest
from gace_core.evaluation.gains import gains
from gace_core.evaluation.metrics import ARM, arm_metrics
from gace_core.evaluation.split import splits
from gace_core.evaluation.table import result_table
from gace_core.ingest.stage import ingest
from gace_core.knowledge.text_model import TextModel
from gace_core.progress import Summary, log, step
from gace_core.training.launch import check_launch
from gace_core.warehouse import Warehouse, fingerprint

RESULTS = {
    "metrics.json": "AUC, gAUC, log loss and calibration per arm, page and group of ads",
    "cross_page.json": "the same for ads that are new to a page but known elsewhere",
    "gains.json": "differences in AUC between embeddings, with paired intervals",
}


def check_evaluation(spark: SparkSession, config: Config) -> None:
    require_known("evaluation.models", config.evaluation.models, MODELS)
    require_known("evaluation.embeddings", config.evaluation.embeddings, EMBEDDINGS)
    check_launch(spark, config.training)


def evaluate(spark: SparkSession, config: Config) -> Summary:
    check_evaluation(spark, config)
    warehouse = Warehouse(config.warehouse)
    with storage.sole_writer(warehouse.root):
        summary = ingest(spark, config)
        wanted = fingerprint(
            [warehouse.table(part.table).state() for part in config.inputs()],
            config.model_dump(mode="json", exclude={"warehouse", "training"}),
            TextModel.resolve(config.text) if config.ads.text else None,
        )
        stamp = warehouse.stamp("evaluation")
        is_whole = all(storage.exists(warehouse.evaluation(name)) for name in RESULTS)
        if not is_whole or storage.read_json(stamp) != [wanted, warehouse.predictions.state()]:
            _run_backtests(spark, config, warehouse)
            storage.write_json(stamp, [wanted, warehouse.predictions.state()])
            summary.wrote(warehouse.predictions.path, "every arm's score for every test row")
            for name, about in RESULTS.items():
                summary.wrote(warehouse.evaluation(name), about)
        results = (
            storage.read_json(warehouse.evaluation(name)) for name in ("metrics.json", "gains.json")
        )
        summary.notes.append(result_table(config.evaluation, *results))
    return summary


def _run_backtests(spark: SparkSession, config: Config, warehouse: Warehouse) -> None:
    settings = config.evaluation
    by_seed = splits(warehouse.table("impressions").read(spark), config)
    parts = []
    for number, (seed, split) in enumerate(by_seed.items(), start=1):
        log.info("Backtest %d of %d (seed %d)", number, len(by_seed), seed)
        parts.append(backtest(spark, config, split, seed))
    with step("Computing metrics"):
        warehouse.predictions.replace(reduce(DataFrame.union, parts))
        predictions = warehouse.predictions.read(spark)
        measured = arm_metrics(predictions)
        measured += _empty_groups(
            measured, list(product(settings.models, settings.embeddings, by_seed))
        )
        results = {
            "metrics.json": [row for row in measured if row["ads"] != "new-to-page"],
            "cross_page.json": [row for row in measured if row["ads"] == "new-to-page"],
            "gains.json": gains(predictions),
        }
        for name, content in results.items():
            storage.write_json(warehouse.evaluation(name), content)


def _empty_groups(
    measured: list[dict[str, Any]], arms: list[tuple[str, str, int]]
) -> list[dict[str, Any]]:
    """A reader finds overall entries for new and old ads even where the test has none of them."""
    present = {row["ads"] for row in measured}
    blank = dict.fromkeys(measured[0])
    return [
        blank | dict(zip(ARM, arm, strict=True)) | {"ads": ads, "rows": 0}
        for ads in ("new", "old")
        if ads not in present
        for arm in arms
    ]
