"""The configuration's keys, defaults and limits. Each description goes into the manual."""

import re
from datetime import datetime
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gace_core.config.inputs import (
    ONLY_CLICKS,
    READING_KEYS,
    ROW_CHOOSING_KEYS,
    AdsInput,
    ClicksInput,
    ConversionsInput,
    EventsInput,
    ImpressionColumns,
    ImpressionsInput,
    Input,
    LogInput,
    PlacementsInput,
    ReportedAdsInput,
    UsersInput,
    VectorsInput,
)
from gace_core.config.sections import (
    SECONDS,
    Duration,
    FolderName,
    Positive,
    PositiveFloat,
    Section,
    Share,
    seconds_in,
)
from gace_core.errors import InputError
from gace_core.storage import TABLE_PREFIX as TABLE_PREFIX

NEVER = "never"


# Each call would list the zones' files, and every manifest that is loaded names a zone.
_zones = cache(available_timezones)


class IngestConfig(Section):
    max_rejects: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """The share of an input's rows that may be unusable."""
    max_loss: Annotated[float, Field(ge=0, le=1)] = 0.25
    """The share of a catalogue, or of a day of the log, that may go at once without `--accept`."""


class TextConfig(Section):
    model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    """A sentence-transformers model: its full hub name, or a folder."""
    revision: str | None = None
    """The hub revision to use, if not the newest."""
    prompt: str = ""
    """Put before each text, for a model that expects it."""


class GraphConfig(Section):
    neighbours: Annotated[int, Field(gt=0, le=256)] = 16
    """How many edges each ad keeps."""
    search: Literal["auto", "exact", "approximate"] = "auto"
    """How [neighbours are found](method.md#graph): `exact`, `approximate` or `auto`."""
    recall: Annotated[float, Field(gt=0, le=1)] = 0.95
    """The share of the exact edges that the approximate search must find."""
    block_size: Positive = 25_000
    """The ads in a block, of which a task holds two."""


class TrainingConfig(Section):
    workers: Positive = 1
    """Above 1, training runs on Horovod in this many Spark tasks."""
    reader: Literal["arrow", "petastorm"] = "arrow"
    """What reads the training shards: `arrow` or `petastorm`."""
    timeout: Positive = 600
    """Seconds that Horovod waits for a worker."""
    max_rows: Positive = 200_000_000
    """Training reads the newest whole days that have at most so many rows."""


class FitConfig(Section):
    # The dense weights that are validated and kept are a moving average over so many steps.
    averaged_steps: ClassVar[int] = 1

    epochs: Positive
    batch_size: Positive | None
    learning_rate: PositiveFloat
    patience: Positive
    max_steps: Positive | None = None
    """Stop after this many steps, even within an epoch."""
    full_batch: bool = False
    """Accumulate the gradient over all batches, and take one step per epoch."""


class VgaeConfig(FitConfig):
    method: str = "gace"
    """The [embedding](evaluation.md#embeddings) that `train-vgae` fits."""
    width: Annotated[int, Field(ge=2, le=1024)] = 32
    """The length of an embedding."""
    epochs: Positive = 60
    """The most passes over the ads."""
    batch_size: Positive = 256
    """Ads per step, over all workers."""
    learning_rate: PositiveFloat = 0.005
    """Adam's step size."""
    max_steps: Positive | None = 2000
    """Stop after this many steps, which suffice for a large graph."""
    patience: Positive = 8
    """Stop after this many epochs without progress."""
    part_size: Annotated[int, Field(ge=64)] = 100_000
    """A larger graph is cut into parts of about this many ads."""


class CtrConfig(FitConfig):
    # Without an average, the predicted click rate swings with the last few batches.
    averaged_steps: ClassVar[int] = 30

    model: str = "deepfm"
    """The model that `train-ctr` trains."""
    width: Annotated[int, Field(ge=4, le=256, multiple_of=4)] = 16
    """The length of each field's vector."""
    epochs: Positive = 12
    """The most passes over the impressions."""
    batch_size: Positive | None = None
    """The most rows per step, over all workers. By default it follows the log's size."""
    learning_rate: PositiveFloat = 0.002
    """Adam's step size."""
    patience: Positive = 2
    """Stop after this many epochs without progress."""
    cold_share: Annotated[float, Field(ge=0, lt=1)] = 0.3
    """The share of training rows that show the ad as if it were unshown."""
    history: Annotated[int, Field(ge=2, le=500)] = 20
    """How many of a user's last clicks a sequence model reads."""


