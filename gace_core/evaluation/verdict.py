"""What to deploy, in plain words. Validation rows choose the arm; test rows only measure it."""

from dataclasses import dataclass
from itertools import product

from gace_core.evaluation.backtest import BASELINE
from gace_core.evaluation.results import Results, gain_sign, gain_text

# With fewer validation rows of new ads, choosing by them is chance.
FEWEST_ROWS = 1000
RIVALS = {BASELINE: "your own ranker's score", "id": "ad ids alone"}
EFFECTS = {1: "gains", 0: "makes no measurable difference", -1: "LOSES"}


@dataclass(frozen=True)
class Verdict:
    model: str
    embedding: str
    helps: bool
    headline: str
    reasons: list[str]

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"  {reason}" for reason in self.reasons)])


def verdict(results: Results) -> Verdict:
    test, rivals = results.test, [name for name in RIVALS if name in results.embeddings]
    arms = list(
        product(results.models, [name for name in results.embeddings if name not in RIVALS])
    )
    caveats = [
        f"The log holds clicks alone, and up to {results.sampled_negatives} sampled negatives per "
        "click stand in for unclicked impressions. So AUC says how well a clicked ad is told from "
        "a random one, and scores are no click rates."
    ] * bool(results.sampled_negatives)
    if not (arms and rivals):
        advice = "No verdict: evaluation.embeddings needs `id` and at least one other embedding."
        return Verdict(results.models[0], results.embeddings[0], False, advice, caveats)

    has_enough = (results.validation.mean("rows", ads="new") or 0) * results.seeds >= FEWEST_ROWS
    chosen_on = "new" if has_enough else "all"
    model, embedding = max(
        arms,
        key=lambda arm: (
            results.validation.mean("auc", model=arm[0], embedding=arm[1], ads=chosen_on) or 0
        ),
    )
    ads = "new" if test.mean("auc", ads="new") is not None else "all"
    arm = {"model": model, "embedding": embedding}
    gains = {rival: test.gain(rival, ads=ads, **arm) for rival in rivals}
    helps = all(gain_sign(gain) > 0 for gain in gains.values())
    measured = " and ".join(
        f"{gain_text(gains[name]) or 'undefined'} over {RIVALS[name]}" for name in rivals
    )
    headline = (
        f"Use {embedding} with {model}: AUC on {ads} ads is {measured}."
        if helps
        else f"No measurable gain on {ads} ads: the best candidate, "
        f"{embedding} with {model}, is {measured}."
    )

    reasons = [
        f"It was chosen by validation AUC on {chosen_on} ads. "
        "Brackets are 95% intervals on the test rows."
    ]
    if ads == "all":
        reasons.append(
            "The test period has too few new ads: set evaluation.hold_out_ads, e.g. to 0.2."
        )
    elif old := test.gain(rivals[0], ads="old", **arm):
        effect = EFFECTS[gain_sign(old)]
        reasons.append(f"On old ads it {effect}: {gain_text(old)} over {RIVALS[rivals[0]]}.")
    own = test.gain(rivals[0], ads=ads, model=model, embedding="gace")
    if own and embedding != "gace":
        reasons.append(
            f"gace, which the nightly job serves by default, {EFFECTS[gain_sign(own)]} on {ads} "
            f"ads: {gain_text(own)} over {RIVALS[rivals[0]]}."
        )
    others = {
        name: test.gain(name, ads=ads, **arm)
        for name in results.embeddings
        if name not in (embedding, *RIVALS)
    }
    for sign, wording in [
        (-1, "Measurably better on the test rows"),
        (0, "Not measurably different"),
    ]:
        if names := [name for name, gain in others.items() if gain_sign(gain) == sign]:
            reasons.append(f"{wording}: {', '.join(names)}.")
    return Verdict(model, embedding, helps, headline, caveats + reasons)
