"""Adds to a version's sums the rows that now count, and takes away those that no longer do."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial, reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.model.arrays import to_numpy
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.layers import Counted
from gace_core.model.live.signals import SignalStatistics
from gace_core.model.live.statistics import AD, SIDES, LiveStatistics
from gace_core.model.live.sums import NOT_SEEN
from gace_core.model.manifest import FACTORS_FOLDER
from gace_core.serve.known_ads import AdBlock
from gace_core.spark.caching import cached, ids_of, only
from gace_core.spark.progress import Summary, step
from gace_core.spark.tasks import task_for_each
from gace_core.spark.timeline import local_day, local_time, midnight
from gace_core.spark.visitors import is_identified
from gace_core.training.features.statistics import MAX_PAGES
from gace_core.update.ad_layers import AdFiles, with_ad_columns
from gace_core.update.job import Job
from gace_core.update.layering import Described, Sizes, of_whole_log, with_rows
from gace_core.warehouse.log_rows import known_between

# A prior that is worked out again differs by rounding, and that is no edit.
SAME_PRIOR = 1e-5
# It marks the rows that are taken away under the description that their ad has had.
IS_FORMER = "_is_former"
# A frequent refresh leaves it to the next whole run to count a longer log anew.
MOST_RECOUNTED_IN_REFRESH = 250_000


def reads(job: Job) -> object:
    target, layers = job.target, [layer.name for layer in job.served.ads]
    tables = target.warehouse.states("impressions", "outcomes")
    settings = [target.cutoff, str(target.night), target.config.timezone, target.manifest.delay]
    return [tables, layers, settings, job.served.has_outdated_viewers and job.is_whole]


def count_clicks(job: Job) -> Summary | None:
    target = job.target
    if not (live := target.manifest.live_statistics):
        return None
    served, changes = job.served, job.logs[CLICK]
    served.has_outdated_viewers = served.has_outdated_viewers or _outdates_viewers(job, live)
    can_recount = job.is_whole or changes.snapshot.rows <= MOST_RECOUNTED_IN_REFRESH
    if changes.before is None or (served.has_outdated_viewers and can_recount):
        _count_from_start(job, CLICK, live)
        served.has_outdated_viewers = False
    else:
        _count_changes(job, CLICK, live)
    if job.served.sums[CLICK] == job.former.sums.get(CLICK):
        return None
    until = local_time(target.cutoff, target.config.timezone)
    return Summary(notes=[f"Clicks count until {until}."])


def count_conversions(job: Job) -> None:
    if live := job.target.manifest.statistics_of(CONVERSION):
        count = _count_changes if job.logs[CONVERSION].before else _count_from_start
        count(job, CONVERSION, live)


def note_pages(job: Job) -> None:
    """Keep the pages that the log has had, which are read anew whenever it is counted anew."""
    changes = job.logs[CLICK]
    if changes.added.files:
        arrived = changes.read(changes.added).select("page_id").distinct().head(MAX_PAGES)
        known = job.served.pages if changes.before else []
        job.served.pages = sorted({*known, *(row.page_id for row in arrived)})


def _outdates_viewers(job: Job, live: LiveStatistics) -> bool:
    """Tell whether rows have changed from which the users' vectors were summed."""
    changes, target = job.logs[CLICK], job.target
    if not (isinstance(live, SignalStatistics) and changes.before and changes.days):
        return False
    fit, zone = live.fits[-1], target.config.timezone
    if min(changes.days) > local_day(fit, zone) or not job.signed_rows:
        return False
    is_fitted = known_between(None, fit, target.manifest.period, zone) & is_identified()
    return not job.signed_rows.where(is_fitted).isEmpty()


def _describing(job: Job, live: LiveStatistics) -> Described:
    ads, former_ads = (AdFiles.of(served.ads, job.target) for served in (job.served, job.former))
    return partial(_described, ads, former_ads, live)