class EvaluationConfig(Section):
    validation_from: Share | datetime | None = None
    """Where validation starts: a time or a share of rows, [usually 0.6](evaluation.md#protocol)."""
    test_from: Share | datetime | None = None
    """Where the test starts, likewise. By default 0.7."""
    hold_out_ads: Annotated[float, Field(ge=0, le=0.5)] = 0
    """The share of ads hidden until the test, for logs with few new ads of their own."""
    seeds: Annotated[int, Field(gt=0, le=100)] = 3
    """How many times the backtest is repeated."""
    models: Annotated[list[str], Field(min_length=1)] = ["deepfm"]
    """The CTR models to compare."""
    embeddings: Annotated[list[str], Field(min_length=1)] = ["id", "gace-paper", "gace"]
    """The ad embeddings to compare."""
    vectors: dict[FolderName, VectorsInput] = {}
    """Your own tables of vectors by name. Each joins `embeddings`."""
    warm_up: bool = True
    """Measure AUC by the ad's impressions so far."""
    intervals: bool = True
    """Compare refreshing never, nightly, hourly and every five minutes."""
    cross_page: bool = True
    """Compare one graph with one per page, while a page keeps 5% of its rows."""
    thin_page: str | None = None
    """That page, if not the largest."""
    at_once: Positive = 4
    """The most fits that run side by side."""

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
    delay: Duration = "0"
    """How long it takes until a row and its click can be read, such as `10m`."""

    @field_validator("every")
    @classmethod
    def _within_a_day(cls, every: str) -> str:
        every = every.strip().lower()
        if every != NEVER and not 60 <= seconds_in(every) <= SECONDS["d"]:
            raise ValueError(f"{every!r} is not from 1m to 1d, or never")
        return every

    @property
    def is_live(self) -> bool:
        return self.every != NEVER

    @property
    def is_frequent(self) -> bool:
        """Tell whether refreshes come more often than daily."""
        return self.is_live and seconds_in(self.every) < SECONDS["d"]


class NightlyConfig(Section):
    window_days: Annotated[int, Field(gt=0, le=3660)] = 28
    """The days over which a night counts an ad's statistics."""
    warm_after: Positive = 5
    """The impressions from which an ad is warm."""
    max_change: Annotated[float, Field(gt=1)] = 2
    """The factor from which a day's volume or CTR, or a catalogue's size, looks broken."""
    retention_days: Annotated[int, Field(ge=0)] = 7
    """How long a table's replaced files are kept, for running readers and time travel."""


class RetentionConfig(Section):
    versions: Positive | None = None
    """How many [past versions](production.md#keeping-the-warehouse-small) to keep, if not all."""
    history_days: Positive | None = None
    """For how many days `join_as_of` can look back, if not for ever."""
    impressions_days: Positive | None = None
    """How many days of the log to keep, if not all. At least `nightly.window_days`."""


class ScoringConfig(Section):
    top: Annotated[int, Field(ge=0, le=1000)] = 5
    """How many cold ads each user is recommended per page. With 0, `nightly` does not score."""
    candidates: Annotated[int, Field(gt=0, le=10_000)] = 100
    """The most cold ads scored per user and page. The best for a stranger are taken."""
    pages: list[str] = []
    """The pages to score, if not all."""
    audience: Literal["visitors", "everyone"] = "visitors"
    """Score a page's own `visitors` in the window, or `everyone` there and in `users`."""
    explore: bool = True
    """Let the recommendations [explore](method.md#exploration)."""


class PromotionConfig(Section):
    max_auc_loss: Annotated[float, Field(ge=0)] = 0.005
    """How far a candidate's AUC may lie below the live version's."""
    max_log_loss_rise: Annotated[float, Field(ge=0)] = 0.02
    """By what share its log loss may lie above."""


class ExperimentConfig(Section):
    name: FolderName = "ab-test"
    """The folder under `experiments/` for the results."""
    arm: str = "arm"
    """The log's column that names each row's arm, if it has one."""
    control: Annotated[str, AfterValidator(str.lower)] = "control"
    """The arm that the others are compared with."""
    start: datetime | None = None
    """When the experiment began, if not with the first row that has an arm."""
    shares: dict[Annotated[str, AfterValidator(str.lower)], PositiveFloat] | None = None
    """Each arm's planned share of users, if not equal."""


def _with_defaults_of_log(events: dict[str, Any], log: dict[str, Any]) -> dict[str, Any]:
    given = events.get("columns", {})
    of_log = ImpressionColumns().model_dump() | log.get("columns", {})
    names_user = given.get("user_id") or given.get("ad_id")
    is_by_id = given.get("impression_id", None if names_user else of_log["impression_id"])
    roles = ["time", "impression_id"] if is_by_id else ["time", "user_id", "ad_id"]
    is_same_file = events.get("path") == log.get("path")
    shared = {key: log[key] for key in READING_KEYS if key in log and is_same_file}
    return shared | events | {"columns": {role: of_log[role] for role in roles} | given}


