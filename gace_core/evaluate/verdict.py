"""Says in plain words whether to use what is served, and whether another arm would do better.

Validation rows choose that other arm, and test rows only measure it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from gace_core.config.sections import seconds_in
from gace_core.evaluate.backtest import BASELINE
from gace_core.evaluate.results import (
    COUNTERS,
    TIE,
    TREES,
    WAITING,
    Record,
    Results,
    gain_sign,
    gain_text,
    matching,
    picked_text,
)
from gace_core.model.embedders.registry import EMBEDDERS
from gace_core.model.measures import MOST_MISCALIBRATION

# With fewer validation rows of new ads, choosing by them is chance.
FEWEST_ROWS = 1000
REFERENCES = {BASELINE: "your own ranker's score", "id": "ad ids alone"}
# With fewer requests that have both classes, an AUC within them is chance.
FEWEST_REQUESTS = 100
# Where a catalogue lacks the ads of this share of the rows, those that it has are a selection.
MOST_UNDESCRIBED = 0.05
# Outages with this share of the rows or clicks may flatter the figures.
MOST_MARKED = 0.01
# This is about the most by which two arms' AUCs differ from one request to the next.
REQUEST_DEVIATION = 0.25
# A difference is measurable from so many standard errors.
BEYOND_CHANCE = 2
PLAIN_COUNTERS = "LightGBM on plain counters"
EFFECTS = {1: "gains", 0: "makes no measurable difference", -1: "LOSES"}


@dataclass(frozen=True)
class Verdict:
    model: str
    embedding: str
    helps: bool
    headline: str
    reasons: list[str]
    warnings: Sequence[str] = ()

    @property
    def in_short(self) -> str:
        """Return the headline with its bad news."""
        return "\n  ".join([self.headline, *self.warnings])

    def __str__(self) -> str:
        return "\n  ".join([self.in_short, *self.reasons])


def marked(embedding: str) -> str:
    """Return the embedding's name, with a mark if it cannot be served."""
    return (
        embedding if embedding in (*EMBEDDERS, *REFERENCES, COUNTERS) else f"{embedding} (baseline)"
    )


