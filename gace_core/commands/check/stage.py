"""`check`: what the inputs hold, and what would spoil a long job."""

from collections.abc import Iterator
from contextlib import ExitStack

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from tabulate import tabulate

from gace_core.commands.check.leaks import giveaway
from gace_core.config import Config
from gace_core.config.inputs import FIELD_KINDS
from gace_core.evaluate.split import cuts_of
from gace_core.ingest.ad_outages import ad_outages_in
from gace_core.ingest.first_log import outages_in
from gace_core.ingest.merging import IDENTITY
from gace_core.ingest.outcomes import outcomes_of, unmatched_lines
from gace_core.ingest.stage import read_as_stored
from gace_core.logs import printable
from gace_core.model.features.space import field_columns
from gace_core.model.features.text_model import TextModel
from gace_core.readers.values import NO_USER
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import local_time
from gace_core.spark.visitors import is_identified
from gace_core.training.features.statistics import require_unclicked
from gace_core.training.features.text_vectors import require_readable
from gace_core.warehouse.log_rows import MOST_CLICKS, MOST_VIEWS, is_excess, log_rows
from gace_core.warehouse.outages import in_words
from gace_core.warehouse.scope import draw

PAGES_SHOWN = 20
LEAK_SAMPLE = 200_000
# Fewer test rows of new ads give intervals too wide to decide by.
FEWEST_NEW_ROWS = 5000


def check(spark: SparkSession, config: Config) -> Summary:
    """Describe the files as they are now. Nothing is stored."""
    summary, tables = Summary(), {}
    with ExitStack() as cleanup:
        for name, update in read_as_stored(spark, config, config.inputs(), cleanup).items():
            tables[name] = update.rows
            alarms = (f"WARNING: {alarm}." for alarm in update.alarms)
            summary.notes.append(f"{name}: " + "\n  ".join([*update.lines, *alarms]))
        summary.notes += _anonymous(config, tables["impressions"])
        summary.notes += _money(config, tables) + _blank_costs(config, tables["impressions"])
        summary.notes += _conversions(config, tables)
        summary.notes += _findings(config, tables)
    return summary


def _findings(config: Config, tables: dict[str, DataFrame]) -> list[str]:
    delivered = tables["impressions"]
    log = tables["impressions"] = log_rows(delivered, config.impressions)
    with step("Checking the inputs"):
        stored, rows, clicks, ads, users, days, first, last = log.agg(
            F.count("*"),
            F.sum("impressions"),
            F.sum("click"),
            F.count_distinct("ad_id"),
            F.count_distinct(F.when(is_identified(), F.col("user_id"))),
            F.count_distinct("day"),
            *(F.unix_micros(end("time")) for end in (F.min, F.max)),
        ).collect()[0]
        if not config.impressions.negatives:
            require_unclicked(rows, clicks)
        if model := TextModel.of(config):
            require_readable(tables["ads"], config.ads.features("text"), model)
        span = " to ".join(local_time(end, config.timezone) for end in (first, last))
        warnings = list(_leaks(config, tables, stored))
        if not clicks:
            warnings.append("the log has no click, so no CTR model can learn from it")
        of_pages = outages_in(delivered, days, [], config)
        warnings += [
            f"{in_words(outage, config.timezone)}. Training will leave those rows out"
            for outage in [*of_pages, *ad_outages_in(delivered, stored, of_pages, config)]
        ]
        audience = f" to {users:,} users" * config.has_users
        return [
            f"{rows:,} impressions of {ads:,} ads{audience}, with {clicks:,} clicks "
            f"(CTR {clicks / rows:.2%}),\nfrom {span}.",
            _ads_of_report(log, config)
            if config.impressions.has_totals
            else _equal_rows(log, stored),
            *_excess(log),
            _pages(log),
            "\n".join(_unmatched(tables, stored)),
            _new_ads(log, config),
            "\n".join(f"WARNING: {warning}." for warning in warnings)
            or "No configured feature gives the label away.",
        ]


