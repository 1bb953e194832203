"""Puts the figures of the advice into an advertiser's words."""

import pandas as pd

from gace_core.advice.decisions import KEEP, KEEP_FROM, PAUSE
from gace_core.advice.drafts import EMPTY

TRY_FIRST = "try first"


def chance(share: float) -> str:
    """Nothing is ever called certain."""
    return "under 1%" if share < 0.01 else "over 99%" if share > 0.99 else f"{share:.0%}"


def amount(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 or number == round(number) else f"{number:.1f}"


def reason(ad: pd.Series, is_alone: bool, has_groups: bool) -> str:
    measure = f"{ad['goal']} for its {'cost' if ad['budget'] == 'cost' else 'impressions'}"
    if is_alone:
        return f"It is the only running ad{' of its group' if has_groups else ''}."
    if ad["advice"] == PAUSE:
        leader = "the group's leader" if has_groups else "the leader"
        return (
            f"It gets about {ad['behind']:.0%} fewer {measure} than {leader}. With its "
            f"budget, the other ads would get about {amount(ad['gain'])} more {ad['goal']} a week."
        )
    if ad["advice"] == KEEP:
        is_best = ad["chance_best"] >= KEEP_FROM
        return f"It gets {'the most' if is_best else 'about as many'} {measure}" + (
            ", very likely." if is_best else " as the best."
        )
    if not ad["is_tested"]:
        return f"It has not run long enough to show how many {ad['goal']} it brings."
    return f"It is not yet clear which ad gets the most {measure}."


def draft_advice(drafts: pd.DataFrame, uses_content: bool) -> pd.Series:
    """Recommend the best of each group's drafts that can be judged."""
    judged = drafts[~drafts["is_strange"]]
    of_group = judged.groupby("group")["score"]
    is_first = (judged["score"] == of_group.transform("max")) & (of_group.transform("size") > 1)
    advice = pd.Series("" if uses_content else "cannot tell from the wording", drafts.index)
    advice[judged.index[is_first & uses_content]] = TRY_FIRST
    strange = drafts.loc[drafts["is_strange"], "mark"]
    advice[strange.index] = [
        "cannot be judged: " + ("it has no words" if mark == EMPTY else f"it is {mark}")
        for mark in strange
    ]
    return advice
