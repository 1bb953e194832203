"""The log in the one shape that every stage reads, whatever it holds."""

from collections.abc import Sequence
from datetime import date

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.config.inputs import ImpressionsInput
from gace_core.model.features.space import field_columns
from gace_core.model.labels import CLICK
from gace_core.model.live.outages import Outage
from gace_core.model.positions import PositionEffect
from gace_core.readers.values import NO_USER, ONLY_PAGE
from gace_core.spark.tasks import Spread
from gace_core.spark.timeline import local_day
from gace_core.spark.visitors import VISITOR, is_identified
from gace_core.warehouse.outages import in_any, of_label, standing, stored_outages
from gace_core.warehouse.tables import CLICKED_AT, Warehouse

MOST_CLICKS, MOST_VIEWS = 3, 50
# The SQL for a hash of the rows that share a cap: those of one user with one ad in one day.
VISIT = f"xxhash64(user_id, ad_id, day, if(user_id = '{NO_USER}', time, null))"
# The columns of `log_rows` that live statistics are summed from.
LOG_COLUMNS = (
    "user_id",
    "ad_id",
    "page_id",
    "time",
    "click",
    "impressions",
    "weight",
    "baseline_score",
    "repeat",
    "clicked_at",
    "exposure",
)


def impressions_of(source: ImpressionsInput) -> str:
    """Return the SQL for how many impressions a stored row is."""
    return "count" if source.columns.count else "1"


def _identity(features: list[str]) -> str:
    """Return the SQL for a row's id, which neither its label nor its file can change."""
    return f"if(isnull(impression_id), {_content_id(features)}, xxhash64(impression_id, ad_id))"


def _content_id(features: list[str]) -> str:
    """Hash all that a model reads of a row, so that only rows with one score share the hash."""
    # A hash passes over nulls, and would not tell which column holds a value.
    context = "".join(f", isnull(`{name}`), `{name}`" for name in features)
    return f"xxhash64(user_id, ad_id, page_id, time, baseline_score{context})"


def log_rows(
    stored: DataFrame,
    source: ImpressionsInput,
    outages: Sequence[Outage] = (),
    keep: Sequence[str] = (),
) -> DataFrame:
    """Return the rows outside the standing outages, with features under their fields' names.

    A row is `impressions` impressions with `click` clicks. `repeat` counts the earlier rows in
    which its user did the same with its ad on its day. Spark sorts for that only if it is read.
    `clicked_at` is the time of a click that became known later than its row. `exposure` is 1
    until `with_exposure` sets it. `keep` are further columns, or SQL that makes them.
    """
    if marked := standing(of_label(outages, CLICK)):
        stored = stored.where(~in_any(marked))
    if source.lacks_anonymous_labels:
        stored = stored.where(is_identified())
    request = f"if(user_id = '{NO_USER}', null, xxhash64(user_id, time))"
    present = stored.columns
    fields = {field: name for field, name in field_columns(source).items() if name in present}
    # As text, the columns cost a tenth of the calls to the JVM, and every job reads the log often.
    rows = stored.selectExpr(
        "user_id",
        "ad_id",
        "page_id",
        "time",
        "day",
        "baseline_score",
        # A platform may book a click on a later day than its impression.
        "least(click, count) AS click" if source.has_totals else "click",
        f"if({CLICKED_AT} > time, {CLICKED_AT}, null) AS clicked_at"
        if CLICKED_AT in present
        else "timestamp(null) AS clicked_at",
        f"{_identity(sorted(fields.values()))} AS identity",
        f"{impressions_of(source)} AS impressions",
        "coalesce(weight, 1D) AS weight",
        "position"
        if source.columns.position and "position" in present
        else "double(null) position",
        "1D AS exposure",
        *keep,
        f"{'xxhash64(request_id)' if 'request_id' in source.roles else request} AS request",
        *(f"`{name}` AS `{field}`" for field, name in fields.items()),
    ).where("impressions > 0")
    # Spark sorts by the first eight bytes where it can, so a hash goes first.
    key = f"xxhash64(user_id, ad_id), day, {VISITOR}, ad_id, click"
    earlier = f"row_number() OVER (PARTITION BY {key} ORDER BY time, identity) - 1"
    is_capped = source.columns.user_id and not source.columns.count
    repeat = f"if(user_id = '{NO_USER}', 0, {earlier})" if is_capped else "0"
    return rows.selectExpr("*", f"{repeat} AS repeat")


