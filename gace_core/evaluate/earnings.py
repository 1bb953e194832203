"""Estimates what another order of each list's ads would have brought.

A row's results are multiplied by the exposure of the slot that it would have had, over that of the
slot that it had. The intervals allow for the users' chance, and for the exposures' errors.
Only sums reach the driver.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.evaluate.results import COUNTERS, MODEL, Earned, Earnings, Gain
from gace_core.evaluate.slot_errors import SlotErrors
from gace_core.model.arrays import to_numpy
from gace_core.model.positions import PositionEffect
from gace_core.spark.tasks import ROWS_PER_TASK, map_groups
from gace_core.spark.visitors import is_identified
from gace_core.warehouse.outcome_rows import CONVERSIONS_SO_FAR, VALUE_SO_FAR

MEASURES = ("clicks", "conversions", "value")
ORDERS = SHOWN, BY_GACE, BY_COUNTERS = range(3)
FEWEST_LISTS = 100
# With fewer rows that have a result, an interval would be far too narrow.
FEWEST_RESULTS = 30
NORMAL_QUANTILE = 1.96
NO_POSITIONS = (
    "The log does not say in which slot each ad stood. Name that as impressions.columns.position."
)
SAME_SLOTS = (
    "Too few clicks are of ads that have stood in several slots, so the log cannot tell a slot's "
    "effect from its ad's. Shuffle the order in a small share of the lists."
)


@dataclass(frozen=True)
class Totals:
    """Sums over whole users, with the MEASURES on the first axis and the ORDERS on the second."""

    results: np.ndarray
    products: np.ndarray
    """The sums of the products of each user's results under two orders."""
    slopes: np.ndarray
    """The results' derivatives by the logarithm of each page's and slot's exposure."""
    rows_with_result: np.ndarray

    @classmethod
    def zeros(cls, errors: SlotErrors) -> Self:
        shape = (len(MEASURES), len(ORDERS))
        return cls(
            results=np.zeros(shape),
            products=np.zeros((*shape, len(ORDERS))),
            slopes=np.zeros((*shape, len(errors.pages) + 1, len(errors.shared))),
            rows_with_result=np.zeros(len(MEASURES)),
        )

    def gain(self, measure: int, order: int, over: int, errors: SlotErrors) -> Gain:
        """The interval is the delta method's, on the ratio's logarithm."""
        results, weights = self.results[measure], np.zeros(len(ORDERS))
        weights[order], weights[over] = 1 / results[order], -1 / results[over]
        variance = weights @ self.products[measure] @ weights
        variance += errors.variance_of(np.tensordot(weights, self.slopes[measure], 1))
        ratio = results[order] / results[over]
        margin = math.exp(NORMAL_QUANTILE * math.sqrt(max(variance, 0)))
        return Gain(gain=ratio - 1, low=ratio / margin - 1, high=ratio * margin - 1)


def listed_rows(
    predictions: DataFrame, outcomes: DataFrame | None, model: str, embedding: str
) -> DataFrame:
    """Return one seed's rows that were ranked together with others, once for each of two orders."""
    is_own = (F.col("model") == model) & (F.col("embedding") == embedding)
    is_counted = (F.col("model") == MODEL) & (F.col("embedding") == COUNTERS)
    rows = predictions.where((is_own | is_counted) & F.isnotnull("request"))
    if outcomes is None:
        rows = rows.withColumns(dict.fromkeys(MEASURES[1:], F.lit(0.0)))
    else:
        click = ["user_id", "ad_id", "page_id", "time"]
        by_click = outcomes.groupBy(*click).agg(
            F.avg(F.expr(CONVERSIONS_SO_FAR)).alias("conversions"),
            F.avg(F.expr(VALUE_SO_FAR)).alias("value"),
        )
        rows = rows.join(by_click, click, "left").fillna(0.0, list(MEASURES[1:]))
    clicks = F.col("weight") * F.col("click")
    rows = rows.select(
        F.when(is_own, BY_GACE).otherwise(BY_COUNTERS).alias("order"),
        F.when(is_identified(), F.xxhash64("user_id")).otherwise(F.col("request")).alias("user"),
        F.xxhash64("request", "user_id", "page_id").alias("list"),
        # Equal scores must not fall back on the order that was shown.
        F.xxhash64("request", "ad_id").alias("lot"),
        "page_id",
        "position",
        "exposure",
        "score",
        clicks.alias("clicks"),
        *((clicks * F.col(name)).alias(name) for name in MEASURES[1:]),
    )
    sizes = rows.where(F.col("order") == BY_GACE).groupBy("list").count()
    return rows.join(sizes.where("count > 1").select("list"), "list", "semi")


