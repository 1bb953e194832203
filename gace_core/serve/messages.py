"""The server's requests and replies."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    field_validator,
)

MOST_ADS = 2000
MOST_DESCRIBED = 100
MOST_BYTES = 2**20
MOST_EXPLAINED = 20
MOST_EXCLUDED, MOST_CONDITIONS = 10_000, 20


def _few_to_embed(ads: list) -> list:
    if list(map(type, ads)).count(dict) > MOST_DESCRIBED:
        raise ValueError(f"more than {MOST_DESCRIBED} are described, and each takes time to embed")
    return ads


Id = StrictStr | StrictInt | Annotated[StrictFloat, Field(multiple_of=1)]
Value = StrictStr | StrictInt | StrictFloat | StrictBool | list[Id | StrictFloat] | None
Cell = StrictStr | StrictInt | StrictFloat | StrictBool | None
Ads = Annotated[
    list[Annotated[Id | dict[str, Value], Field(union_mode="left_to_right")]],
    Field(max_length=MOST_ADS, examples=[["ad-00001", {"ad_id": "x1", "title": "Trail shoes"}]]),
    AfterValidator(_few_to_embed),
]
Bids = Annotated[
    Annotated[list[dict[str, StrictFloat]], Field(max_length=MOST_ADS)] | Literal["catalogue"],
    Field(union_mode="left_to_right"),
]
Wanted = Annotated[list[Cell], Field(max_length=MOST_ADS)] | Cell
ABOUT_ADS = f"Known ads' ids, or up to {MOST_DESCRIBED} objects with an ad's columns"


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class EmbedRequest(Message):
    ads: Ads = Field(description=ABOUT_ADS)


class VisitRequest(Message):
    user_id: Id | None = Field(None, description="Left out for a visitor without an id")
    page_id: Id | None = Field(None, description="Left out for a log without pages")
    context: dict[str, Cell | Annotated[list[Cell], Field(max_length=MOST_ADS)]] | None = Field(
        None, description="The log's features, by column. A list has a value for each ad."
    )
    baseline_scores: Annotated[list[StrictFloat], Field(max_length=MOST_ADS)] | None = Field(
        None, description="Your ranker's probability for each ad, if the model was trained with it"
    )
    time: AwareDatetime | None = Field(
        None, description="When the ads are shown: by default now, and not before the cutoff"
    )
    unknown: Literal["refuse", "new"] = Field(
        "refuse", description="With `new`, an unknown page or ad id is scored as a new one"
    )
    position: StrictInt | None = Field(None, description="The slot; by default the top one")


class ScoreRequest(VisitRequest, EmbedRequest):
    target: Literal["click", "conversion", "value"] = Field(
        "click",
        description="Clicks for each impression, conversions for each click, or their value",
    )


class ExplainRequest(VisitRequest, EmbedRequest):
    @field_validator("ads")
    @classmethod
    def _few_to_explain(cls, ads: list) -> list:
        if len(ads) > MOST_EXPLAINED:
            raise ValueError(
                f"more than {MOST_EXPLAINED} are given, and each takes time to explain"
            )
        return ads


class RankRequest(VisitRequest):
    ads: Ads | None = Field(
        None, description=f"{ABOUT_ADS}. By default all active ads that are booked on the page."
    )
    where: Annotated[dict[str, Wanted], Field(max_length=MOST_CONDITIONS)] | None = Field(
        None, description="Without `ads`: for some categories or tags, the values that are wanted"
    )
    exclude: Annotated[list[Id], Field(max_length=MOST_EXCLUDED)] | None = Field(
        None, description="Without `ads`: the ids to leave out"
    )
    bids: Bids | None = Field(
        None,
        description="One for each ad, or `catalogue`, to rank by what an impression should earn",
        examples=[[{"cpc": 0.4}, {"cpa": 20}]],
    )
    top: Annotated[StrictInt, Field(ge=0, le=MOST_ADS)] | None = Field(
        None, description="By default all of `ads`. Without those it is required."
    )
    explore: StrictBool = Field(False, description="Rank by Thompson sampling")


class Answer(BaseModel):
    version: str = Field(description="The model version that answered")
    export: str = Field(description="Changes with each refresh that is served")


class Embeddings(Answer):
    embeddings: list[list[float]]


class Scores(Answer):
    scores: list[float] = Field(description="Of the `target`, in the order of `ads`")
    missing: list[list[str]] = Field(description="For each ad, the inputs that counted as unknown")


class RankedAd(BaseModel):
    ad_id: str | None
    score: float
    position: int | None = Field(description="In `ads`, from 0, if those were given")
    uncertainty: float = Field(description="The deviation of the ad's effect on the logit")
    is_explored: bool = Field(description="A draw has put it ahead of an ad with a higher score")
    is_unknown: bool = Field(description="Its page or its id is unknown, so it was scored as new")
    value: float | None = Field(description="With bids, what its impression is expected to earn")
    conversion: float | None = Field(description="With a `cpa` bid, the conversions for each click")
    conversion_uncertainty: float | None = Field(description="As `uncertainty`, for those")
    missing: list[str] = Field(description="The inputs that counted as unknown")
    merit: float = Field(description="What it was ordered by, also when exploring. Price by it.")


class Ranking(Answer):
    ranked: list[RankedAd]


class ExplainedAd(BaseModel):
    score: float
    parts: dict[str, float] = Field(description="Named terms that add up to the score's logit")


class Explanations(Answer):
    explained: list[ExplainedAd] = Field(description="In the order of `ads`")


class Refusal(BaseModel):
    detail: str = Field(description="The field, and what is wrong with it")
