"""The configuration's keys, defaults and limits. Each description goes into the manual."""

import re
from datetime import datetime
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gace_core.errors import InputError
from gace_core.storage import TABLE_PREFIX

Share = Annotated[float, Field(gt=0, lt=1)]
Positive = Annotated[int, Field(gt=0)]
PositiveFloat = Annotated[float, Field(gt=0)]
FolderName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")]

# With the input's name, the path under which `train` and `backtest` read a DataFrame.
DATAFRAME_VIEW = f"{TABLE_PREFIX}gace_"
RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
ONLY_CLICKS = (
    "A CTR model learns from unclicked impressions too, so a log of clicks alone will not do. "
    "Export all impressions, or set `impressions.negatives: 4` to have unclicked ones made up"
)

# Each is a key of the inputs that have such features, and lists their columns.
KINDS = ("text", "categorical", "tags", "numeric")
# The kinds that are stored as text, and those that are fields of a CTR model.
TEXT_KINDS, FIELD_KINDS = KINDS[:-1], KINDS[1:]
# The log has these columns only where it needs them, so that a feature may have their name.
OPTIONAL_ROLES = ("count", "request_id")
READING_KEYS = ("encoding", "header", "decimal", "time_unit", "time_format")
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


NEVER = "never"
SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


# Each call would list the zones' files, and every manifest that is loaded names a zone.
_zones = cache(available_timezones)


def seconds_in(duration: str) -> int:
    found = re.fullmatch(r"0|(\d{1,6}) ?(s|m|min|h|d)", duration.strip().lower())
    if not found:
        raise ValueError(f"{duration!r} is not a duration such as 30s, 5m, 1h or 1d")
    return int(found[1]) * SECONDS[found[2]] if found[1] else 0


def header_key(name: str) -> str:
    """What is compared when a configured column is looked up in a file."""
    return re.sub(r"[\s_-]+", "_", RECBOLE_TYPE.sub("", name.strip().casefold()))


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )


class ImpressionColumns(Section):
    user_id: str | None = "user_id"
    """Who saw the ad. `null` says that the log has no users."""
    ad_id: str = "ad_id"
    """The ad shown."""
    page_id: str | None = "page_id"
    """The page or slot. `null` says that the log has one page."""
    time: str = "time"
    """When it was shown."""
    click: str | None = "click"
    """The label: 0/1, true/false or yes/no. `null` says that every row is a click."""
    impression_id: str | None = None
    """If named, the latest row of each id wins, and of two with one time the click."""
    weight: str | None = None
    """If named, how many impressions a row stands for in CTR losses and metrics."""
    baseline_score: str | None = None
    """If named, your ranker's click probability, from which every CTR model starts."""
    count: str | None = None
    """If named, a row is the totals of so many impressions, and `click` is its number of clicks."""
    request_id: str | None = None
    """If named, which rows were ranked together. Otherwise those with one user and time were."""


class AdColumns(Section):
    ad_id: str = "ad_id"
    """The ad's id, as in the impressions."""
    group: str | None = None
    """If named, ads with one value compete as variants, such as those of an ad group or a test."""


class ReportColumns(AdColumns):
    time: str


class UserColumns(Section):
    user_id: str = "user_id"
    """The user's id, as in the impressions."""


class PlacementColumns(Section):
    ad_id: str = "ad_id"
    """The booked ad."""
    page_id: str = "page_id"
    """The page it is booked on."""
    time: str | None = None
    """If named, from when the booking is known. A backtest uses those before its cut-off."""


class PairColumns(Section):
    user_id: str | None
    ad_id: str
    page_id: str | None
    baseline_score: str | None


class VectorColumns(Section):
    ad_id: str = "ad_id"
    """The ad."""
    embedding: str = "embedding"
    """Its vector: a list of numbers, or text such as `[0.1, 0.2]`."""


