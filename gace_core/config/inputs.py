"""The sections that describe the user's files. Each description goes into the manual."""

import re
from datetime import date
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    field_validator,
    model_validator,
)

from gace_core.config.sections import SECONDS, Duration, Section, seconds_in
from gace_core.storage import TABLE_PREFIX

# With the input's name, the path under which `train` and `backtest` read a DataFrame.
DATAFRAME_VIEW = f"{TABLE_PREFIX}gace_"
RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
ONLY_CLICKS = (
    "A CTR model learns from unclicked impressions too, so a log of clicks alone will not do. "
    "Export all impressions, or set `impressions.negatives: 4` to have unclicked ones made up"
)

# Each is a key of the inputs that have such features, and lists their columns.
KINDS = ("text", "categorical", "tags", "numeric", "vectors")
# The kinds that are stored as text, and those that are fields of a CTR model.
TEXT_KINDS, FIELD_KINDS = KINDS[:3], KINDS[1:4]
# The log has these columns only where it needs them, so that a feature may have their name.
OPTIONAL_ROLES = ("count", "request_id", "position", "cost", "conversions", "value")
OPTIONAL_ROLES_OF_EVENTS = ("conversion_id",)
BID_KINDS = ("cpc", "cpa", "cpm")
# The columns of `ads` that hold them. No feature's stored name begins with an underscore.
BID_COLUMNS = tuple(f"_{kind}" for kind in BID_KINDS)
# A model cannot know these when it ranks, so none of them may be a feature too.
UNKNOWN_IN_ADVANCE = ("position", "cost", "conversions", "value")
# Another input that is read from the log's files takes these keys from the log.
READING_KEYS = ("encoding", "header", "decimal", "time_unit", "time_format")
MILLION = 1_000_000
# `gace init` writes this where a file cannot tell, and no command takes it.
UNANSWERED = "???"
ROW_CHOOSING_KEYS = ("where", "latest_by")
BOOKKEEPING_COLUMNS = (
    "day",
    "source",
    "source_file",
    "source_row",
    "record",
    "reason",
    "fatal",  # Reserved, so that stored columns keep their names.
    "repeat",
    "conflict",
    "booked_on",
)

# An id is one column, or several whose values are joined.
IdColumns = str | Annotated[list[str], Field(min_length=1)]
Cell = str | None


def header_key(name: str) -> str:
    """Return the form in which a configured column is compared with a file's names."""
    return re.sub(r"[\s_-]+", "_", RECBOLE_TYPE.sub("", name.strip().casefold()))


def as_list(columns: IdColumns | None) -> list[str]:
    return [columns] if isinstance(columns, str) else columns or []


def _wanted_cells(given: Any) -> list[Any]:
    """YAML reads `true` and `2025-03-01` as other types, and a file has them as text."""
    cells = given if isinstance(given, list) else [given]
    return [str(cell) if isinstance(cell, bool | date) else cell for cell in cells]


class ImpressionColumns(Section):
    user_id: str | None = "user_id"
    """Who saw the ad. `null` says that the log has no users."""
    ad_id: IdColumns = "ad_id"
    """The ad's id, in one column or a list of several."""
    page_id: str | None = "page_id"
    """The page or slot. `null` says that the log has one page."""
    time: str = "time"
    """When it happened."""
    end: str | None = None
    """In totals, the last day that a row covers."""
    click: str | None = "click"
    """The label. With `clicks`, the log needs none."""
    impression_id: str | None = None
    """Rows with one id are one impression."""
    weight: str | None = None
    """How many impressions a row stands for in CTR losses and metrics."""
    baseline_score: str | None = None
    """Your ranker's click probability, from which every CTR model starts."""
    count: str | None = None
    """A row is the totals of so many impressions, and `click` is its number of clicks."""
    request_id: str | None = None
    """Which rows were ranked together. Otherwise those with one user and time were."""
    position: str | None = None
    """The number of the ad's slot. The lowest is the top."""
    conversions: str | None = None
    """The conversions that the row led to."""
    value: str | None = None
    """What those conversions were worth together."""
    cost: str | None = None
    """What the row's impressions and clicks cost."""


