"""Whether a feature gives the label away, from a sample of impressions."""

import numpy as np
import pandas as pd

BINS = 50
# A whole CTR model seldom does better.
MOST_AUC = 0.85
# Values that are clicked nearly always must not hold this share of the clicks.
SURE_RATE, MOST_SURE_CLICKS = 0.97, 0.2
FEWEST_ROWS = 20


def giveaway(feature: pd.Series, clicks: pd.Series) -> str | None:
    """The evidence, if there is any. Even rows say what a value means, and odd rows judge that."""
    if pd.api.types.is_float_dtype(feature) and feature.nunique() > BINS:
        feature = np.ceil(feature.rank(pct=True, method="min") * BINS)
    codes, clicked = pd.factorize(feature, use_na_sentinel=False)[0], clicks.to_numpy(bool)
    shown, hits = (
        np.bincount(codes[::2], weights, codes.max() + 1) for weights in (None, clicked[::2])
    )
    rates, judged = ((hits + clicked.mean()) / (shown + 1))[codes[1::2]], clicked[1::2]
    if min(judged.sum(), (~judged).sum()) < FEWEST_ROWS:
        return None
    mean_rank = pd.Series(rates).rank()[judged].mean()
    auc = (mean_rank - (judged.sum() + 1) / 2) / (~judged).sum()
    if auc > MOST_AUC:
        return f"alone it ranks clicks with an AUC of {auc:.2f}"
    sure = judged[rates > SURE_RATE]
    if (
        sure.sum() > MOST_SURE_CLICKS * judged.sum()
        and sure.mean() > SURE_RATE > 1.2 * judged.mean()
    ):
        return f"{sure.mean():.0%} of the rows with some of its values are clicks"
    return None
