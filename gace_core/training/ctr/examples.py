"""Joins impressions with their ads and users, and learns the feature space from them."""

import math
from contextlib import ExitStack
from functools import partial, reduce

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.config.inputs import AdsInput, InputWithFeatures
from gace_core.errors import InputError
from gace_core.model.embedders.neighbourhoods import FULL_VIEW
from gace_core.model.features.interaction import PRIOR_CLICKS
from gace_core.model.features.space import (
    ANONYMOUS,
    IDENTIFIED,
    VISITOR_KIND,
    FeatureSpace,
    TagField,
    field_columns,
)
from gace_core.model.live.clock import Replay, Schedule
from gace_core.model.live.conversions import ConversionStatistics, ConversionTerms
from gace_core.model.live.creatives import CREATIVE, creative_columns, creatives_in_sql
from gace_core.model.live.statistics import MOST_ATTRIBUTES, LiveStatistics, half_lives_for
from gace_core.readers.values import ITEM_WRAPPING, separator_pattern
from gace_core.spark.caching import cached, for_joining
from gace_core.spark.parallel import side_by_side
from gace_core.spark.timeline import period_of
from gace_core.spark.visitors import is_identified
from gace_core.training.ctr.order_values import fitted_values
from gace_core.training.features.statistics import scalers_of, user_fold
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.tables import Warehouse

MAX_VOCABULARY = 100_000
# So that about 1 user in 16 shares a row with another.
BUCKETS_PER_USER = 16
MOST_USER_BUCKETS = 2**22
MOST_TAGS = 16
# With its prior, an ad's row is about so many times as large.
PRIOR_SIZE = 3
SPAN_STEPS = 10_000
STRAY_SHARE = 0.001
# A large ad has the upper quartile's impressions, and at least this share of all. A huge one has so
# many times that.
LARGE_SHARE, HUGE_FACTOR = 0.005, 4
# A rate for the top slot, or for clicks that have had their whole window, may be estimated above 1.
HIGHEST_RATE = 0.99


def examples(
    log: DataFrame, config: Config, scope: Scope, ads: int, priors: DataFrame | None = None
) -> DataFrame:
    """Every row with its ad's fields and index, and the `view` of the ad that it gets."""
    spark = log.sparkSession
    nodes = scope.output.table("nodes").read(spark).select("ad_id", "ad_index", "has_history")
    nodes = nodes.join(priors, "ad_index") if priors else nodes
    described = with_fields(nodes, scope.ads(spark), config.ads, "ad_id")
    rows = log.join(for_joining(described, joined_size(ads, priors is not None)), "ad_id")
    # A row that is counted in its ad's statistics gets those of the other folds.
    return rows.withColumn("view", F.when(scope.sees(), user_fold(scope.seed)).otherwise(FULL_VIEW))


def joined_size(ads: int, has_priors: bool) -> int:
    """Return how many narrow rows are as large as what a log gets from so many ads."""
    return ads * (PRIOR_SIZE if has_priors else 1)


def profiles(spark: SparkSession, config: Config, scope: Scope) -> DataFrame | None:
    """user_id and the users' fields."""
    if not config.users:
        return None
    return _fields(scope.inputs.table("users").read(spark), config.users, "user_id")


def _fields(table: DataFrame, source: InputWithFeatures, key: str) -> DataFrame:
    fields = [F.col(name).alias(field) for field, name in field_columns(source).items()]
    if isinstance(source, AdsInput) and creative_columns(source):
        fields.append(F.expr(creatives_in_sql(source)).alias(CREATIVE))
    return table.select(key, *fields)


def with_fields(
    rows: DataFrame, table: DataFrame, source: InputWithFeatures, key: str
) -> DataFrame:
    fields = _fields(table, source, key)
    return rows.join(fields, key, "left") if len(fields.columns) > 1 else rows


def with_profiles(rows: DataFrame, warehouse: Warehouse, config: Config) -> DataFrame:
    if not config.users:
        return rows
    return with_fields(
        rows, warehouse.table("users").read(rows.sparkSession), config.users, "user_id"
    )


