"""Gathers from an export what the advice rests on: recent results, and what content predicts."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gace_core.advice.drafts import EMPTY, Drafts, marks_of
from gace_core.advice.forecast import Evidence, running_ads
from gace_core.errors import InputError
from gace_core.model.embedders.effects import (
    CLICK_EFFECT,
    CONVERSION_EFFECT,
    USUAL_VARIANCE,
    effect_trust,
)
from gace_core.model.labels import CLICK, CONVERSION
from gace_core.model.live.statistics import hashed
from gace_core.model.training.shards import stored_batches
from gace_core.serve.explaining import texts_of
from gace_core.serve.requests import Request
from gace_core.serve.served_set import ServedSet

MOST_RUNNING = 50_000
NO_GROUP = ""


class Priors(NamedTuple):
    prior: np.ndarray
    conversion_prior: np.ndarray


def reads_content(served: ServedSet) -> bool:
    """Tell whether the encoder has found that content predicts the clicks of later ads."""
    return effect_trust(served.models.embedder.folder) > 0


def gather(
    served: ServedSet, totals: str, drafts: Drafts | None, uses_content: bool, window_days: int
) -> Evidence:
    batches = list(stored_batches(totals, None))
    if not sum(map(len, batches)):
        raise InputError("the export has no results yet: add a report, and run `gace refresh`")
    cells = pa.Table.from_batches(batches).to_pandas(date_as_object=False)
    cells = cells.sort_values(["ad_id", "page_id", "day"], ignore_index=True)
    cells["ad"], ids = pd.factorize(cells.pop("ad_id"))
    ads = _shown_ads(served, ids.to_numpy(object), cells)
    if drafts:
        try:
            ads = pd.concat([ads, _drafted_ads(served, drafts, ads)], ignore_index=True)
        except InputError as error:
            raise InputError(f"{drafts.path}: {error}") from None
    if not uses_content:
        ads["prior"] = 0.0
    ads["is_strange"] = ads["mark"] != ""
    if ads["is_strange"].any():
        # What the model makes of such a draft is chance, so it must not raise its score.
        lowest = ads.loc[~ads["is_strange"], "prior"].min()
        usual = ads.loc[~ads["is_draft"], "prior"].mean()
        ads.loc[ads["is_strange"], "prior"] = ads["prior"].clip(upper=usual)
        ads.loc[ads["mark"] == EMPTY, "prior"] = lowest
    predictors = served.models.predictors
    variances = [
        predictors[label].effect_variance if label in predictors else USUAL_VARIANCE
        for label in (CLICK, CONVERSION)
    ]
    has_groups = bool(served.models.manifest.knowledge.group)
    return Evidence(
        ads=ads,
        cells=cells,
        click_variance=variances[0],
        conversion_variance=variances[1],
        has_groups=has_groups,
        seed=served.models.trained.seed,
        window_days=window_days,
    )


def _shown_ads(served: ServedSet, ids: np.ndarray, cells: pd.DataFrame) -> pd.DataFrame:
    locations = served.ads.described(hashed(ids))
    content = served.ads.content_at(locations)
    ads = _described(served, content).assign(ad_id=ids, is_draft=False, mark="")
    _require_few_running(ads["group"], cells)
    vectors = served.ads.inputs_at(locations, ["prior"])["prior"]
    return ads.assign(**_priors(served, vectors)._asdict())


def _require_few_running(groups: pd.Series, cells: pd.DataFrame) -> None:
    """Refuse too large an account before any of its ads is embedded."""
    if len(groups) <= MOST_RUNNING:
        return
    ages = (cells["day"].max() - cells["day"]).dt.days
    if (running := running_ads(groups, cells.assign(age=ages)).sum()) > MOST_RUNNING:
        raise InputError(
            f"{running:,} ads are running, and advice is limited to "
            f"{MOST_RUNNING:,}. Give each advertiser a warehouse of their own."
        )


def _drafted_ads(served: ServedSet, drafts: Drafts, shown: pd.DataFrame) -> pd.DataFrame:
    content, embedder = Request(served, drafts.ads).content(), served.models.embedder
    placed = embedder.place(content)
    ads = _described(served, pa.Table.from_pandas(content))
    spellings = {name.casefold(): name for name in shown["group"]}
    is_known = ads["group"].isin(shown["group"])
    ads.loc[~is_known, "group"] = [spellings.get(n.casefold(), n) for n in ads["group"][~is_known]]
    if shown["group"].nunique() == 1:
        ads["group"] = ads["group"].replace(NO_GROUP, shown["group"][0])
    return ads.assign(
        is_draft=True,
        mark=marks_of(served, list(ads["text"]), placed[0]),
        **_priors(served, embedder.encode(*placed))._asdict(),
    )


def _described(served: ServedSet, content: pa.Table) -> pd.DataFrame:
    column = served.models.manifest.knowledge.group
    groups = content[column].to_pylist() if column else [None] * len(content)
    return pd.DataFrame(
        {"group": [group or NO_GROUP for group in groups], "text": texts_of(served, content)}
    )


def _priors(served: ServedSet, vectors: np.ndarray) -> Priors:
    """Only the first numbers of a `gace` embedding are effects."""
    is_gace = served.models.manifest.has_effects
    converts = is_gace and bool(served.models.manifest.knowledge.conversions)
    effects = vectors.astype(float).T
    return Priors(effects[CLICK_EFFECT] * is_gace, effects[CONVERSION_EFFECT * converts] * converts)
