"""Puts the figures of the advice into an advertiser's words."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gace_core.advice.decisions import ALONE, KEEP, LOWER, PAUSE, RAISE, TEST, TOO_EARLY
from gace_core.advice.drafts import EMPTY
from gace_core.advice.forecast import CLICKS, CONVERSIONS, COST, IMPRESSIONS, VALUE
from gace_core.advice.record import Record

TRY_FIRST = "try first"
MORE = {CLICKS: "more clicks", CONVERSIONS: "more conversions", VALUE: "more in conversion value"}
# A share of the newest day's conversions that is more uncertain than this rests on what is usual.
UNLEARNT_DOUBT = 0.08
Ad = dict[str, Any]


def chance(share: float) -> str:
    """Nothing is ever called certain."""
    if share < 0.01:
        return "under 1%"
    return "over 99%" if share > 0.99 else f"{share:.0%}"


def amount(number: float) -> str:
    number = round(number, 1) + 0.0
    return f"{number:,.0f}" if abs(number) >= 10 or number == round(number) else f"{number:.1f}"


def budget(number: float, kind: str) -> str:
    return f"{number:,.2f}" if kind == COST and 0 < number < 20 else f"{number:,.0f}"


@dataclass(frozen=True)
class Measure:
    """How an advertiser states what a budget buys."""

    name: str
    scale: float = 1
    is_price: bool = False
    unit: str = ""

    def figure(self, merit: float) -> float:
        """Round as it is shown, so that a percentage follows from the shown figures."""
        return float(f"{1 / merit if self.is_price else self.scale * merit:.3g}")

    def __call__(self, merit: float) -> str:
        figure = self.figure(merit)
        decimals = max(0, 2 - math.floor(math.log10(figure)))
        return f"{figure:,.{decimals}f}{self.unit}"

    def range(self, low: float, high: float) -> str:
        return " to ".join(map(self, (high, low) if self.is_price else (low, high)))

    def against(self, merit: float, other: float) -> str:
        difference = self.figure(merit) / self.figure(other) - 1
        if abs(difference) < 0.005:
            return "about the same as"
        return f"{abs(difference):.0%} {'above' if difference > 0 else 'below'}"


CLICK_RATE = Measure("click rate", 100, unit="%")
MEASURES = {
    (CLICKS, IMPRESSIONS): CLICK_RATE,
    (CLICKS, COST): Measure("cost per click", is_price=True),
    (CONVERSIONS, IMPRESSIONS): Measure("conversions per 1,000 impressions", 1000),
    (CONVERSIONS, COST): Measure("cost per conversion", is_price=True),
    (VALUE, IMPRESSIONS): Measure("value per 1,000 impressions", 1000),
    (VALUE, COST): Measure("return on spend"),
}


def measure_of(ad: Ad) -> Measure:
    return MEASURES[ad["goal"], ad["budget"]]


def reason(ad: Ad, has_groups: bool) -> str:
    measure = measure_of(ad)
    sentences = [_why(ad, measure, has_groups)]
    if ad["is_wearing_out"]:
        sentences.append(
            f"It is wearing out: its {measure.name} has gone from {measure(ad['past_merit'])} to "
            f"{measure(ad['merit'])}."
        )
    return " ".join(sentences)


def _why(ad: Ad, measure: Measure, has_groups: bool) -> str:
    def beside(other: float, whose: str) -> str:
        return (
            f"Its {measure.name} is expected to be {measure(ad['merit'])}, which is "
            f"{measure.against(ad['merit'], other)} the {measure(other)} of the ads that {whose}."
        )

    if ad["advice"] in (PAUSE, LOWER):
        return beside(ad["takers_merit"], "get more")
    if ad["advice"] == RAISE:
        return beside(ad["givers_merit"], "get less")
    if ad["advice"] == TEST:
        return beside(ad["givers_merit"], "get less") + " That may be luck, so test it further."
    if ad["advice"] == ALONE:
        return f"It is the only running ad{' of its group' if has_groups else ''}."
    if not ad["weekly_budget"]:
        return "It has cost nothing in the last week, so it has no budget to move."
    if ad["advice"] == TOO_EARLY:
        results = CLICKS if ad["goal"] == CLICKS else CONVERSIONS
        return f"It has not run long enough to show how many {results} it brings."
    return "No change of its budget is likely to gain enough."


def headline(running: pd.DataFrame, gains: pd.DataFrame) -> str:
    counts = running["advice"].value_counts()
    actions = {
        "pause {:,}": counts.get(PAUSE, 0),
        "give less to {:,}": counts.get(LOWER, 0),
        "give more to {:,}": counts.get(RAISE, 0) + counts.get(TEST, 0),
    }
    steps = [words.format(count) for words, count in actions.items() if count]
    if not len(running):
        return "No ad has run on the last three days, so there is no budget to move."
    if not steps:
        if set(counts.index) <= {ALONE}:
            return "No running ad has another to be compared with, so there is no budget to move."
        early = counts.get(TOO_EARLY, 0) if KEEP in counts else len(running)
        return f"Leave the budgets of your {len(running):,} running ads as they are." + (
            f" For {early:,} it is too early to say." if early else ""
        )
    listed = " and ".join(filter(None, [", ".join(steps[:-1]), steps[-1]]))
    brings = " and ".join(
        gain(str(one.Index), one.gain, one.low, one.high) for one in gains.itertuples()
    )
    return (
        f"Of {len(running):,} running ads, {listed}. "
        f"For the same budget, next week should bring about {brings}."
    )


def gain(goal: str, mean: float, low: float, high: float) -> str:
    return f"{amount(mean)} {MORE[goal]} ({amount(low)} to {amount(high)})"


def record_lines(record: Record) -> list[str]:
    if not record.weeks:
        return ["There are too few weeks of results to replay the advice on."]
    weeks = "week" if record.weeks == 1 else f"{record.weeks} weeks"
    lines = [
        f"Replayed on the last {weeks}, {record.held:.0%} of {record.ranges:,} ranges held the "
        "next week's results, where 90% should."
    ]
    if record.widening > 1:
        lines.append(f"So today's ranges are {record.widening:g} times as wide.")
    for goal, picks in record.picks.items():
        lines.append(
            f"Its changes promised {amount(picks.promised)} {MORE[goal]}. At the rates that the "
            f"ads then had, they would have brought {amount(picks.borne_out)}, give or take "
            f"{amount(picks.reach)}."
        )
        if picks.trust < 1:
            lines.append(
                f"So today's advice holds back, and believes only {picks.trust:.0%} of each "
                "difference between ads."
            )
    return lines if record.picks else [*lines, "It would have changed no budget."]


def delay_note(cells: pd.DataFrame) -> str:
    """Say what is assumed of the conversions that are still to come. The cells have an `age`."""
    clicked = cells[cells["judged_clicks"] > 0]
    newest = clicked[clicked["age"] == clicked["age"].min()]
    if not len(newest):
        return ""
    share = newest["judged_clicks"].sum() / max(newest[CLICKS].sum(), newest["judged_clicks"].sum())
    note = f"The figures allow for late conversions: about {share:.0%} of the last day's are in."
    if newest["doubt"].max() > UNLEARNT_DOUBT:
        return (
            f"{note} That rests partly on what is usual, and the ranges allow for this. Each "
            "further report that covers the same days again shows your own delay."
        )
    return note if share < 0.95 else ""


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
