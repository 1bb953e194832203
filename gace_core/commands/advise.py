"""`advise`: where to put next week's budget, and which drafts to try. It starts no Spark."""

import math

import pandas as pd

from gace_core import storage
from gace_core.advice import wording
from gace_core.advice.decisions import decide
from gace_core.advice.drafts import Drafts
from gace_core.advice.evidence import gather, reads_content
from gace_core.advice.files import ADS_FILE, DRAFTS_FILE, PAGE_FILE, Advice
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.evaluate.results import DETAILS_FILE, Results, matching
from gace_core.logs import printable
from gace_core.model.labels import CONVERSION
from gace_core.serve.explaining import explain
from gace_core.serve.pointer import LIVE_POINTER, TOTALS
from gace_core.serve.served_set import ServedSet
from gace_core.spark.timeline import midnight
from gace_core.warehouse.outages import in_words, is_silent, of_label, standing, stored_outages
from gace_core.warehouse.tables import Warehouse

ALL_CORES = 0
MOST_NAMED = 5


def advise(config: Config, drafts: str | None = None) -> str:
    warehouse = Warehouse(config.warehouse)
    if not (pointer := storage.read_json(warehouse.export(LIVE_POINTER))):
        raise InputError(f"{warehouse.root} has no export to advise from: run `gace run`")
    if TOTALS not in pointer:
        raise InputError("the export is from an earlier release, without totals: run `gace export`")
    served = ServedSet.load(f"{warehouse.root}/exports", pointer, ALL_CORES, None)
    source = served.models.trained.ads.model_copy(update={"encoding": config.ads.encoding})
    given = Drafts.read(storage.canonical(drafts), source) if drafts else None
    uses_content, verdict = _wording_verdict(warehouse, served)
    verdict = verdict if given or served.models.manifest.knowledge.text else ""
    totals = warehouse.export(pointer[TOTALS])
    evidence = gather(served, totals, given, uses_content, config.nightly.window_days)
    running, drafted, gains, record = decide(evidence)

    drafted = drafted.sort_index()
    running["reason"] = [
        wording.reason(ad, evidence.has_groups) for ad in running.to_dict("records")
    ]
    drafted["advice"] = wording.draft_advice(drafted, uses_content)
    why, is_judged = {}, ~drafted["is_strange"]
    if given and uses_content and is_judged.any():
        judged = [ad for ad, is_kept in zip(given.ads, is_judged, strict=True) if is_kept]
        why = dict(zip(drafted.index[is_judged], explain(served, judged), strict=True))
    known, last_day = evidence.cells_known(), evidence.cells["day"].max()
    days = last_day - pd.Timedelta(days=known["age"].max()), last_day
    since = midnight(days[0].date(), config.timezone)
    outages = [o for o in standing(stored_outages(warehouse)) if o.end > since or is_silent(o)]
    for outage in of_label(outages, CONVERSION) if "conversions_to_come" in running else ():
        # Those that the outage has lost would pass for late ones.
        is_met = running["ad_id"].isin(outage.ad_ids) | (not outage.ad_ids)
        running.loc[is_met, "conversions_to_come"] = math.nan
    warnings = [
        f"The tracking looks broken: {in_words(outage, config.timezone)}. The advice leaves that "
        "time out."
        for outage in outages[-MOST_NAMED:]
    ]
    advice = Advice(
        running=running,
        drafts=drafted,
        draft_cells=given.cells if given else pd.DataFrame(),
        why=why,
        days=days,
        wording_verdict=verdict,
        uses_content=uses_content,
        has_groups=evidence.has_groups,
        gains=gains,
        record=record,
        warnings=warnings,
        delay_note=wording.delay_note(known),
    )
    advice.write(folder := f"{warehouse.root}/advice")
    firsts = list(drafted.loc[drafted["advice"] == wording.TRY_FIRST, "text"])
    return "\n".join(
        [
            *map(printable, warnings),
            *([verdict] if verdict and not uses_content else []),
            advice.headline,
            " ".join(wording.record_lines(record)),
            *(f"Try first: {printable(text)}" for text in firsts[:MOST_NAMED]),
            f"Open {folder}/{PAGE_FILE}. {ADS_FILE} and {DRAFTS_FILE} beside it have all figures.",
        ]
    )


def _wording_verdict(warehouse: Warehouse, served: ServedSet) -> tuple[bool, str]:
    """Tell whether an ad's content predicts its clicks here, and say so."""
    if not served.models.manifest.has_effects:
        return False, (
            "This version's embeddings do not say what an ad's wording is worth, so no draft is "
            "recommended over another. For that, train one with `vgae.method: gace`."
        )
    picked = None
    if storage.exists(warehouse.evaluation(DETAILS_FILE)):
        variants = Results.load(warehouse).variants or []
        picked = next(iter(matching(variants, embedding=served.models.manifest.method)), None)
    # With few groups the backtest gives no margin, and that of independent pairs is the least.
    is_chance = (
        picked and picked["share"] - (picked["margin"] or max(picked["pairs"], 1) ** -0.5) <= 0.5
    )
    uses_content = reads_content(served)
    if not (uses_content or served.models.trained.ads.text):
        return False, (
            "No column is named under `ads.text`, so gace does not read the ads' wording, and "
            "no draft is recommended over another."
        )
    if is_chance or not uses_content:
        return False, (
            "On this account, an ad's wording has not predicted its clicks. So no draft is "
            "recommended over another: run them, and let the results decide."
        )
    if picked:
        return True, (
            f"Of two past ads with a clear winner, gace picked it before they ran in "
            f"{picked['share']:.0%} of the cases. Guessing gets 50%."
        )
    return True, "How often gace picks the better draft has not been measured on this account yet."
