"""`evaluate`: the backtest of models × embeddings. It leaves the live graph and models alone."""

from contextlib import ExitStack

from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.config import Config
from gace_core.errors import InputError, require_known
from gace_core.evaluate.backtest import BASELINE
from gace_core.evaluate.grid import Grid
from gace_core.evaluate.methods import METHODS
from gace_core.evaluate.methods.base import Method
from gace_core.evaluate.methods.own_vectors import read_vectors
from gace_core.evaluate.report.page import render_report
from gace_core.evaluate.results import COUNTERS, DETAILS_FILE, METRICS_FILE, Results
from gace_core.evaluate.table import result_table
from gace_core.evaluate.verdict import verdict
from gace_core.ingest.stage import on_ingested
from gace_core.model.rankers.behaviour import reads_behaviour
from gace_core.model.rankers.models import MODELS
from gace_core.spark.launch import check_launch
from gace_core.spark.progress import Summary, step
from gace_core.storage.formats import fingerprint
from gace_core.training.features.budget import within_budget
from gace_core.warehouse.scope import Scope

REPORT_FILE = "report.html"
FILES = {
    METRICS_FILE: "AUCs, log loss and calibration per arm, page and group of ads",
    DETAILS_FILE: "every figure of the report",
    REPORT_FILE: "the report: open it in a browser",
}


def check_evaluation(spark: SparkSession, config: Config) -> None:
    """Refuse now what would otherwise fail after the long stages."""
    settings = config.evaluation
    require_known("evaluation.models", settings.models, MODELS)
    require_known("evaluation.embeddings", settings.embeddings, [*METHODS, *settings.vectors])
    _with_what_applies(config)
    check_launch(spark, config.training)
    for name in settings.vectors:
        if name in (*METHODS, BASELINE, COUNTERS):
            raise InputError(f"evaluation.vectors: the name {name!r} is taken; choose another")
        with ExitStack() as cleanup:
            read_vectors(spark, config, name, cleanup)


def evaluate(spark: SparkSession, config: Config) -> Summary:
    check_evaluation(spark, config)
    with on_ingested(spark, config) as (scope, summary):
        scope = within_budget(spark, config, scope, summary)
        return summary + backtest_on(spark, config, scope)


def backtest_on(spark: SparkSession, config: Config, scope: Scope) -> Summary:
    (config, summary), warehouse = _with_what_applies(config), scope.output
    grid = Grid.plan(spark, config, scope)
    arms = [folder.removeprefix(warehouse.root) for folder in grid.arm_folders]
    wanted = fingerprint(arms, config.evaluation.warm_up, config.ctr.model, config.vgae.method)
    stamp, predictions = warehouse.stamp("evaluation"), warehouse.predictions
    is_whole = all(storage.exists(warehouse.evaluation(name)) for name in FILES)
    if not is_whole or storage.read_json(stamp) != [wanted, predictions.state()]:
        grid.announce()
        grid.run(spark)
        with step("Computing metrics"):
            predictions.replace(grid.predictions(spark))
            results = grid.results(spark, predictions.read(spark))
            results.save(warehouse)
            storage.write_bytes(warehouse.evaluation(REPORT_FILE), render_report(results).encode())
        storage.write_json(stamp, [wanted, predictions.state()])
        summary.wrote(predictions.path, "every arm's score for every test row")
        for name, about in FILES.items():
            summary.wrote(warehouse.evaluation(name), about)
    results = Results.load(warehouse)
    summary.notes += [result_table(results), str(verdict(results))]
    return summary


def _with_what_applies(config: Config) -> tuple[Config, Summary]:
    """A log without users leaves out the models and embeddings that need them."""
    settings = config.evaluation
    needy = [name for name in settings.models if reads_behaviour(name)]
    needy += [name for name in settings.embeddings if METHODS.get(name, Method).needs_users]
    if config.has_users or not needy:
        return config, Summary()
    kept = {}
    for key in ("models", "embeddings"):
        kept[key] = [name for name in getattr(settings, key) if name not in needy]
        if not kept[key]:
            config.require_users(f"evaluation.{key}: {', '.join(getattr(settings, key))}")
    note = f"The log has no users, so the backtest leaves out {', '.join(needy)}."
    return config.model_copy(update={"evaluation": settings.model_copy(update=kept)}), Summary(
        notes=[note]
    )
