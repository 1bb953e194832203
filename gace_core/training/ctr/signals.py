"""Fits the ads' factors on a sample of users. Every user's numbers follow from those."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.model.arrays import to_numpy
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.live import viewers
from gace_core.model.live.signals import SignalStatistics, factors_of
from gace_core.model.live.statistics import AD, USER, LiveStatistics
from gace_core.model.live.sums import Sums
from gace_core.model.manifest import VECTORS_FOLDER
from gace_core.spark.parquet import read_parquet
from gace_core.spark.tasks import map_groups
from gace_core.spark.visitors import is_identified
from gace_core.warehouse.log_rows import LOG_COLUMNS
from gace_core.warehouse.scope import draw

# Training rows read earlier fits, which lie these shares of the log's span before its end.
EARLIER_FITS = (0.75, 0.5, 0.25)
# One task fits the ads' factors, on whole users with about so many rows.
MOST_FITTED_ROWS = 4_000_000
CONTENT_SAMPLE = 5000


def has_signals(config: Config, method: str) -> bool:
    """Tell whether a method gets signals. They need `gace` and live statistics of single users."""
    is_personal = config.has_users and not config.impressions.has_totals
    return method == "gace" and config.refresh.is_live and is_personal


def priors_in(rows: DataFrame, folder: str) -> DataFrame:
    """Return ad_index and prior from the vectors of an encoder."""
    stored = read_parquet(
        rows.sparkSession,
        f"{folder}/{VECTORS_FOLDER}",
        schema="ad_index int, embedding array<float>, views array<float>",
    )
    return stored.selectExpr("ad_index", "slice(views, -size(embedding), size(embedding)) AS prior")


def fit_signals(
    rows: DataFrame,
    live: LiveStatistics,
    knowledge: KnowledgeBase,
    priors: DataFrame,
    end: int,
    folder: str,
) -> SignalStatistics:
    """Write each fit's factors of the ads into `folder`. The last fit has all rows before `end`."""
    mean = []
    if knowledge.content_width:
        sample = priors.orderBy(F.xxhash64("ad_index")).limit(CONTENT_SAMPLE).toArrow()
        effects = 1 + bool(knowledge.conversions)
        mean = to_numpy(sample["prior"])[:, effects:].mean(axis=0, dtype=float).round(6).tolist()
    fits = sorted({end - round(share * live.span) for share in (*EARLIER_FITS, 0)})
    signals = SignalStatistics(**live.model_dump(), fits=fits, content_mean=mean, has_fashion=False)

    def fit(group: pa.Table) -> pa.Table:
        until = group["fit"][0].as_py()
        table, known = signals.in_time(group)
        table = table.filter(known < until)
        hashes = signals.hashes(table, [AD, USER])
        (ads, ad), (_, user) = (np.unique(hashes[n][:, 0], return_inverse=True) for n in (AD, USER))
        # In one order, the sums come out the same to the last digit.
        order = np.lexsort((ad, user))
        clicks, expected = (counts[order] for counts in signals.counts_of(table))
        factors, no_time = viewers.ad_factors(user[order], ad[order], clicks, expected), ads * 0
        stored = Sums(ads, no_time.astype(int), no_time.astype(int), factors)
        storage.write_batch(factors_of(folder, until).path(0), stored.to_batch())
        return pa.table({"fit": [until]})

    rows = rows.where(is_identified()).select(*LOG_COLUMNS)
    sampled = rows.where(draw(0, "user_id") < MOST_FITTED_ROWS / max(rows.count(), 1))
    by_fit = sampled.withColumn("fit", F.explode(F.lit(fits))).where("unix_micros(time) < fit")
    storage.remove_folder(folder)
    map_groups(by_fit.repartition(len(fits), "fit"), ["fit"], fit, "fit bigint").collect()
    return signals