def earnings_of(
    rows: DataFrame,
    arm: tuple[str, str],
    effect: PositionEffect | None,
    errors_of: Callable[[PositionEffect], SlotErrors | None],
) -> Earnings | None:
    """Judge `listed_rows`. Return None for a log without lists.

    `errors_of` scans the training log, so it is called only where there are lists with slots.
    """
    counts = F.count("*"), F.countDistinct("list"), F.count("position")
    size, lists, placed = rows.agg(*counts).collect()[0]
    if lists < FEWEST_LISTS:
        return None
    earnings = Earnings(model=arm[0], embedding=arm[1], lists=lists)
    errors = errors_of(effect) if effect and placed else None
    if not (effect and errors):
        return earnings.model_copy(update={"why_none": NO_POSITIONS})
    if not errors.tells_slot_from_ad:
        return earnings.model_copy(update={"why_none": SAME_SLOTS})
    totals, names = Totals.zeros(errors), [field.name for field in fields(Totals)]
    part = F.pmod("user", F.lit(math.ceil(size / ROWS_PER_TASK)))
    rows = rows.where(F.isnotnull("position")).withColumn("part", part)
    schema = ", ".join(f"{name} array<double>" for name in names)
    for sums in map_groups(rows, ["part"], partial(_as_row, effect, errors), schema).collect():
        for name, total in vars(totals).items():
            total += np.reshape(sums[name], total.shape)
    return earnings.model_copy(update={"earned": earned_in(totals, errors)})


def earned_in(totals: Totals, errors: SlotErrors) -> list[Earned]:
    """A measure that the log lacks is left out, and one with few results gets no gains."""
    earned = []
    for measure, name in enumerate(MEASURES):
        gains = {}
        if totals.rows_with_result[measure] >= FEWEST_RESULTS:
            gain = partial(totals.gain, measure, errors=errors)
            gains = {
                "gace": gain(BY_GACE, SHOWN),
                "counters": gain(BY_COUNTERS, SHOWN),
                "gace_over_counters": gain(BY_GACE, BY_COUNTERS),
            }
        if totals.rows_with_result[measure] or not measure:
            earned.append(Earned(measure=name, shown=totals.results[measure, SHOWN], **gains))
    return earned


def totals_of(rows: pa.Table, effect: PositionEffect, errors: SlotErrors) -> Totals:
    """Sum up all `listed_rows` of some users."""
    order, user, lists, lot, exposure, score = (
        to_numpy(rows[name]) for name in ("order", "user", "list", "lot", "exposure", "score")
    )
    position, totals = to_numpy(rows["position"]), Totals.zeros(errors)
    page = pc.index_in(rows["page_id"], pa.array(errors.pages, pa.string()))
    page, slot = to_numpy(page.fill_null(len(errors.pages))), effect.slots_of(position)
    # Each row moves to the place of the row that was shown at its rank.
    moves_to = np.empty(len(rows), int)
    moves_to[np.lexsort([lot, -score, lists, order])] = np.lexsort([position, lists, order])
    users, user = np.unique(user, return_inverse=True)
    for measure, name in enumerate(MEASURES):
        shown = to_numpy(rows[name])
        moved, real = shown * exposure[moves_to] / exposure, shown * (order == BY_GACE)
        by_user = np.zeros((len(users), len(ORDERS)))
        np.add.at(by_user, (user, order), moved)
        np.add.at(by_user, (user, SHOWN), real)
        np.add.at(totals.slopes[measure], (order, page, slot[moves_to]), moved)
        np.add.at(totals.slopes[measure], (order, page, slot), -moved)
        totals.results[measure] = by_user.sum(axis=0)
        totals.products[measure] = by_user.T @ by_user
        totals.rows_with_result[measure] = np.count_nonzero(real)
    return totals


def _as_row(effect: PositionEffect, errors: SlotErrors, rows: pa.Table) -> pa.Table:
    totals = totals_of(rows, effect, errors)
    return pa.table({name: [sums.ravel()] for name, sums in vars(totals).items()})