class Input(Section):
    table: ClassVar[str]

    path: str
    """A file, folder, glob or Delta table, local or `s3://`; or Spark's `table:NAME`."""
    columns: Section
    encoding: str = "utf-8"
    """The encoding of text files that have no byte-order mark."""
    header: Annotated[list[str], Field(min_length=1)] | None = None
    """The columns' names in their order, for CSV files that have no header row."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed where numbers have a decimal comma or grouped digits."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of epoch times. Needed only for times before 1990 or after 2100."""
    time_format: str | None = None
    """For ambiguous times: a `strptime` pattern such as `%d/%m/%Y %H:%M`, or `excel`."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding") from None
        return name

    @property
    def roles(self) -> dict[str, str | None]:
        """The table's columns that are no features, each to the configured one."""
        return self.columns.model_dump(exclude={"group"})

    def columns_of(self, kind: str) -> list[str]:
        return getattr(self, kind, [])

    def features(self, *kinds: str) -> dict[str, str]:
        """The table's column name to the configured one, for these of KINDS or for all."""
        taken = {*self.roles, *BOOKKEEPING_COLUMNS}
        found = {}
        for kind in kinds or KINDS:
            for name in self.columns_of(kind):
                # Delta takes other characters only with column mapping, which many readers lack.
                stored = re.sub(r"\W", "_", name.strip()).lstrip("_") or "column"
                found[f"{stored}_" if stored.casefold() in taken else stored] = name
        return found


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
    """Whether equal rows of two files are one impression. `auto` tells by their other rows."""
    lists: bool = False
    """A row lists the ads shown in `ad_id`, and those clicked in `click`, or has `N1-0 N2-1`."""

    @property
    def roles(self) -> dict[str, str | None]:
        return {
            role: column
            for role, column in self.columns.model_dump().items()
            if column or role not in OPTIONAL_ROLES or (self.lists and role == "request_id")
        }

    @model_validator(mode="after")
    def _label_fits(self) -> Self:
        click, columns = self.columns.click, self.columns
        if click and header_key(click) in map(header_key, self.categorical + self.numeric):
            raise ValueError(f"column {click!r} is the label and cannot be a feature")
        shapes = {"lists": self.lists, "columns.count": columns.count, "negatives": self.negatives}
        if len(chosen := [key for key, is_set in shapes.items() if is_set]) > 1:
            raise ValueError(f"{chosen[0]} and {chosen[1]} describe different logs: remove one")
        if columns.impression_id and (self.lists or columns.count):
            raise ValueError("a list or a total is no one impression: remove columns.impression_id")
        if not (click or self.negatives or self.lists):
            raise ValueError(f"columns.click is null. {ONLY_CLICKS}")
        if self.negatives and (columns.impression_id or columns.baseline_score):
            raise ValueError("made-up negatives can have no impression_id and no baseline_score")
        return self


class CatalogueInput(InputWithFeatures):
    tags: list[str] = []
    """Columns with several categories in a cell: a list, or separated text."""
    tag_separators: Annotated[str, Field(min_length=1, max_length=10)] = ",;|"
    """The characters between tags. Add a space for cells such as `Action Comedy`."""


class AdsInput(CatalogueInput):
    table = "ads"
    columns: AdColumns = AdColumns()
    text: list[str] = []
    """Columns that are joined, in this order, into the text that the sentence model reads."""

    def columns_of(self, kind: str) -> list[str]:
        """A group is also a category, and the first."""
        own, group = super().columns_of(kind), self.columns.group
        if not (group and kind == "categorical"):
            return own
        return [group, *(name for name in own if header_key(name) != header_key(group))]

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


class VectorsInput(Input):
    table = "evaluation.vectors"
    columns: VectorColumns = VectorColumns()


class IngestConfig(Section):
    max_rejects: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """The share of an input's rows that may be unusable. Above it, nothing is written."""
    max_loss: Annotated[float, Field(ge=0, le=1)] = 0.25
    """The share of a catalogue, or of a day of the log, that may go at once without `--accept`."""


class TextConfig(Section):
    model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    """A sentence-transformers model: its full hub name, or a folder."""
    revision: str | None = None
    """The hub revision to use, if not the newest."""
    prompt: str = ""
    """Put before each text, for a model that was trained with one, such as `"query: "` for e5."""