class ClickColumns(Section):
    impression_id: str | None = None
    """The event's impression. An event's columns default to the log's."""
    user_id: str | None = None
    """Without `impression_id`, the event's user."""
    ad_id: IdColumns | None = None
    """Without `impression_id`, the event's ad."""
    time: str = "time"
    """When it happened."""


class ConversionColumns(Section):
    impression_id: str | None = None
    """The event's impression. An event's columns default to the log's."""
    user_id: str | None = None
    """Without `impression_id`, the event's user."""
    ad_id: IdColumns | None = None
    """Without `impression_id`, the event's ad."""
    time: str = "time"
    """When it happened."""
    value: str | None = None
    """What the conversion was worth."""
    conversion_id: str | None = None
    """Rows with one id are one conversion."""


class AdColumns(Section):
    ad_id: IdColumns = "ad_id"
    """The ad's id, in one column or a list of several."""
    group: str | None = None
    """Ads with one value compete as variants, as in an ad group."""
    cpc: str | None = None
    """The ad's bid for a click. An ad has at most one bid above 0."""
    cpa: str | None = None
    """Its bid for a conversion."""
    cpm: str | None = None
    """Its bid for a thousand impressions."""


class ReportColumns(AdColumns):
    time: str


class UserColumns(Section):
    user_id: str = "user_id"
    """The user's id."""


class PlacementColumns(Section):
    ad_id: IdColumns = "ad_id"
    """The ad's id, in one column or a list of several."""
    page_id: str = "page_id"
    """The page it is booked on."""
    time: str | None = None
    """From when the booking is known. A backtest uses those before its cut-off."""


class PairColumns(Section):
    user_id: str | None
    ad_id: IdColumns
    page_id: str | None
    baseline_score: str | None
    position: str | None = None
    time: str | None = None


class VectorColumns(Section):
    ad_id: IdColumns = "ad_id"
    """The ad's id, in one column or a list of several."""
    embedding: str = "embedding"
    """Its vector."""


class Input(Section):
    table: ClassVar[str]

    path: str
    """A file, folder, glob or Delta table, or Spark's `table:NAME`."""
    columns: Section
    encoding: str = "utf-8"
    """The encoding of text files that have no byte-order mark."""
    header: Annotated[list[str], Field(min_length=1)] | None = None
    """The columns' names in their order, for CSV files that have no header row."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed where numbers have a decimal comma or grouped digits."""
    micros: list[str] = []
    """The columns whose amounts are in millionths."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of epoch times. Needed only for times before 1990 or after 2100."""
    time_format: str | None = None
    """For ambiguous times: a `strptime` pattern such as `%d/%m/%Y %H:%M`, or `excel`."""

    where: dict[str, Annotated[list[Cell], BeforeValidator(_wanted_cells)]] = {}
    """Read only the rows with these values."""
    latest_by: str | None = None
    """A column of times or numbers. Of the rows with one key, that with the greatest counts."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding") from None
        return name

    @model_validator(mode="after")
    def _micros_are_amounts(self) -> Self:
        amounts = [
            *(self.roles.get(role) for role in ("cost", "value", *BID_COLUMNS)),
            *self.columns_of("numeric"),
        ]
        for name in self.micros:
            if header_key(name) not in (header_key(str(amount)) for amount in amounts if amount):
                raise ValueError(
                    f"micros lists {name!r}, which is no cost, value, bid or numeric column"
                )
        return self

    def is_in_micros(self, column: str) -> bool:
        return header_key(column) in map(header_key, self.micros)

    @property
    def has_totals(self) -> bool:
        return False

    @property
    def is_appended_to(self) -> bool:
        """Tell whether new rows can be read alone. Those of a report restate its earlier ones."""
        return isinstance(self, LogInput) and not self.has_totals

    @property
    def roles(self) -> dict[str, IdColumns | None]:
        """The table's columns that are no features, each to the configured one."""
        return self.columns.model_dump()

    def columns_of(self, kind: str) -> list[str]:
        return getattr(self, kind, [])

    def features(self, *kinds: str) -> dict[str, str]:
        """The table's column name to the configured one, for these of KINDS or for all."""
        taken = {*self.roles, *BOOKKEEPING_COLUMNS}
        by_stored_name = {}
        for kind in kinds or KINDS:
            for name in self.columns_of(kind):
                # Delta takes other characters only with column mapping, which many readers lack.
                stored = re.sub(r"\W", "_", name.strip()).lstrip("_") or "column"
                by_stored_name[f"{stored}_" if stored.casefold() in taken else stored] = name
        return by_stored_name