def feature_space(
    training: DataFrame, config: Config, scope: Scope, ads_with_history: int
) -> FeatureSpace:
    """Fit the space to the log's rows. It has live statistics, even if no model reads them."""
    instant, weight = F.unix_micros("time"), F.col("weight")
    rows, clicks, weights, weighted_clicks, exposed, first, last = training.agg(
        *(
            F.sum(count * by)
            for by in (1, weight)
            for count in map(F.col, ("impressions", "click"))
        ),
        F.sum(F.expr("weight * impressions * exposure")),
        F.min(instant),
        F.max(instant),
    ).collect()[0]
    if not 0 < weighted_clicks < weights:
        kind = "only clicks" if weighted_clicks else "no click"
        raise InputError(
            f"column {config.impressions.columns.click!r} has {kind} in the training part, so no "
            "CTR model can learn from it. The log must hold both kinds of impression."
        )
    rate = min(weighted_clicks / exposed, max(HIGHEST_RATE, weighted_clicks / weights))
    separators = {
        name: part.tag_separators
        for part in (config.ads, config.users)
        if part
        for name in field_columns(part, "tags")
    }

    # An ad's or a user's fields are the same on all their rows, which are therefore counted first.
    def per(*keys: str) -> DataFrame:
        return training.groupBy(*keys).agg(F.sum("impressions").alias("impressions"))

    with ExitStack() as cleanup:
        ads = with_fields(per("ad_id"), scope.ads(training.sparkSession), config.ads, "ad_id")
        ads = cached(ads.withColumn("ad", F.xxhash64(scope.catalogue_id())), cleanup)
        users = cached(with_profiles(per("user_id"), scope.inputs, config), cleanup)
        log_fields = ["page_id", *field_columns(config.impressions, "categorical")]
        counted = [
            (per(*log_fields), log_fields),
            (ads, list(field_columns(config.ads, "categorical", "tags"))),
            (users, list(field_columns(config.users, "categorical", "tags"))),
        ]
        sources = {config.impressions.table: training, "ads": ads, "users": users}
        parts = [part for part in (config.impressions, config.ads, config.users) if part]
        audience = F.approx_count_distinct("user_id"), F.count_distinct(is_identified())
        vocabularies, live, (user_count, visitor_kinds), *scalers = side_by_side(
            [
                lambda: _vocabularies(counted, separators),
                lambda: _live_statistics(training, config, first, last, rate),
                lambda: users.agg(*audience).collect()[0],
                *(
                    partial(
                        scalers_of,
                        sources[part.table],
                        list(field_columns(part, "numeric")),
                        "impressions",
                    )
                    for part in parts
                ),
            ]
        )
        lengths = [
            sources[name.partition("__")[0]]
            .agg(F.max(F.size(_tags(name, characters))))
            .collect()[0][0]
            for name, characters in separators.items()
        ]
    categorical = [
        "page_id",
        *(name for part in parts for name in field_columns(part, "categorical")),
    ]
    if visitor_kinds > 1:
        categorical.append(VISITOR_KIND)
        vocabularies[VISITOR_KIND] = [ANONYMOUS, IDENTIFIED]
    buckets = 2 ** math.ceil(math.log2(BUCKETS_PER_USER * user_count))
    return FeatureSpace(
        user_buckets=min(MOST_USER_BUCKETS, buckets),
        vocabularies={name: vocabularies.get(name, []) for name in categorical},
        scalers=dict(sorted(scaler for of_input in scalers for scaler in of_input.items())),
        ads_with_history=ads_with_history,
        click_rate=clicks / rows,
        base_logit=live.base_logit,
        tags={
            name: TagField(separators=characters, vocabulary=vocabularies.get(name, []))
            for name, characters in separators.items()
        },
        tag_slots=min(MOST_TAGS, max([1, *filter(None, lengths)])) if separators else 0,
        keeps_spare_ids=False,
        adds_effect=not config.impressions.columns.baseline_score,
        live=live,
    )


def conversion_statistics(
    training: DataFrame, config: Config, scope: Scope, terms: ConversionTerms, method: str
) -> ConversionStatistics | None:
    """Fit them to rows of `known_before`, or return None if those have no conversion."""
    training, instant = training.where("exposure > 0"), F.unix_micros("time")
    sums = (F.sum(F.expr(f"weight * {count}")) for count in ("click", "impressions * exposure"))
    conversions, trials, first, last = training.agg(
        *sums, F.min(instant), F.max(instant)
    ).collect()[0]
    if not conversions:
        return None
    live = _live_statistics(training, config, first, last, min(conversions / trials, HIGHEST_RATE))
    if terms.values:
        catalogue = scope.ads(training.sparkSession)
        ads = with_fields(catalogue.select("ad_id"), catalogue, config.ads, "ad_id")
        values = fitted_values(terms.values, training, ads, live.attributes)
        terms = terms.model_copy(update={"values": values})
    changes = {"half_lives": terms.half_lives, "period": terms.period, "capped_page_rates": None}
    return ConversionStatistics.model_validate(
        live.model_dump() | changes | {"terms": terms, "has_prior": method == "gace"}
    )


