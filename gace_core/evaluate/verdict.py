"""What to deploy, in plain words. Validation rows choose an arm that can be served, and test rows
only measure it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from gace_core.config import seconds_in
from gace_core.evaluate.backtest import BASELINE
from gace_core.evaluate.results import (
    COUNTERS,
    Results,
    gain_sign,
    gain_text,
    matching,
    picked_text,
)
from gace_core.model.embedders.registry import EMBEDDERS
from gace_core.model.live.calibration import MOST_MISCALIBRATION

# With fewer validation rows of new ads, choosing by them is chance.
FEWEST_ROWS = 1000
REFERENCES = {BASELINE: "your own ranker's score", "id": "ad ids alone"}
# With fewer requests that have both classes, an AUC within them is chance.
FEWEST_REQUESTS = 100
LEAST_GAIN = 0.001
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

    def __str__(self) -> str:
        return "\n".join(
            [self.headline, *(f"  {line}" for line in [*self.warnings, *self.reasons])]
        )


def marked(embedding: str) -> str:
    """Its name, which says so if it cannot be served."""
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
    model, embedding = max(arms, key=validated)
    arm = {"model": model, "embedding": embedding}
    gains = {name: test.gain(name, ads=ads, **arm) for name in references}
    helps = all(gain_sign(gain) > 0 for gain in gains.values())
    measured = " and ".join(
        f"{gain_text(gains[name]) or 'undefined'} over {REFERENCES[name]}" for name in references
    )
    headline = (
        f"Use {embedding} with {model}: AUC on {ads} ads is {measured}."
        if helps
        else f"No measurable gain on {ads} ads: the best candidate, "
        f"{embedding} with {model}, is {measured}."
    )

    counters = test.gain(COUNTERS, ads=ads, **arm)
    if gain_sign(counters) < 0:
        helps = False
        headline = (
            f"{PLAIN_COUNTERS} is better on {ads} ads than {embedding} with {model}, "
            f"which is {measured}."
        )
    reasons = [
        f"It was chosen by validation AUC on {chosen_on} ads. "
        "Brackets are 95% intervals on the test rows."
    ]
    if helps:
        keys = f"vgae.method={embedding} ctr.model={model}"
        reasons.insert(0, f"To serve it, train with `--set {keys}`.")
    if counters and counters["gain"] >= 0:
        reasons.append(f"On {ads} ads it is {gain_text(counters)} over {PLAIN_COUNTERS}.")
    if ads == "all":
        reasons.append(
            "The test period has too few new ads: set evaluation.hold_out_ads, e.g. to 0.2."
        )
    elif old := test.gain(references[0], ads="old", **arm):
        effect = EFFECTS[gain_sign(old)]
        reasons.append(
            f"On old ads it {effect}: {gain_text(old)} over {REFERENCES[references[0]]}."
        )
    for picked in matching(results.variants or [], model=model):
        if picked["embedding"] in (embedding, "gace"):
            reasons.append(
                f"Of two new variants, {picked['embedding']} picks the better in "
                f"{picked_text(picked)} of {picked['pairs']:,} clear pairs. Chance picks 50%."
            )
    own = test.gain(references[0], ads=ads, model=model, embedding="gace")
    if own and embedding != "gace":
        reasons.append(
            f"gace, which the nightly job serves by default, {EFFECTS[gain_sign(own)]} on {ads} "
            f"ads: {gain_text(own)} over {REFERENCES[references[0]]}."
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


def protocol(results: Results) -> str:
    every, delay = results.refresh.every, results.refresh.delay
    if not results.refresh.is_live:
        return "The models are frozen: no click after training reaches them."
    late = f"a delay of {delay}" if seconds_in(delay) else "no delay"
    return f"Each row is scored as of the last refresh before it: every {every}, with {late}."


def _warnings(results: Results, model: str, embedding: str, ads: str) -> list[str]:
    test, arm, found = results.test, {"model": model, "embedding": embedding}, []
    for group in dict.fromkeys([ads, "old"]):
        if (gain := test.gain(COUNTERS, ads=group, **arm)) and gain["gain"] < 0:
            chance = "" if gain_sign(gain) else ", which may be chance"
            found.append(f"On {group} ads it LOSES to {PLAIN_COUNTERS}: {gain_text(gain)}{chance}.")
    own = test.mean("request_auc", ads=ads, **arm)
    if own is not None and (test.mean("requests", ads=ads) or 0) >= FEWEST_REQUESTS:
        others = {
            "chance": 0.5,
            PLAIN_COUNTERS: test.mean("request_auc", ads=ads, embedding=COUNTERS),
        }
        for name in (name for name in REFERENCES if name != embedding):
            others[REFERENCES[name]] = test.mean(
                "request_auc", ads=ads, model=model, embedding=name
            )
        level = [
            f"{name} ({auc:.4f})" for name, auc in others.items() if auc and own < auc + LEAST_GAIN
        ]
        if level:
            found.append(
                f"NO GAIN within requests: it orders {ads} ads with an AUC of {own:.4f}, no better "
                f"than {' or '.join(level)}."
            )
    # Whoever ignores the advice serves the default.
    served = {"gace": "gace, the default,", embedding: "it"}
    for (name, subject), group in product(served.items(), ("new", "old")):
        ratio = test.mean("calibration", ads=group, model=model, embedding=name)
        if ratio and abs(ratio - 1) > MOST_MISCALIBRATION and not results.sampled_negatives:
            found.append(
                f"NOT CALIBRATED: {subject} predicts {ratio:.2f} times the real clicks on "
                f"{group} ads."
            )
    return found