class InputWithFeatures(Input):
    categorical: list[str] = []
    """Columns whose values are categories."""
    numeric: list[str] = []
    """Columns whose values are numbers."""

    @model_validator(mode="after")
    def _features_are_distinct(self) -> Self:
        as_text = {name.casefold() for name in self.features(*TEXT_KINDS)}
        for stored, name in self.features("numeric").items():
            if stored.casefold() in as_text:
                raise ValueError(f"column {name!r} cannot be numeric and also of another kind")
        if both := self.features("vectors").keys() & self.features(*KINDS[:-1]).keys():
            raise ValueError(f"column {min(both)!r} cannot be a vector and also of another kind")
        if both := set(self.columns_of("categorical")) & set(self.columns_of("tags")):
            raise ValueError(f"column {min(both)!r} cannot be both categorical and tags")
        names = {name for kind in KINDS for name in self.columns_of(kind)}
        stored_names = {name.casefold() for name in self.features()}
        if len(stored_names) < len(names):
            raise ValueError("two feature columns differ only in letter case or punctuation")
        return self


class ImpressionsInput(InputWithFeatures):
    table = "impressions"
    columns: ImpressionColumns = ImpressionColumns()
    negatives: Annotated[int, Field(ge=0, le=100)] = 0
    """For a log of clicks alone: how many unclicked rows to make up for each."""
    overlap: Literal["auto", "never", "always"] = "auto"
    """Whether equal rows of two files are one impression: `always`, `never` or `auto`."""
    lists: bool = False
    """Each row [lists several ads](inputs.md#lists)."""

    breakdown: list[str] = []
    """In totals, further columns over which the rows of one ad and time add up."""

    # The configuration sets this from its section `clicks`.
    _finds_clicks_by_user: bool = PrivateAttr(False)

    @property
    def has_totals(self) -> bool:
        return bool(self.columns.count)

    @property
    def lacks_anonymous_labels(self) -> bool:
        """Tell whether the clicks of visitors without an id cannot find their impressions."""
        return self._finds_clicks_by_user

    @property
    def roles(self) -> dict[str, IdColumns | None]:
        return {
            role: column
            for role, column in self.columns.model_dump(exclude={"end"}).items()
            if column or role not in OPTIONAL_ROLES or (self.lists and role == "request_id")
        }

    @model_validator(mode="after")
    def _label_fits(self) -> Self:
        click, columns = self.columns.click, self.columns
        if click and header_key(click) in map(header_key, self.categorical + self.numeric):
            raise ValueError(f"column {click!r} is the label and cannot be a feature")
        features = list(map(header_key, self.categorical + self.numeric))
        for role in UNKNOWN_IN_ADVANCE:
            if (column := getattr(columns, role)) and header_key(column) in features:
                raise ValueError(f"column {column!r} is columns.{role} and cannot be a feature")
            if column and (self.lists or self.negatives):
                raise ValueError(f"lists and made-up negatives can have no columns.{role}")
        if columns.count and header_key(columns.count) in map(header_key, as_list(columns.ad_id)):
            raise ValueError(f"column {columns.count!r} cannot be both the count and the ad's id")
        if columns.value and not columns.conversions:
            raise ValueError("columns.value is that of the conversions: name columns.conversions")
        shapes = {"lists": self.lists, "columns.count": columns.count, "negatives": self.negatives}
        if len(chosen := [key for key, is_set in shapes.items() if is_set]) > 1:
            raise ValueError(f"{chosen[0]} and {chosen[1]} describe different logs: remove one")
        if columns.impression_id and (self.lists or columns.count):
            raise ValueError("a list or a total is no one impression: remove columns.impression_id")
        if self.breakdown and not columns.count:
            raise ValueError("only totals have a breakdown: name columns.count, or remove it")
        if columns.end and not columns.count:
            raise ValueError(
                "only totals cover a period: name columns.count, or remove columns.end"
            )
        if self.lists and not isinstance(columns.ad_id, str):
            raise ValueError("a list of ads is one column: give columns.ad_id one name")
        if self.negatives and (columns.impression_id or columns.baseline_score):
            raise ValueError("made-up negatives can have no impression_id and no baseline_score")
        return self