def _live_statistics(
    training: DataFrame, config: Config, first: int, last: int, click_rate: float
) -> LiveStatistics:
    weight, instant = F.col("weight"), F.unix_micros("time")
    if huge_ads := _huge_ads(training):
        # A new ad starts at the usual rate, which must be that of ads like it.
        cases = (F.when(F.col("ad_id") == ad, F.lit(share)) for ad, share in huge_ads.items())
        weight *= F.coalesce(*cases, F.lit(1.0))
        counts = (F.sum(weight * F.expr(count)) for count in ("click", "impressions * exposure"))
        clicks, shown = training.agg(*counts).collect()[0]
        click_rate = min(clicks / shown, max(HIGHEST_RATE, click_rate))
    steps = F.floor((instant - first) / max(1, (last - first) / SPAN_STEPS)).alias("step")
    page, step = F.col("page_id"), F.col("step")
    is_first = (F.col("repeat") == 0).cast("int")
    terms = {"clicks": weight * F.col("click"), "shown": weight * F.expr("impressions * exposure")}
    terms |= {f"capped_{name}": term * is_first for name, term in terms.items()}
    cells = training.groupBy(page, steps).agg(*(F.sum(term).alias(n) for n, term in terms.items()))
    both = F.explode(F.array(F.lit(True), F.lit(False))).alias("is_by_page")
    keys = F.when(F.col("is_by_page"), page), F.when(~F.col("is_by_page"), step)
    groups = cells.select("*", both).groupBy(keys[0].alias("of_page"), keys[1].alias("of_step"))
    sums = groups.agg(*map(F.sum, terms)).collect()

    def page_rates(clicks: int, shown: int) -> dict[str, float]:
        return {
            row[0]: round(
                min(1, (row[clicks] + PRIOR_CLICKS) / (row[shown] + PRIOR_CLICKS / click_rate)), 10
            )
            for row in sorted(row for row in sums if row[0] is not None)
        }

    # A few rows from a wrong clock must not stretch the span.
    in_time = np.array(sorted((at, shown) for page, at, _, shown, *_ in sums if page is None))
    is_begun = in_time[:, 1].cumsum() > STRAY_SHARE * in_time[:, 1].sum()
    span = round((last - first) * (1 - in_time[is_begun.argmax(), 0] / SPAN_STEPS))
    attributes = dict.fromkeys(field_columns(config.ads, "categorical")) | dict.fromkeys(
        field_columns(config.ads, "tags"), config.ads.tag_separators
    )
    return LiveStatistics(
        half_lives=half_lives_for(span),
        page_rates=page_rates(2, 3),
        capped_page_rates=page_rates(4, 5),
        click_rate=round(click_rate, 10),
        attributes=dict(list(attributes.items())[:MOST_ATTRIBUTES]),
        has_users=config.has_users,
        period=period_of(training) - 1 if config.impressions.columns.count else 0,
        longest_wait=Replay(Schedule.of(config), last, span).longest_wait,
        span=span,
        huge_ads=huge_ads,
        reads_pages=False,
        remembers_ads=True,
        pools_copies=bool(creative_columns(config.ads)),
    )


def _huge_ads(training: DataFrame) -> dict[str, float]:
    """Return the huge ads, each with the share of its impressions that a large ad has."""
    sizes = training.groupBy("ad_id").agg(F.expr("sum(weight * impressions) AS size"))
    figures = (F.sum("size"), F.percentile_approx("size", 0.75))
    total, upper_quartile = sizes.where("size > 0").agg(*figures).collect()[0]
    large = max(upper_quartile, LARGE_SHARE * total)
    huge = sizes.where(F.col("size") > HUGE_FACTOR * large).collect()
    return {ad: round(large / size, 6) for ad, size in sorted(huge)}


def _tags(field: str, separators: str) -> Column:
    """Split a column into tags in Spark, as `split_cells` does in Arrow."""
    bare = F.regexp_replace(field, r"(?s)^\[(.*)\]$", "$1")
    items = F.split(bare, separator_pattern(separators))
    trimmed = F.transform(items, lambda item: F.btrim(item, F.lit(ITEM_WRAPPING)))
    return F.array_distinct(F.array_remove(trimmed, ""))


def _vocabularies(
    counted: list[tuple[DataFrame, list[str]]], separators: dict[str, str]
) -> dict[str, list[str]]:
    """Return each field's values, from rows with `impressions`. Rows of ads also have `ad`."""

    def useful(rows: DataFrame, names: list[str]) -> DataFrame:
        lists = [_tags(n, separators[n]) if n in separators else F.array(n) for n in names]
        pairs = [
            F.struct(F.lit(name).alias("field"), cell_values.alias("values"))
            for name, cell_values in zip(names, lists, strict=True)
        ]
        listed = rows.select("*", F.inline(F.array(*pairs)))
        values = listed.withColumn("value", F.explode("values")).dropna(subset="value")
        # A value of one ad alone is that ad's id by another name, and would not be hidden.
        is_useful = F.min("ad") != F.max("ad") if "ad" in rows.columns else F.sum("impressions") > 1
        sums = F.sum("impressions").alias("rows"), is_useful.alias("is_useful")
        return values.groupBy("field", "value").agg(*sums).where("is_useful")

    values = reduce(
        lambda a, b: a.union(b), (useful(rows, names) for rows, names in counted if names)
    )
    rank = F.row_number().over(Window.partitionBy("field").orderBy(F.desc("rows"), "value"))
    kept = values.withColumn("rank", rank).where(F.col("rank") <= MAX_VOCABULARY)
    return dict(
        map(tuple, kept.groupBy("field").agg(F.sort_array(F.collect_list("value"))).collect())
    )
