"""`ab-test`: what an online experiment did to the CTR, and to each user's conversions."""

import math
from contextlib import ExitStack
from datetime import date
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from scipy import stats
from tabulate import tabulate

from gace_core import storage
from gace_core.config import Config, ExperimentConfig
from gace_core.errors import InputError, require_known
from gace_core.evaluate.experiments.chart import cumulative_chart
from gace_core.evaluate.experiments.lift import Rate, rates, relative_lift
from gace_core.ingest.outcomes import outcomes_of
from gace_core.ingest.stage import ingest, read_as_stored
from gace_core.logs import printable
from gace_core.model.features.space import field_columns
from gace_core.spark.caching import cached
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import cut_points, days_from, local_time
from gace_core.spark.visitors import is_identified
from gace_core.warehouse.log_rows import impressions_of
from gace_core.warehouse.outcome_rows import CONVERSIONS_SO_FAR, VALUE_SO_FAR
from gace_core.warehouse.tables import Warehouse

MOST_ARMS = 20
MOST_POINTS = 30
MISMATCH_BELOW = 0.001
EVERY_PAGE = ""
Record = dict[str, Any]


class _Experiment(NamedTuple):
    rows: DataFrame
    """The log, with `arm`."""
    outcomes: DataFrame | None
    """The log's clicks with `arm` and their conversions, if any are configured."""
    lines: list[str]
    """What became of the file's rows."""


def ab_test(spark: SparkSession, config: Config, log: str | None = None) -> Summary:
    """Measure the lift in `log`, which has the configured log's columns, or else in that log."""
    settings, summary = config.experiment, Summary()
    config.require_users("ab-test")
    if config.impressions.negatives:
        raise InputError("impressions.negatives: a log of clicks alone has no CTR to compare")
    with step("Measuring the experiment"), ExitStack() as cleanup:
        rows, outcomes, lines = _read(spark, config, log, cleanup)
        earlier = rows.select("ad_id", "time")
        if log:  # The configured log tells which ads are old.
            summary += ingest(spark, config, config.logs())
        if (stored := Warehouse(config.warehouse).table("impressions")).exists():
            earlier = earlier.union(stored.read(spark).select("ad_id", "time"))
        assigned = rows.where(F.isnotnull("arm"))
        if anonymous := assigned.where(~is_identified()).count():
            summary.notes.append(
                f"{anonymous:,} rows of visitors without an id are left out, since arms are "
                "compared by their users."
            )
        assigned = assigned.where(is_identified())
        if settings.start:
            (start,) = cut_points(rows, [settings.start], config.timezone)
        else:
            start = assigned.agg(F.unix_micros(F.min("time"))).collect()[0][0] or 0
        is_before = F.unix_micros("time") < start
        old = earlier.where(is_before).select("ad_id", F.lit("old").alias("ads")).distinct()
        during = assigned.where(~is_before).join(old, "ad_id", "left").fillna({"ads": "new"})
        weight = F.coalesce("weight", F.lit(1.0))
        cells = during.groupBy("user_id", "arm", "ads", "page_id", "day").agg(
            F.sum(weight * F.expr(impressions_of(config.impressions))).alias("impressions"),
            F.sum(weight * F.col("click")).alias("clicks"),
        )
        cells = cached(cells, cleanup)
        balance = _sample_ratio(cells, settings)
        if cells.where("clicks > 0").isEmpty():
            where = f"at {config.clicks.path}" if config.clicks else "in the log"
            raise InputError(f"no row of the experiment has a click {where}, so it has no CTR")
        arms = [arm for arm in balance["users"] if arm != settings.control]
        pages = cells.withColumn("page", F.explode(F.array("page_id", F.lit(EVERY_PAGE))))
        results: Record = {
            "start": local_time(start, config.timezone),
            "control": settings.control,
            "sample_ratio": balance,
            "lifts": _lifts(pages, "page", arms, settings.control),
            "cumulative": _lifts(_cumulative(cells), "day", arms, settings.control),
        }
        if outcomes is not None:
            per_user = _per_user(cells, outcomes.where(~is_before), config)
            results["per_user"] = _lifts_per_user(per_user, arms, settings.control)
        if old.isEmpty():
            summary.notes.append(
                "No ad was shown before the start, so all count as new. Give earlier rows too, and "
                "set experiment.start if they have an arm."
            )
    folder = Warehouse(config.warehouse).experiment(settings.name)
    storage.write_json(f"{folder}/results.json", results)
    storage.write_bytes(f"{folder}/cumulative.png", cumulative_chart(results["cumulative"]))
    summary.wrote(folder, "results.json and cumulative.png", *lines)
    of_users = [_table_per_user(results["per_user"])] if "per_user" in results else []
    summary.notes[:0] = [_table(results), *of_users, _balance_text(balance)]
    return summary