def _equal_rows(log: DataFrame, stored: int) -> str:
    count = stored - log.select(*IDENTITY).distinct().count()
    return f"{count:,} rows equal another in user, ad, page and time, and are kept."


def _ads_of_report(log: DataFrame, config: Config) -> str:
    ads = log.groupBy("ad_id").agg(F.sum("impressions").alias("shown"))
    largest = [ad[:60] for ad, _ in ads.orderBy(F.desc("shown"), "ad_id").head(3)]
    return f"An ad is a value of {config.impressions.columns.ad_id!r}, such as {largest}."


def _anonymous(config: Config, log: DataFrame) -> list[str]:
    if not (config.has_users and (count := log.where(~is_identified()).count())):
        return []
    note = f"{count:,} rows have no user, and count as visitors of whom nothing is known."
    if config.impressions.lacks_anonymous_labels:
        note += " No click can find them without an impression_id, so they are left out below."
    return [note]


def _money(config: Config, tables: dict[str, DataFrame]) -> list[str]:
    """Return the totals that a user can hold against the platform's own screen."""
    totals = []
    for source in config.logs():
        named = {role: source.roles.get(role) for role in ("cost", "conversions", "value")}
        if named := {role: name for role, name in named.items() if name}:
            sums = tables[source.table].agg(*map(F.sum, named)).collect()[0]
            totals += [
                f"{role} {total or 0:,.2f} ({printable(str(name))})"
                for (role, name), total in zip(named.items(), sums, strict=True)
            ]
    return ["In all: " + ", ".join(totals) + "."] if totals else []


def _blank_costs(config: Config, report: DataFrame) -> list[str]:
    """Warn of a report's rows that were shown and have no cost. Other logs may charge few rows."""
    column = config.impressions.columns.cost
    if not (column and config.impressions.has_totals):
        return []
    blank = report.where(F.isnull("cost") & (F.col("count") > 0))
    rows, clicks, ad = blank.agg(F.count("*"), F.sum("click"), F.min("ad_id")).collect()[0]
    if not rows:
        return []
    return [
        f"WARNING: {column!r} is blank in {rows:,} row(s) with impressions and {clicks:,} "
        f"click(s), such as of the ad {ad[:60]!r}. The total above and the budgets in `advise` "
        "count no cost for them."
    ]


def _conversions(config: Config, tables: dict[str, DataFrame]) -> list[str]:
    if not config.has_conversions:
        return []
    last = F.expr("coalesce(try_element_at(readings, -1)['conversions'], 0)")
    with ExitStack() as cleanup:
        log, events = tables["impressions"], tables.get("conversions")
        rows, unmatched = outcomes_of(config, log, events, cleanup)
        clicks, conversions = rows.agg(F.sum("clicks"), F.sum(last)).collect()[0]
    headline = (
        f"{clicks:,} clicks have led to {conversions:,.0f} conversions so far "
        f"({conversions / clicks:.2%})."
        if conversions
        else "WARNING: no click has a conversion, so no model can learn from them."
    )
    if conversions and config.dates_by_conversion:
        headline += " That leaves out the share of clicks from before the first day."
    return ["\n".join([headline, *unmatched_lines(sum(unmatched.values()), config)])]


def _excess(log: DataFrame) -> Iterator[str]:
    by_user = (
        log.where(is_excess())
        .groupBy("user_id")
        .agg(F.count("*").alias("rows"), F.sum("click").alias("clicks"))
    )
    users, rows, clicks, worst = by_user.agg(
        F.count("*"), F.sum("rows"), F.sum("clicks"), F.max_by("user_id", "rows")
    ).collect()[0]
    if users:
        yield (
            f"{users:,} user(s), above all {worst[:60]!r}, go beyond {MOST_CLICKS} clicks or "
            f"{MOST_VIEWS} views of one ad in a day. "
            f"No model learns from those {rows:,} rows with {clicks:,} clicks."
        )


