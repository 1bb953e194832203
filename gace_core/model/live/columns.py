"""The live statistics as named columns, for a ranker that is not gace's."""

from collections import defaultdict

import numpy as np

from gace_core.model.features.interaction import PRIOR_CLICKS
from gace_core.model.live.conversions import ConversionStatistics
from gace_core.model.live.creatives import CREATIVE
from gace_core.model.live.signals import FASHION, SIGNALS, SignalStatistics
from gace_core.model.live.statistics import AD, PAGE, USER, LiveStatistics
from gace_core.model.training.shards import Batch

WORDS = {AD: "ad", PAGE: "page", USER: "user", CREATIVE: "creative"}


def named_columns(live: LiveStatistics, inputs: Batch, priors: np.ndarray) -> Batch:
    """Name a model's inputs. `priors` are the ads' vectors without their own clicks."""
    of_conversions = isinstance(live, ConversionStatistics)
    shown, hits, effect = (
        ("trials", "conversions", "conversion_effect")
        if of_conversions
        else ("impressions", "clicks", "effect")
    )
    sums, columns = inputs["sums"].reshape(len(priors), *live.shape), {}
    effects = np.log((sums[..., 1] + PRIOR_CLICKS) / (sums[..., 2] + PRIOR_CLICKS))
    for place, key in enumerate(key for keys in live.keys.values() for key in keys):
        name = "_x_".join(WORDS.get(part, part.replace("ads__", "ad_", 1)) for part in key)
        for count, word in enumerate((shown, hits, f"expected_{hits}")):
            columns[f"{name}_{word}"] = sums[:, place, -1, count]
        columns[f"{name}_{effect}"] = effects[:, place, -1]
        for life in range(live.shape[1] - 1):
            columns[f"{name}_{shown}_recent_{life + 1}"] = sums[:, place, life, 0]
            columns[f"{name}_{effect}_recent_{life + 1}"] = effects[:, place, life]
    if isinstance(live, ConversionStatistics):
        columns |= {"conversion_prior": priors[:, 1]} if live.has_prior else {}
        columns |= {name: inputs[name] for name in inputs.keys() & {"conversion_value"}}
    else:
        columns |= {"seconds_since_refresh": inputs["times"][:, 0], "ad_age": inputs["times"][:, 1]}
    if isinstance(live, SignalStatistics):
        columns |= {"ad_prior": priors[:, 0]} | dict(zip(SIGNALS, inputs["signals"].T, strict=True))
        if not live.has_fashion:
            del columns[FASHION]
    return {name: column.astype(np.float32) for name, column in columns.items()}


def column_names(live: LiveStatistics) -> list[str]:
    nothing = np.empty(0, int)
    inputs = live.read(defaultdict(list), {}, nothing, nothing)
    return list(named_columns(live, inputs, np.empty((0, 2))))