def _read(spark: SparkSession, config: Config, log: str | None, cleanup: ExitStack) -> _Experiment:
    source = config.impressions
    changes = {
        "path": storage.canonical(log) if log else source.path,
        "columns": source.columns.model_copy(
            update=dict.fromkeys(["baseline_score", "position", "cost"])
        ),
        "categorical": [config.experiment.arm],
        "numeric": [],
    }
    source = source.model_copy(update=changes)
    update: dict[str, Any] = {"impressions": source}
    for name, events in {"clicks": config.clicks, "conversions": config.conversions}.items():
        if events and events.path == config.impressions.path:
            update[name] = events.model_copy(update={"path": source.path})
    with_arms = config.model_copy(update=update)
    read = read_as_stored(spark, with_arms, with_arms.logs(), cleanup)
    rows, outcomes = read["impressions"].rows, None
    if config.has_conversions:
        orders = read["conversions"].rows if "conversions" in read else None
        (field,) = field_columns(source)
        outcomes = outcomes_of(with_arms, rows, orders, cleanup)[0].withColumn(
            "arm", F.lower(field)
        )
    (arm,) = source.features("categorical")
    return _Experiment(rows.withColumn("arm", F.lower(arm)), outcomes, read["impressions"].lines)


def _sample_ratio(cells: DataFrame, settings: ExperimentConfig) -> Record:
    """Users per arm, and how likely such numbers are under the planned shares."""
    members = cells.select("user_id", "arm").distinct()
    users = dict(map(tuple, members.groupBy("arm").count().orderBy("arm").head(MOST_ARMS + 1)))
    if not 2 <= len(users) <= MOST_ARMS:
        raise InputError(
            f"column {settings.arm!r} must name 2 to {MOST_ARMS} arms from the start on; "
            f"it has {list(users)[:5]}"
        )
    require_known("experiment.control", [settings.control], users)
    if crossed := members.groupBy("user_id").count().where("count > 1").count():
        raise InputError(
            f"column {settings.arm!r}: {crossed:,} user(s) are in several arms, so the arms "
            "are not independent. Assign by user, or leave those users' arm empty."
        )
    shares = settings.shares or dict.fromkeys(users, 1.0)
    if shares.keys() != users.keys():
        raise InputError(f"experiment.shares names {list(shares)}, but the log has {list(users)}")
    expected = [sum(users.values()) * shares[arm] / sum(shares.values()) for arm in users]
    chance = float(stats.chisquare(list(users.values()), expected).pvalue)
    return {"users": users, "p_value": chance, "mismatch": chance < MISMATCH_BELOW}


def _cumulative(cells: DataFrame) -> DataFrame:
    """Each row counts on its own day and on every later one that the chart shows."""
    first, last = cells.agg(F.min("day"), F.max("day")).collect()[0]
    days: list[date] = days_from(first, last)
    shown = F.array(*map(F.lit, days[:: -math.ceil(len(days) / MOST_POINTS)]))
    return cells.withColumn("day", F.explode(F.filter(shown, lambda day: day >= F.col("day"))))