def _count_from_start(job: Job, label: Label, live: LiveStatistics) -> None:
    target = job.target
    changes = job.logs[label]
    described = _describing(job, live)
    with step("Counting the live statistics"):
        stored = changes.table.read(target.spark)
        sizes = Sizes.of(stored)
        rows = changes.counted(sizes.spread(live)(stored), changes.after)
        factors = f"{target.warehouse.model(target.manifest.version)}/{FACTORS_FOLDER}"
        job.served.sums[label] = of_whole_log(
            target.cutoff, rows, described, sizes, live, target.layers_folder, factors
        )


def _count_changes(job: Job, label: Label, live: LiveStatistics) -> None:
    target = job.target
    changes = job.logs[label]
    described = _describing(job, live)
    counted = Counted(cutoff=target.cutoff, layers=job.former.sums[label].layers)
    with step("Updating the live statistics"), ExitStack() as cleanup:
        signed = job.signed_rows if label == CLICK else changes.signed_rows(cleanup)
        parts = [signed.withColumn(IS_FORMER, F.lit(False))] if signed else []
        parts += _rows_of_edited_ads(job, label, live, cleanup)
        if parts:
            rows = reduce(DataFrame.union, parts).withColumn("weight", F.expr("sign * weight"))
            counted = with_rows(counted, rows, described, live, target.layers_folder)
    job.served.sums[label] = counted


def _described(ads: AdFiles, former_ads: AdFiles, live: LiveStatistics, rows: pa.Table) -> pa.Table:
    is_former = to_numpy(rows[IS_FORMER]) if IS_FORMER in rows.column_names else np.zeros(1, bool)
    if not is_former.any():
        return with_ad_columns(rows, ads.load(), live)
    now = with_ad_columns(rows.filter(~is_former), ads.load(), live)
    then = with_ad_columns(rows.filter(is_former), former_ads.load(), live)
    return pa.concat_tables([now, then.cast(now.schema)]).combine_chunks()


def _rows_of_edited_ads(
    job: Job, label: Label, live: LiveStatistics, cleanup: ExitStack
) -> list[DataFrame]:
    """An edit moves the ad's earlier rows from its old attributes and content to its new ones."""
    target, changes = job.target, job.logs[label]
    layers = [layer for layer in job.served.ads if layer not in job.former.ads]
    if not (changes.before and layers and (live.described_by or live.reads_content)):
        return []
    ads, former_ads = AdFiles.of(job.served.ads, target), AdFiles.of(job.former.ads, target)
    find = partial(_edited, ads, former_ads, live, job.former.sums[label], target.layers_folder)
    files = AdFiles.of(layers, target).files
    edited = cached(task_for_each(target.spark, files, find, "ad_id string, first bigint"), cleanup)
    if (first_shown := edited.agg(F.min("first")).collect()[0][0]) is None:
        return []
    then = changes.snapshot.of_files(f"{changes.table.path}/{n}" for n in changes.before.files)
    zone = target.config.timezone
    since = midnight(local_day(first_shown, zone), zone)
    stored = only(changes.read(then.between(since, None)), ids_of(edited))
    rows = cached(changes.counted(stored, changes.before), cleanup)
    return [
        rows.withColumns({"sign": F.lit(sign).cast("bigint"), IS_FORMER: F.lit(sign < 0)})
        for sign in (-1, 1)
    ]


def _edited(
    ads: AdFiles,
    former_ads: AdFiles,
    live: LiveStatistics,
    counted: Counted,
    folder: str,
    file: str,
) -> Iterator[pa.RecordBatch]:
    """Yield those of a block's ads that have been counted and edited, with their first time."""
    ids = AdBlock.mapped(file).content.select([AD])
    now, then = (with_ad_columns(ids, files.load(), live) for files in (ads, former_ads))
    differs = np.zeros(len(ids), bool)
    for name in live.described_by:
        differs |= to_numpy(now[name]) != to_numpy(then[name])
    if live.reads_content:
        differs |= abs(to_numpy(now["prior"]) - to_numpy(then["prior"])).max(axis=1) > SAME_PRIOR
    ids, stores = ids.filter(differs), counted.stores(counted.paths_in(folder), live.sides)
    first = live.of_ads(stores[SIDES[0]], ids, np.full(len(ids), counted.cutoff))[1]
    yield from ids.append_column("first", [first]).filter(first != NOT_SEEN).to_batches()
