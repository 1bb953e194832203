"""`advance`: the one way in which what is served changes.

Each step compares what is wanted with what is stored, and the state is written last. So a job may
be killed anywhere: the next one, of whichever command, starts from the last state that was saved.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from gace_core.batch.compatibility import require_same_inputs
from gace_core.batch.recommending import recommend, why_no_recommendations
from gace_core.ingest.outcomes import update_outcomes
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import local_time
from gace_core.storage.delta_files import label_of
from gace_core.storage.formats import fingerprint
from gace_core.training.features.statistics import MAX_PAGES
from gace_core.update.counting import count, count_conversions
from gace_core.update.export import write_export
from gace_core.update.exported_sets import delete_unused, publish
from gace_core.update.exported_totals import FORGOTTEN
from gace_core.update.log_changes import Changes
from gace_core.update.monitoring.conversions import update_conversion_quality
from gace_core.update.monitoring.quality import update_quality
from gace_core.update.monitoring.served import score_served
from gace_core.update.scorers import served_scorer
from gace_core.update.target import Target
from gace_core.update.vectors import stored_vectors, update_vectors
from gace_core.update.window import count_window
from gace_core.warehouse.state import State


def advance(
    target: Target,
    state: State,
    *,
    measures: bool = False,
    recommends: bool = False,
    forgets: bool = False,
) -> Summary:
    """Bring all that is served to the target. The caller holds the lock for commits.

    With `measures`, the rows that are about to count are first scored with what was served.
    """
    manifest, config, base = target.manifest, target.config, target.manifest.base_version
    require_same_inputs(config, manifest)
    attributed = update_outcomes(target.spark, config)
    if measures and manifest.ctr:
        score_served(target, state, target.cutoff if config.refresh.is_live else target.until)
    changes = Changes.since(state.positions.get(base), target)
    # Embedding may take the lock, which only this thread can do.
    with ThreadPoolExecutor(3) as beside:
        measuring = beside.submit(update_quality, target, state, changes.first_day)
        # Tastes are summed from the ads' priors, which new ads must get first.
        needs_priors = manifest.live_statistics and manifest.live_statistics.reads_content
        counting = None if needs_priors else beside.submit(count, changes)
        converting = beside.submit(count_conversions, target, state)
        measuring_conversions = beside.submit(update_conversion_quality, target, state)
        summary = count_window(target, state, changes) + update_vectors(state, changes, forgets)
        counting = counting or beside.submit(count, changes)
    summary = attributed + measuring.result() + measuring_conversions.result() + summary
    if manifest.live_statistics and state.positions.get(base) != counting.result():
        summary.notes.append(f"Clicks count until {local_time(target.cutoff, config.timezone)}.")
    state.pages = _pages(changes, state.pages)
    is_switch = manifest.version != state.live
    state.positions[base] = counting.result()
    state.conversion_positions |= converting.result()
    state.live, state.cutoff, state.night = manifest.version, target.cutoff, target.night
    if forgets:
        state.done[FORGOTTEN] = fingerprint(target.warehouse.states("impressions"))
    summary += _update_recommendations(target, state, recommends or is_switch)
    pointer, exported = write_export(
        target, state, partial(stored_vectors, target, state), is_live=True
    )
    publish(state, pointer)
    delete_unused(state)
    state.failure = None
    state.save()
    return summary + exported


def _pages(changes: Changes, known: list[str]) -> list[str]:
    """Return the pages that the log has had, which are read anew whenever it is counted anew."""
    if not changes.altered:
        return known
    arrived = changes.stored(changes.altered.intersection(changes.after.log_files))
    pages = [row.page_id for row in arrived.select("page_id").distinct().head(MAX_PAGES)]
    return sorted({*pages, *(known if changes.before else [])})


def _update_recommendations(target: Target, state: State, is_asked: bool) -> Summary:
    """Recommendations begin with the first night, and do not outlast the version that made them."""
    config, manifest, table = (
        target.config,
        target.manifest,
        target.warehouse.table("recommendations"),
    )
    is_outdated = label_of(table.path, "model_version") not in (None, manifest.version)
    reason = why_no_recommendations(config, manifest)

    def inputs() -> str:
        states = target.warehouse.states("impressions", "users", "embeddings", "recommendations")
        return fingerprint(states, target.cutoff, str(target.night), config.nightly, config.scoring)

    if reason or not target.night:
        if is_outdated:
            table.replace(table.read(target.spark).limit(0))
        return Summary(
            notes=[f"No recommendations: {reason}."] if target.night and is_asked else []
        )
    if not (is_asked or is_outdated) or state.done.get("recommendations") == inputs():
        return Summary()
    with ExitStack() as cleanup:
        summary = recommend(served_scorer(target, state, cleanup), target.night)
    state.done["recommendations"] = inputs()
    return summary