def as_trained(rows: DataFrame, trained: ImpressionsInput) -> DataFrame:
    """Blank those columns of `log_rows` that were not named when a version was trained."""
    unnamed = {
        "baseline_score": {"baseline_score": "double(null)"},
        "weight": {"weight": "1D"},
        "page_id": {"page_id": f"'{ONLY_PAGE}'"},
        "user_id": {"user_id": f"'{NO_USER}'", "repeat": "0"},
    }
    blanks = {
        name: F.expr(blank)
        for role, of_role in unnamed.items()
        if not getattr(trained.columns, role)
        for name, blank in of_role.items()
    }
    return rows.withColumns(blanks) if blanks else rows


def with_served_identity(rows: DataFrame, trained: ImpressionsInput) -> DataFrame:
    """Give rows `as_trained` the `identity` under which the version's scores are kept.

    It then stays the same when further columns are named. `outcomes` holds no baseline score.
    """
    if trained.columns.impression_id or trained.columns.baseline_score:
        return rows
    fields = sorted(field_columns(trained).keys() & set(rows.columns))
    return rows.withColumn("identity", F.expr(_content_id(fields)))


def with_exposure(rows: DataFrame, effect: PositionEffect | None) -> DataFrame:
    """Set `exposure`: the clicks that a row's slot gets, over those of the top slot."""
    if effect is None:
        return rows
    # One list holds the shared effect and then each page's: its mean, and then its slots.
    effects, slots = [effect, *effect.pages.values()], len(effect.exposures)
    shares = ", ".join(f"{share!r}D" for one in effects for share in (one.mean, *one.exposures))
    slot = f"int(least(greatest(round(position) - {effect.top}, 0), {slots - 1}))"
    place = F.expr(f"if(isnull(position), 0, 1 + {slot})")
    if effect.pages:
        page = F.array_position(F.array(*map(F.lit, effect.pages)), F.col("page_id"))
        place += F.coalesce(page, F.lit(0)).cast("int") * (1 + slots)
    return rows.withColumn("exposure", F.get(F.expr(f"array({shares})"), place))


def is_excess() -> Column:
    """Tell the rows beyond what a person does with one ad in a day. No model learns from them."""
    return F.col("repeat") >= F.when(F.col("click") > 0, MOST_CLICKS).otherwise(MOST_VIEWS)


def read_log(spark: SparkSession, config: Config, warehouse: Warehouse | None = None) -> DataFrame:
    warehouse = warehouse or Warehouse(config.warehouse)
    return stored_log(spark, config.impressions, warehouse)


def stored_log(
    spark: SparkSession,
    source: ImpressionsInput,
    warehouse: Warehouse,
    first_day: date | None = None,
    spread: Spread | None = None,
) -> DataFrame:
    """Return `log_rows` from a day on. With a `spread`, its shuffle also serves `repeat`."""
    stored = warehouse.table("impressions").read(spark, first_day)
    return log_rows(spread(stored) if spread else stored, source, stored_outages(warehouse))


def clicks_before(end: int) -> Column:
    """Return `click` as it was known before a time."""
    return F.expr(f"if(unix_micros(clicked_at) >= {end}, 0, click)")


def clicked_between(start: int, end: int) -> Column:
    """Select the rows of `log_rows` whose click became known from `start` until before `end`."""
    return F.expr(f"unix_micros(clicked_at) BETWEEN {start} AND {end - 1}")


def known_between(start: int | None, end: int | None, period: int, zone: str) -> Column:
    """Select the rows that were complete from `start` until before `end`."""
    instant = F.col("time")
    is_known = F.lit(True) if end is None else instant < F.timestamp_micros(F.lit(end - period))
    if start is None:
        return is_known
    # The day lets Spark pass over the earlier partitions.
    is_later = F.col("day") >= local_day(start - period, zone)
    return is_known & is_later & (instant >= F.timestamp_micros(F.lit(start - period)))