def _pages(log: DataFrame) -> str:
    pages = log.groupBy("page_id").agg(
        F.sum("impressions").alias("rows"), F.sum("click") / F.sum("impressions")
    )
    largest = pages.orderBy(F.desc("rows"), "page_id").head(PAGES_SHOWN + 1)
    lines = [[printable(page)[:60], f"{rows:,}", f"{rate:.2%}"] for page, rows, rate in largest]
    if len(lines) > PAGES_SHOWN:
        lines[-1] = [f"and {pages.count() - PAGES_SHOWN:,} more", "", ""]
    align = ["left", "right", "right"]
    return tabulate(lines, ["page", "impressions", "CTR"], colalign=align, disable_numparse=True)


def _unmatched(tables: dict[str, DataFrame], impressions: int) -> Iterator[str]:
    pairs = [
        ("impressions", "ads", "ad_id"),
        ("impressions", "users", "user_id"),
        ("ads", "impressions", "ad_id"),
        ("placements", "ads", "ad_id"),
        ("placements", "impressions", "page_id"),
    ]
    if any(table in tables and other in tables for table, other, _ in pairs):
        yield "Unmatched ids:"
    for table, other, key in pairs:
        if table in tables and other in tables:
            named = tables[table].where(F.col(key) != NO_USER)
            missing = named.join(tables[other].select(key).distinct(), key, "anti")
            ids, rows, example = missing.agg(
                F.count_distinct(key), F.count("*"), F.min(key)
            ).collect()[0]
            share = f", on {rows / impressions:.1%} of its rows" if table == "impressions" else ""
            detail = f"{share}, such as {example[:60]!r}" if ids else ""
            yield f"  {ids:,} {key} values of {table} are not in {other}{detail}"


def _new_ads(log: DataFrame, config: Config) -> str:
    settings, instant = config.evaluation, F.unix_micros("time")
    cutoff, test_from = cuts_of(log, config)
    per_ad = log.groupBy("ad_id").agg(
        (F.min(instant) >= cutoff).alias("is_new"),
        F.sum(F.when(instant >= test_from, F.col("impressions")).otherwise(0)).alias("rows"),
    )
    ads, rows, new_rows = per_ad.agg(
        F.count_if("is_new"), F.sum("rows"), F.sum(F.col("rows") * F.col("is_new").cast("int"))
    ).collect()[0]
    if not rows:
        return (
            "WARNING: no impression falls after evaluation.test_from. The backtest needs more days."
        )
    is_thin = new_rows < FEWEST_NEW_ROWS and not settings.hold_out_ads
    return (
        f"New ads: {ads:,} first appear after the backtest's training part, and have "
        f"{new_rows / rows:.1%} of its {rows:,} test rows."
        + "\nThat is few to measure by: set evaluation.hold_out_ads, e.g. to 0.2."
        * is_thin
    )


def _leaks(config: Config, tables: dict[str, DataFrame], rows: int) -> Iterator[str]:
    drawn = tables["impressions"].withColumn("_draw", draw(0, "user_id", "ad_id", "time"))
    drawn = drawn.where(F.col("_draw") < LEAK_SAMPLE / rows)
    for source, key in [
        (config.impressions, None),
        (config.ads, "ad_id"),
        (config.users, "user_id"),
    ]:
        if not (source and (features := source.features(*FIELD_KINDS))):
            continue
        # A total stands for one of its impressions.
        is_click = draw(1, "ad_id", "page_id", "time") < F.col("click") / F.col("impressions")
        labels = [F.col("_draw"), is_click.alias("_click")]
        joined = (
            drawn.select(*labels, key).join(tables[source.table], key, "left")
            if key
            else drawn.select(
                *labels,
                *(F.col(field).alias(name) for field, name in field_columns(source).items()),
            )
        )
        sample = joined.select("_draw", "_click", *features).toArrow().sort_by("_draw").to_pandas()
        for name, configured in features.items():
            if evidence := giveaway(sample[name], sample["_click"]):
                yield (
                    f"{source.table} column {configured!r} seems to give the label away: "
                    f"{evidence}. Remove it unless it is known before the ad is shown"
                )