def verdict(results: Results) -> Verdict:
    test, references = results.test, [name for name in REFERENCES if name in results.embeddings]
    others = [name for name in results.embeddings if name not in REFERENCES]
    arms = list(product(results.models, [name for name in others if name in EMBEDDERS]))
    caveats = [
        f"The log holds clicks alone, and up to {results.sampled_negatives} sampled negatives per "
        "click stand in for unclicked impressions. So AUC says how well a clicked ad is told from "
        "a random one, and scores are no click rates."
    ] * bool(results.sampled_negatives)
    if 0 < results.undescribed_share < MOST_UNDESCRIBED:
        caveats.append(_undescribed(results))
    ads = "new" if test.mean("auc", ads="new") is not None else "all"
    if not (others and references):
        advice = "No verdict: evaluation.embeddings needs `id` and at least one other embedding."
        first = results.models[0], results.embeddings[0]
        return Verdict(*first, False, advice, caveats, _warnings(results, *first, ads))

    has_enough = (results.validation.mean("rows", ads="new") or 0) * results.seeds >= FEWEST_ROWS
    chosen_on = "new" if has_enough else "all"

    def validated(arm: tuple[str, str]) -> float:
        return results.validation.mean("auc", model=arm[0], embedding=arm[1], ads=chosen_on) or 0

    best = max(product(results.models, others), key=validated)
    if best not in arms:
        gain = gain_text(test.gain(references[0], ads=ads, model=best[0], embedding=best[1]))
        caveats.append(
            f"The best on the validation rows is {best[1]} with {best[0]}, a baseline that gace "
            f"cannot serve: on {ads} ads it is {gain or 'undefined'} over "
            f"{REFERENCES[references[0]]}."
        )
    if not arms:
        advice = "No verdict: evaluation.embeddings names none that gace can serve, such as `gace`."
        return Verdict(*best, False, advice, caveats, _warnings(results, *best, ads))
    candidate = max(arms, key=validated)
    model, embedding = results.served if results.served in arms else candidate
    arm, name = {"model": model, "embedding": embedding}, f"{embedding} with {model}"
    gains = {other: test.gain(other, ads=ads, **arm) for other in [*references, COUNTERS]}
    picked = next(iter(matching(results.variants or [], **arm)), None)
    subject = f"{name}, which these settings serve," if results.served in arms else name
    helps, headline = _headline(subject, ads, gains, picked)
    if results.served and results.served not in arms:
        headline += (
            f" These settings serve {results.served[1]} with {results.served[0]}, which was not "
            "measured: add it to evaluation.embeddings and evaluation.models."
        )
    reasons = [
        f"On {ads} ads its AUC is {_over(gains)}. Brackets are 95% intervals on the test rows."
    ]
    if picked:
        reasons.append(
            f"Of two new variants, it picks the better in {picked_text(picked)} of "
            f"{picked['pairs']:,} clear pairs. Chance picks 50%."
        )
    if ads == "all":
        reasons.append(
            "The test period has too few new ads: set evaluation.hold_out_ads, e.g. to 0.2."
        )
    elif old := test.gain(references[0], ads="old", **arm):
        reasons.append(f"On old ads it {EFFECTS[gain_sign(old)]}: {_over({references[0]: old})}.")
    if candidate != results.served:
        its_gain = test.gain(references[0], ads=ads, model=candidate[0], embedding=candidate[1])
        keys = f"vgae.method={candidate[1]} ctr.model={candidate[0]}"
        reasons.append(
            f"The best on the validation rows of {chosen_on} ads is {candidate[1]} with "
            f"{candidate[0]}, which is {_over({references[0]: its_gain})}."
            + (f" To serve it, train with `--set {keys}`." if gain_sign(its_gain) > 0 else "")
        )
    against = {
        marked(name): test.gain(name, ads=ads, **arm) for name in others if name != embedding
    }
    for sign, wording in [
        (-1, "Measurably better on the test rows"),
        (0, "Not measurably different"),
    ]:
        if names := [name for name, gain in against.items() if gain_sign(gain) == sign]:
            reasons.append(f"{wording}: {', '.join(names)}.")
    warnings = _warnings(results, model, embedding, ads)
    return Verdict(model, embedding, helps, headline, caveats + reasons, warnings)


def _headline(
    subject: str, ads: str, gains: dict[str, Record | None], picked: Record | None
) -> tuple[bool, str]:
    """Return whether to use the arm, and why in one sentence without a figure of the trade."""
    names = REFERENCES | {COUNTERS: PLAIN_COUNTERS}
    if better := [names[other] for other, gain in gains.items() if gain_sign(gain) < 0]:
        return (
            False,
            f"Do not use it yet: {subject} ranks {ads} ads worse than {' and '.join(better)}.",
        )
    references = [other for other in gains if other != COUNTERS]
    compared, merits = " and ".join(names[other] for other in references), []
    if all(gain_sign(gains[other]) > 0 for other in references):
        merits.append(f"ranks {ads} ads better than {compared}")
    if picked and picked["margin"] is not None and picked["share"] - picked["margin"] > 0.5:
        merits.append(f"picks the better of two new variants {picked['share']:.0%} of the time")
    if merits:
        return True, f"Use it: {subject} {', and '.join(merits)}."
    return (
        False,
        f"No measurable gain on {ads} ads: {subject} ranks them about as well as {compared}.",
    )


def _over(gains: dict[str, Record | None]) -> str:
    names = REFERENCES | {COUNTERS: PLAIN_COUNTERS}
    measured = [f"{gain_text(gain)} over {names[other]}" for other, gain in gains.items() if gain]
    return " and ".join(measured) or "undefined"


def protocol(results: Results) -> str:
    every, delay = results.refresh.every, results.refresh.delay
    if not results.refresh.is_live:
        return "The models are frozen: no click after training reaches them."
    late = f"a delay of {delay}" if seconds_in(delay) else "no delay"
    return f"Each row is scored as of the last refresh before it: every {every}, with {late}."