def _lifts(cells: DataFrame, key: str, arms: list[str], control: str) -> list[Record]:
    sums = (F.sum(name).alias(name) for name in ("impressions", "clicks"))
    by_arm = rates(cells.groupBy("user_id", "arm", "ads", key).agg(*sums), ["ads", key])
    records = []
    for ads, arm, value in sorted({(ads, arm, value) for ads, value, _ in by_arm for arm in arms}):
        base, treated = by_arm.get((ads, value, control)), by_arm.get((ads, value, arm))
        labels = {"ads": ads, "arm": arm, key: str(value) or None}
        sides = {"control": _counts(base), "treatment": _counts(treated)}
        records.append(labels | sides | relative_lift(base, treated))
    return records


def _per_user(cells: DataFrame, outcomes: DataFrame, config: Config) -> DataFrame:
    """Return rows for `rates` by `measure`, in which each user of an arm is one impression."""
    measures = {"conversions": CONVERSIONS_SO_FAR}
    if config.impressions.columns.value or (
        config.conversions and config.conversions.columns.value
    ):
        measures["value"] = VALUE_SO_FAR
    sums = (F.expr(f"sum(weight * {total}) AS {name}") for name, total in measures.items())
    users = cells.select("user_id", "arm").distinct()
    users = users.join(outcomes.groupBy("user_id", "arm").agg(*sums), ["user_id", "arm"], "left")
    by_measure = (
        users.selectExpr(
            "arm", f"'{name}' AS measure", "1D AS impressions", f"coalesce({name}, 0D) AS clicks"
        )
        for name in measures
    )
    return reduce(DataFrame.union, by_measure)


def _lifts_per_user(per_user: DataFrame, arms: list[str], control: str) -> list[Record]:
    by_arm, records = rates(per_user, ["measure"]), []
    for measure, arm in product(sorted({measure for measure, _ in by_arm}), arms):
        base, treated = by_arm.get((measure, control)), by_arm.get((measure, arm))
        means = {"control": base and base.rate, "treatment": treated and treated.rate}
        records.append({"measure": measure, "arm": arm} | means | relative_lift(base, treated))
    return records


def _counts(rate: Rate | None) -> Record | None:
    return (
        {"users": rate.users, "impressions": rate.impressions, "ctr": rate.rate} if rate else None
    )


def _table(results: Record) -> str:
    lines = [
        [
            row["ads"],
            printable(row["arm"]),
            printable(row["page"] or "(all pages)"),
            *(row[side] and f"{row[side]['ctr']:.3%}" for side in ("control", "treatment")),
            *_lift_cells(row),
        ]
        for row in results["lifts"]
    ]
    headers = ["ads", "arm", "page", "control CTR", "CTR", "lift", "95% interval", "p"]
    return f"From {results['start']}:\n\n" + tabulate(
        lines, headers, missingval="–", disable_numparse=True
    )


def _table_per_user(records: list[Record]) -> str:
    lines = [
        [
            row["measure"],
            printable(row["arm"]),
            *(f"{row[side] or 0:,.4f}" for side in ("control", "treatment")),
            *_lift_cells(row),
        ]
        for row in records
    ]
    headers = ["for each user", "arm", "in control", "in the arm", "lift", "95% interval", "p"]
    return tabulate(lines, headers, missingval="–", disable_numparse=True)


def _lift_cells(row: Record) -> list[str | None]:
    return [
        None if row["lift"] is None else f"{row['lift']:+.2%}",
        None if row["low"] is None else f"[{row['low']:+.2%}, {row['high']:+.2%}]",
        None if row["low"] is None else f"{row['p_value']:.4f}",
    ]


def _balance_text(balance: Record) -> str:
    users = ", ".join(f"{count:,} in {printable(arm)}" for arm, count in balance["users"].items())
    if balance["mismatch"]:
        return (
            f"SAMPLE RATIO MISMATCH: {users} (p = {balance['p_value']:.1g}). Assignment or "
            "logging is broken, or experiment.shares is wrong: do not trust these lifts."
        )
    return f"Users: {users}, as planned (p = {balance['p_value']:.2f})."