def _require_link(events: EventsInput, log: ImpressionsInput) -> None:
    if log.has_totals or log.negatives:
        raise ValueError(
            f"{events.table}: totals and made-up negatives have no impressions for an event to find"
        )
    if lacking := [role for role in events.link if not (log.roles[role] and events.roles[role])]:
        raise ValueError(
            f"{events.table}: an event finds its impression by impression_id, or by user_id and "
            f"ad_id. Name {lacking[0]} under the columns of both."
        )


class Config(Section):
    warehouse: str
    """The folder or [object store's URI](clusters.md#object-stores) that holds all results."""
    preset: Literal["aliec", "recbole"] | None = None
    """`aliec` or `recbole` fills in the paths and columns of those public data sets."""
    timezone: str = "UTC"
    """The IANA zone of day boundaries, and of times that carry no zone."""
    seed: Annotated[int, Field(ge=0, lt=2**30)] = 0
    """Seeds weights, sampling and hold-outs."""
    engine: Literal["auto", "spark", "embedded"] = "auto"
    """The [engine](engines.md): `spark`, `embedded` or `auto`."""
    impressions: ImpressionsInput
    clicks: ClicksInput | None = None
    conversions: ConversionsInput | None = None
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
        shared = {
            key: log[key] for key in ("path", *READING_KEYS, *ROW_CHOOSING_KEYS) if key in log
        }
        named, ad_columns = log.get("columns"), ads.get("columns", {})
        if isinstance(named, dict) and "ad_id" in named and isinstance(ad_columns, dict):
            ads = ads | {"columns": {"ad_id": named["ad_id"]} | ad_columns}
        return settings | {"ads": shared | ads}

    @model_validator(mode="before")
    @classmethod
    def _events_of_the_log(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """Events go by the log's names unless they have their own. Clicks replace its label."""
        log = settings.get("impressions")
        if not (isinstance(log, dict) and isinstance(named := log.get("columns", {}), dict)):
            return settings
        for key in ("clicks", "conversions"):
            events = settings.get(key)
            if isinstance(events, dict) and isinstance(events.get("columns", {}), dict):
                settings = settings | {key: _with_defaults_of_log(events, log)}
        if isinstance(settings.get("clicks"), dict):
            return settings | {"impressions": log | {"columns": {"click": None} | named}}
        return settings

    @model_validator(mode="after")
    def _has_labels(self) -> Self:
        log, clicks = self.impressions, self.clicks
        if not (clicks or log.columns.click or log.negatives or log.lists):
            raise ValueError(f"impressions.columns.click is null. {ONLY_CLICKS}")
        if clicks:
            _require_link(clicks, log)
        if clicks and clicks.path == log.path and not (clicks.where and log.where):
            raise ValueError(
                "clicks and impressions are read from the same files, so each needs a `where`, "
                "such as {event: click} and {event: view}"
            )
        log._finds_clicks_by_user = bool(
            clicks and "user_id" in clicks.link and not log.columns.click
        )
        return self

    @model_validator(mode="after")
    def _has_one_source_of_conversions(self) -> Self:
        log, events = self.impressions, self.conversions
        if events and bool(events.path) == bool(log.columns.conversions):
            raise ValueError("give either conversions.path or impressions.columns.conversions")
        if events and events.path:
            _require_link(events, log)
            if events.path == log.path and not events.where:
                raise ValueError(
                    "conversions and impressions are read from the same files, so conversions "
                    "need a `where`, such as {event: purchase}"
                )
        if self.dates_by_conversion and not log.has_totals:
            raise ValueError("conversions.dated_by is for totals: name impressions.columns.count")
        if self.has_conversions and self.vgae.width < 3:
            raise ValueError("with conversions, vgae.width must be at least 3")
        return self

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
        if path.startswith(TABLE_PREFIX):
            raise ValueError(f"{path!r} names a table, and a warehouse is a folder")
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

    @property
    def has_conversions(self) -> bool:
        return bool(self.conversions or self.impressions.columns.conversions)

    @property
    def dates_by_conversion(self) -> bool:
        return bool(self.conversions and self.conversions.dated_by == "conversion")

    @property
    def conversion_window(self) -> str:
        return (self.conversions or ConversionsInput()).window

    def inputs(self) -> list[Input]:
        ads, log = self.ads, self.impressions
        if ads.path == log.path:
            columns = ads.columns.model_dump() | {"time": log.columns.time}
            ads = ReportedAdsInput.model_validate(ads.model_dump() | {"columns": columns})
        parts = (log, self.clicks, self.conversions, ads, self.placements, self.users)
        return [part for part in parts if part and part.path]

    def logs(self) -> list[LogInput]:
        logs = (self.impressions, self.clicks, self.conversions)
        return [part for part in logs if part and part.path]

    def require_users(self, purpose: str) -> None:
        if not self.has_users:
            raise InputError(f"{purpose} needs users, and impressions.columns.user_id is null")