def _warnings(results: Results, model: str, embedding: str, ads: str) -> list[str]:
    """Return the bad news. What may be chance is none."""
    test = results.test
    arm = {"model": model, "embedding": embedding}
    warnings = []
    for group in dict.fromkeys([ads, "old"]):
        if gain_sign(gain := test.gain(COUNTERS, ads=group, **arm)) < 0:
            warnings.append(f"On {group} ads it LOSES to {PLAIN_COUNTERS}: {gain_text(gain)}.")
    auc, requests = test.mean("request_auc", ads=ads, **arm), test.mean("requests", ads=ads) or 0
    if auc is not None and requests >= FEWEST_REQUESTS:
        rivals = {PLAIN_COUNTERS: test.mean("request_auc", ads=ads, embedding=COUNTERS)}
        for name in (name for name in REFERENCES if name != embedding):
            rivals[REFERENCES[name]] = test.mean(
                "request_auc", ads=ads, model=model, embedding=name
            )
        margin = max(TIE, BEYOND_CHANCE * REQUEST_DEVIATION / math.sqrt(requests))
        better = [
            f"{name} ({other:.4f})"
            for name, other in rivals.items()
            if other and auc < other - margin
        ]
        if better := ["chance"] if auc < 0.5 + TIE else better:
            warnings.append(
                f"NO GAIN within requests: it orders {ads} ads with an AUC of {auc:.4f}, no better "
                f"than {' or '.join(better)}."
            )
    for group in () if results.sampled_negatives else ("new", "old"):
        ratio, clicks = (
            test.mean(figure, ads=group, **arm) for figure in ("calibration", "clicks")
        )
        if _is_miscalibrated(ratio, clicks):
            warnings.append(
                f"NOT CALIBRATED: it predicts {ratio:.2f} times the real clicks on {group} ads."
            )
    if off := [band for band in results.bands_of(model, embedding) if band.is_off]:
        worst = max(off, key=lambda band: abs(math.log((band.predicted + 1) / (band.real + 1))))
        warnings.append(
            f"WORST BAND: for {worst.name}, it predicts {worst.predicted:,.0f} clicks, and there "
            f"were {worst.real:,.0f}. {len(off)} band(s) are off beyond chance."
        )
    if results.undescribed_share >= MOST_UNDESCRIBED:
        warnings.append(f"INCOMPLETE CATALOGUE: {_undescribed(results)}")
    if max(results.marked_shares) >= MOST_MARKED:
        warnings.append(
            "OUTAGES LEFT OUT: {:.1%} of the test's rows, with {:.1%} of its clicks, are neither "
            "learnt nor measured. Production would have learnt some before it marked them. "
            "`gace status` lists the outages.".format(*results.marked_shares)
        )
    return warnings + _conversion_warnings(results, ads)


def _undescribed(results: Results) -> str:
    if results.undescribed_share == 1:
        return "The catalogue has none of the test's ads. Check that the two use the same ids."
    return (
        f"The catalogue lacks the ads of {results.undescribed_share:.1%} of the test's rows, "
        "so those are not measured. If it lists live ads only, deliver it once with the ended ones."
    )


def _conversion_warnings(results: Results, ads: str) -> list[str]:
    figures, warnings = results.conversions, []
    names = {row["embedding"] for row in figures.metrics} - {*TREES} if figures else ()
    for group, name in product(dict.fromkeys([ads, "old"]), names):
        assert figures
        arm = {"ads": group, "embedding": name}
        for other in TREES:
            if gain_sign(gain := figures.gain(other, **arm)) < 0:
                trees = PLAIN_COUNTERS + (" that waits" if other == WAITING else "")
                warnings.append(
                    f"In conversions of {group} ads it LOSES to {trees}: {gain_text(gain)}."
                )
        ratio, count = (figures.mean(figure, **arm) for figure in ("calibration", "clicks"))
        if _is_miscalibrated(ratio, count):
            warnings.append(
                f"NOT CALIBRATED: it predicts {ratio:.2f} times the conversions of {group} ads."
            )
    return warnings


def _is_miscalibrated(ratio: float | None, count: float | None) -> bool:
    return abs((ratio or 1) - 1) > max(MOST_MISCALIBRATION, BEYOND_CHANCE / math.sqrt(count or 1))