class EventsInput(Input):
    """Rows that each tell of something that an impression led to."""

    window: Duration

    @property
    def link(self) -> list[str]:
        """Return the columns that an event shares with its impression."""
        return ["impression_id"] if self.roles["impression_id"] else ["user_id", "ad_id"]


class ClicksInput(EventsInput):
    table = "clicks"
    columns: ClickColumns = ClickColumns()
    window: Duration = "1d"
    """How long after its impression a click may be stamped, or before it."""


class ConversionsInput(EventsInput):
    table = "conversions"
    path: str = ""
    columns: ConversionColumns = ConversionColumns()
    window: Duration = "7d"
    """How long after its click a conversion counts, from `1h` to `90d`."""
    dated_by: Literal["click", "conversion"] = "click"
    """In totals, whose day a conversion stands on: that of the `click` or the `conversion`."""

    @property
    def roles(self) -> dict[str, IdColumns | None]:
        unnamed = {role for role in OPTIONAL_ROLES_OF_EVENTS if not getattr(self.columns, role)}
        return self.columns.model_dump(exclude=unnamed)

    @field_validator("window")
    @classmethod
    def _of_usual_length(cls, window: str) -> str:
        if not SECONDS["h"] <= seconds_in(window) <= 90 * SECONDS["d"]:
            raise ValueError(f"{window!r} is not from 1h to 90d")
        return window


# The tables of these grow with their files. The others mirror theirs.
LogInput = ImpressionsInput | ClicksInput | ConversionsInput


class CatalogueInput(InputWithFeatures):
    tags: list[str] = []
    """Columns with several categories in a cell: a list, or separated text."""
    tag_separators: Annotated[str, Field(min_length=1, max_length=10)] = ",;|"
    """The characters between tags. Add a space for cells such as `Action Comedy`."""


class AdsInput(CatalogueInput):
    table = "ads"
    columns: AdColumns = AdColumns()
    text: list[str] = []
    """Columns that are joined, in this order, into the ad's text."""
    vectors: list[str] = []
    """Columns of your own content vectors."""

    @property
    def bids(self) -> dict[str, str]:
        """Return those of the BID_COLUMNS that are named, each to the configured column."""
        named = (getattr(self.columns, kind) for kind in BID_KINDS)
        return {stored: name for stored, name in zip(BID_COLUMNS, named, strict=True) if name}

    @property
    def roles(self) -> dict[str, IdColumns | None]:
        return self.columns.model_dump(exclude={"group", *BID_KINDS}) | self.bids

    def columns_of(self, kind: str) -> list[str]:
        """A group is also a category, and the first."""
        listed, group = super().columns_of(kind), self.columns.group
        if not (group and kind == "categorical"):
            return listed
        return [group, *(name for name in listed if header_key(name) != header_key(group))]

    @property
    def id_name(self) -> str:
        """Return the key under which a caller gives an ad's whole id."""
        return self.columns.ad_id if isinstance(self.columns.ad_id, str) else "ad_id"

    @property
    def stored_group(self) -> str | None:
        return next(iter(self.features("categorical"))) if self.columns.group else None


class ReportedAdsInput(AdsInput):
    """A catalogue that is read from the log's own files."""

    columns: ReportColumns


class UsersInput(CatalogueInput):
    table = "users"
    columns: UserColumns = UserColumns()


class PlacementsInput(Input):
    table = "placements"
    columns: PlacementColumns = PlacementColumns()


class PairsInput(InputWithFeatures):
    """The rows of `score --pairs`."""

    table = "--pairs"
    columns: PairColumns

    @property
    def roles(self) -> dict[str, IdColumns | None]:
        unnamed = {role for role in ("position", "time") if not getattr(self.columns, role)}
        return self.columns.model_dump(exclude=unnamed)


class VectorsInput(Input):
    table = "evaluation.vectors"
    columns: VectorColumns = VectorColumns()