class GraphConfig(Section):
    neighbours: Annotated[int, Field(gt=0, le=256)] = 16
    """How many edges each ad keeps."""
    search: Literal["auto", "exact", "approximate"] = "auto"
    """How neighbours are found. `auto` is exact up to 100,000 ads, and where an index is slower."""
    recall: Annotated[float, Field(gt=0, le=1)] = 0.95
    """The share of the exact edges that the approximate search must find, on a sample of ads."""
    block_size: Positive = 25_000
    """The ads in a block; a task holds two blocks. It changes no edge of an exact graph."""


class TrainingConfig(Section):
    workers: Positive = 1
    """Above 1, training runs on Horovod in this many Spark tasks."""
    reader: Literal["arrow", "petastorm"] = "arrow"
    """The library that reads the training shards."""
    timeout: Positive = 600
    """Seconds that Horovod waits for a worker to start or answer before the job fails."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 120
    """How often `train-vgae` and `train-ctr` save their state, from which a rerun resumes."""
    max_rows: Positive = 200_000_000
    """A version is trained on the newest whole days of the log that have at most so many rows."""


class FitConfig(Section):
    epochs: Positive
    batch_size: Positive | None
    learning_rate: PositiveFloat
    patience: Positive
    max_steps: Positive | None = None
    """Stop after this many steps, even within an epoch."""
    full_batch: bool = False
    """Accumulate the gradient over all batches, and take one step per epoch."""
    averaged_steps: Positive = 1
    """The dense weights that are validated and kept are a moving average over so many steps."""


class VgaeConfig(FitConfig):
    method: str = "gace"
    """The embedding that `train-vgae` fits: any that [can be served](evaluation.md#embeddings)."""
    width: Annotated[int, Field(ge=2, le=1024)] = 32
    """The length of an embedding."""
    epochs: Positive = 60
    """The most passes over the ads."""
    batch_size: Positive = 256
    """Ads per step, over all workers."""
    learning_rate: PositiveFloat = 0.005
    """Adam's step size."""
    max_steps: Positive | None = 2000
    """Stop after this many steps: the weights are shared, so a large graph needs no more."""
    patience: Positive = 8
    """Stop after this many epochs without a better loss on held-out ads."""
    part_size: Annotated[int, Field(ge=64)] = 100_000
    """A larger graph is cut into parts of about this many ads. The auto-encoder trains on one."""


class CtrConfig(FitConfig):
    model: str = "deepfm"
    """The model that `train-ctr` trains."""
    width: Annotated[int, Field(ge=4, le=256, multiple_of=4)] = 16
    """The length of each field's vector."""
    epochs: Positive = 12
    """The most passes over the impressions."""
    batch_size: Positive | None = None
    """Impressions per step, over all workers. Without it, [1,024 or more](method.md#ctr-models)."""
    learning_rate: PositiveFloat = 0.002
    """Adam's step size. Id tables take [steps of their own](method.md#ctr-models)."""
    patience: Positive = 2
    """Stop after this many epochs without a better validation log loss."""
    averaged_steps: Positive = 30
    """As for `vgae`. Without it, the predicted click rate swings with the last few batches."""
    cold_share: Annotated[float, Field(ge=0, lt=1)] = 0.3
    """The share of training rows that show the ad as if it were new."""
    history: Annotated[int, Field(ge=2, le=500)] = 20
    """How many of a user's last clicks DIN, BST, DSIN and BERT4Rec read."""
    max_user_buckets: Positive = 2**22
    """The most rows in the table that users are hashed into."""


class EvaluationConfig(Section):
    validation_from: Share | datetime | None = None
    """Where validation starts: a time or a share of rows, [usually 0.6](evaluation.md#protocol)."""
    test_from: Share | datetime | None = None
    """Where the test starts, likewise. By default 0.7."""
    hold_out_ads: Annotated[float, Field(ge=0, le=0.5)] = 0
    """The share of ads hidden until the test, for logs with few new ads of their own."""
    seeds: Annotated[int, Field(gt=0, le=100)] = 3
    """How many times the backtest is repeated, with seeds from `seed` upwards."""
    models: Annotated[list[str], Field(min_length=1)] = ["deepfm"]
    """The CTR models to compare."""
    embeddings: Annotated[list[str], Field(min_length=1)] = ["id", "gace-paper", "gace"]
    """The ad embeddings to compare."""
    vectors: dict[FolderName, VectorsInput] = {}
    """Your own tables of vectors by name. Each joins `embeddings`."""
    warm_up: bool = True
    """Measure AUC by the ad's impressions so far."""
    intervals: bool = True
    """Compare refreshing never, nightly, hourly and faster, with the first model and seed."""
    cross_page: bool = True
    """Compare one graph across pages with one per page, with the first model and seed."""
    thin_page: str | None = None
    """The page that this comparison thins, if not the one with most training rows."""
    at_once: Positive = 4
    """The most fits that run side by side as Spark tasks. With 1, the driver makes them."""

    @field_validator("models", "embeddings")
    @classmethod
    def _once_each(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(names))

    @property
    def all_embeddings(self) -> list[str]:
        return list(dict.fromkeys([*self.embeddings, *self.vectors]))


class RefreshConfig(Section):
    every: str = "1d"
    """How often clicks reach the models, from `1d` to `1m`. `never` keeps the models frozen."""
    delay: str = "0"
    """How long it takes until a row and its click can be read, such as `10m`."""

    @field_validator("every")
    @classmethod
    def _within_a_day(cls, every: str) -> str:
        every = every.strip().lower()
        if every != NEVER and not 60 <= seconds_in(every) <= SECONDS["d"]:
            raise ValueError(f"{every!r} is not from 1m to 1d, or never")
        return every

    @field_validator("delay")
    @classmethod
    def _is_duration(cls, delay: str) -> str:
        seconds_in(delay)
        return delay

    @property
    def is_live(self) -> bool:
        return self.every != NEVER


class NightlyConfig(Section):
    window_days: Annotated[int, Field(gt=0, le=3660)] = 28
    """The days, up to the night's own, over which an ad's statistics are counted."""
    warm_after: Positive = 5
    """The impressions in that window from which an ad's vector holds its statistics."""
    max_change: Annotated[float, Field(gt=1)] = 2
    """The factor from which a day's volume or CTR, or a catalogue's size, looks broken."""
    retention_days: Annotated[int, Field(ge=0)] = 7
    """How long a table's replaced files are kept, for running readers and time travel."""


class RetentionConfig(Section):
    versions: Positive | None = None
    """How many versions to keep beside the live one, its predecessor and newer ones; else all."""
    history_days: Positive | None = None
    """For how many days `join_as_of` can look back, if not for ever."""
    impressions_days: Positive | None = None
    """How many days of the log to keep, if not all. At least `nightly.window_days`."""


class ScoringConfig(Section):
    top: Annotated[int, Field(ge=0, le=1000)] = 5
    """How many new ads each user is recommended per page. With 0, `nightly` does not score."""
    candidates: Annotated[int, Field(gt=0, le=10_000)] = 100
    """The most new ads scored per user and page: those that score best for an unknown user."""
    pages: list[str] = []
    """The pages to score, if not all."""
    audience: Literal["visitors", "everyone"] = "visitors"
    """A page's own visitors in the window, or all users of the window and of `users`."""
    explore: bool = True
    """Rank by Thompson sampling, so that every new ad that may be good gets shown."""


class PromotionConfig(Section):
    max_auc_loss: Annotated[float, Field(ge=0)] = 0.005
    """How far a candidate's AUC may lie below the live version's."""
    max_log_loss_rise: Annotated[float, Field(ge=0)] = 0.02
    """By what share its log loss may lie above."""


class ExperimentConfig(Section):
    name: FolderName = "ab-test"
    """The folder under `experiments/` for the results."""
    arm: str = "arm"
    """The log's column that names each row's arm. A row without one is outside the experiment."""
    control: Annotated[str, AfterValidator(str.lower)] = "control"
    """The arm that the others are compared with. Letter case does not count in arms."""
    start: datetime | None = None
    """When the experiment began, if not with the first row that has an arm."""
    shares: dict[Annotated[str, AfterValidator(str.lower)], PositiveFloat] | None = None
    """Each arm's planned share of users, if not equal."""


class Config(Section):
    warehouse: str
    """The folder or `s3://` URI that holds all tables, models and results."""
    preset: Literal["aliec", "recbole"] | None = None
    """Fills in the usual paths and columns of AliEC's raw files or RecBole's atomic files."""
    timezone: str = "UTC"
    """The IANA zone of day boundaries, and of times that carry no zone."""
    seed: Annotated[int, Field(ge=0, lt=2**30)] = 0
    """Seeds weights, sampling and hold-outs."""
    impressions: ImpressionsInput
    ads: AdsInput = AdsInput(path="")
    placements: PlacementsInput | None = None
    users: UsersInput | None = None
    ingest: IngestConfig = IngestConfig()
    text: TextConfig = TextConfig()
    graph: GraphConfig = GraphConfig()
    training: TrainingConfig = TrainingConfig()
    vgae: VgaeConfig = VgaeConfig()
    ctr: CtrConfig = CtrConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    refresh: RefreshConfig = RefreshConfig()
    nightly: NightlyConfig = NightlyConfig()
    retention: RetentionConfig = RetentionConfig()
    scoring: ScoringConfig = ScoringConfig()
    promotion: PromotionConfig = PromotionConfig()
    experiment: ExperimentConfig = ExperimentConfig()

    @model_validator(mode="before")
    @classmethod
    def _ads_of_the_log(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """Ads that have no path of their own are described in the log's files."""
        ads, log = settings.get("ads"), settings.get("impressions")
        if ads is None:
            return {key: value for key, value in settings.items() if key != "ads"}
        if not (isinstance(ads, dict) and isinstance(log, dict)):
            return settings
        if ads.get("path", log.get("path")) != log.get("path"):
            return settings
        shared = {key: log[key] for key in ("path", *READING_KEYS) if key in log}
        named, own = log.get("columns"), ads.get("columns", {})
        if isinstance(named, dict) and "ad_id" in named and isinstance(own, dict):
            ads = ads | {"columns": {"ad_id": named["ad_id"]} | own}
        return settings | {"ads": shared | ads}

    @field_validator("ads")
    @classmethod
    def _described_one_by_one(cls, ads: AdsInput, info: ValidationInfo) -> AdsInput:
        log = info.data.get("impressions")
        if log and log.lists and ads.path == log.path:
            raise ValueError("a log of lists does not describe its ads: give ads.path")
        return ads

    @field_validator("users")
    @classmethod
    def _has_users(cls, users: UsersInput | None, info: ValidationInfo) -> UsersInput | None:
        if users and (log := info.data.get("impressions")) and not log.columns.user_id:
            raise ValueError("profiles need users, and impressions.columns.user_id is null")
        return users

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name != "UTC" and name not in _zones():
            raise ValueError(f"{name!r} is not an IANA zone such as UTC or Asia/Shanghai")
        return name

    @field_validator("warehouse")
    @classmethod
    def _plain_folder(cls, path: str) -> str:
        if re.search(r"[*?\[\]{}\\]", path):
            raise ValueError(f"Spark would read {path!r} as a pattern: avoid * ? [ ] {{ }} and \\")
        return path

    @field_validator("retention")
    @classmethod
    def _keeps_the_window(cls, retention: RetentionConfig, info: ValidationInfo) -> RetentionConfig:
        window = info.data.get("nightly", NightlyConfig()).window_days
        if (retention.impressions_days or window) < window:
            raise ValueError(f"impressions_days is less than nightly.window_days, {window}")
        return retention

    @property
    def paths(self) -> list[str]:
        sources = [*self.inputs(), *self.evaluation.vectors.values()]
        return [self.warehouse, *(source.path for source in sources)]

    @property
    def has_users(self) -> bool:
        return self.impressions.columns.user_id is not None

    def inputs(self) -> list[Input]:
        ads, log = self.ads, self.impressions
        if ads.path == log.path:
            columns = ads.columns.model_dump() | {"time": log.columns.time}
            ads = ReportedAdsInput.model_validate(ads.model_dump() | {"columns": columns})
        return [part for part in (log, ads, self.placements, self.users) if part and part.path]

    def require_users(self, purpose: str) -> None:
        if not self.has_users:
            raise InputError(f"{purpose} needs users, and impressions.columns.user_id is null")
