"""What to deploy, in plain words. Validation rows choose an arm that can be served, and test rows
only measure it.
"""

from dataclasses import dataclass
from itertools import product

from gace_core.evaluation.backtest import BASELINE
from gace_core.evaluation.results import Results, gain_sign, gain_text
from gace_core.model.embedders.registry import EMBEDDERS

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


def marked(embedding: str) -> str:
    """Its name, which says so if it cannot be served."""
    return embedding if embedding in (*EMBEDDERS, *RIVALS) else f"{embedding} (baseline)"


def verdict(results: Results) -> Verdict:
    test, rivals = results.test, [name for name in RIVALS if name in results.embeddings]
    others = [name for name in results.embeddings if name not in RIVALS]
    arms = list(product(results.models, [name for name in others if name in EMBEDDERS]))
    caveats = [
        f"The log holds clicks alone, and up to {results.sampled_negatives} sampled negatives per "
        "click stand in for unclicked impressions. So AUC says how well a clicked ad is told from "
        "a random one, and scores are no click rates."
    ] * bool(results.sampled_negatives)
    if not (others and rivals):
        advice = "No verdict: evaluation.embeddings needs `id` and at least one other embedding."
        return Verdict(results.models[0], results.embeddings[0], False, advice, caveats)

    has_enough = (results.validation.mean("rows", ads="new") or 0) * results.seeds >= FEWEST_ROWS
    chosen_on = "new" if has_enough else "all"
    ads = "new" if test.mean("auc", ads="new") is not None else "all"

    def validated(arm: tuple[str, str]) -> float:
        return results.validation.mean("auc", model=arm[0], embedding=arm[1], ads=chosen_on) or 0

    best = max(product(results.models, others), key=validated)
    if best not in arms:
        gain = gain_text(test.gain(rivals[0], ads=ads, model=best[0], embedding=best[1]))
        caveats.append(
            f"The best on the validation rows is {best[1]} with {best[0]}, a baseline that gace "
            f"cannot serve: on {ads} ads it is {gain or 'undefined'} over {RIVALS[rivals[0]]}."
        )
    if not arms:
        advice = "No verdict: evaluation.embeddings names none that gace can serve, such as `gace`."
        return Verdict(*best, False, advice, caveats)
    model, embedding = max(arms, key=validated)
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
    if helps:
        keys = f"vgae.method={embedding} ctr.model={model}"
        reasons.insert(0, f"To serve it, train with `--set {keys}`.")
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
    against = {
        marked(name): test.gain(name, ads=ads, **arm) for name in others if name != embedding
    }
    for sign, wording in [
        (-1, "Measurably better on the test rows"),
        (0, "Not measurably different"),
    ]:
        if names := [name for name, gain in against.items() if gain_sign(gain) == sign]:
            reasons.append(f"{wording}: {', '.join(names)}.")
    return Verdict(model, embedding, helps, headline, caveats + reasons)
