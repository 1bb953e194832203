"""How good a new ad's scores are after its first impressions, always on the same later rows.

The CTR model stays frozen. A method that reads statistics embeds the ad again with those of its
first impressions; in every arm, the ad's id vector is then fitted to them.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from torch import Tensor

from gace_core.evaluation.methods.base import Method, Prepared
from gace_core.evaluation.split import Split
from gace_core.model.arrays import record_batch, to_numpy
from gace_core.model.embedders.neighbourhoods import FULL_VIEW
from gace_core.model.features.interaction import by_fold, interaction_vectors
from gace_core.model.rankers.ad_embedding import FrozenEmbedding
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Batch, stored_batches
from gace_core.pipeline.features.statistics import ad_statistics, base_rates
from gace_core.spark.caching import cached
from gace_core.spark.shards import write_shards

STEPS = (0, 5, 20, 50)
# Every worker holds these ads' first impressions.
MOST_ADS = 2000
FITTING_STEPS = 3
CHUNK_ROWS = 4096


def write_warm_up(rows: DataFrame, split: Split, data: Prepared, keep: Sequence[str]) -> None:
    """The first impressions may precede the test period: a held-out ad's are in no part."""
    of_ad = Window.partitionBy("ad_id")
    rank = F.row_number().over(of_ad.orderBy("time", F.xxhash64("user_id", "page_id"), "click"))
    last_first = F.max(F.when(F.col("rank") == STEPS[-1], F.col("time"))).over(of_ad)
    with ExitStack() as cleanup:
        new = rows.where(~F.col("has_history")).withColumn("rank", rank)
        new = cached(new.withColumn("is_later", split.test & (F.col("time") > last_first)), cleanup)
        ads = new.where("is_later").select("ad_id").distinct()
        new = new.join(ads.orderBy(split.scope.ad_draw(), "ad_id").limit(MOST_ADS), "ad_id")
        first = new.where(F.col("rank") <= STEPS[-1])
        data.clicks.write("warm-first", first, 1, ["rank"])
        data.clicks.write("warm-later", new.where("is_later"), data.config.training.workers, keep)

        stepped = first.withColumn("step", F.explode(F.lit(list(STEPS)))).where("rank <= step")
        stepped = stepped.withColumn("ad_id", F.struct("step", "ad_index"))
        rates = base_rates(rows.where(split.training), data.knowledge.page_appeal)
        counted = ad_statistics(stepped, rates, data.seed)
        write_shards(
            counted.select("ad_id.*", "_counts", "_shown_on"), data.clicks.path("warm-counts")
        )


def warm_up_scores(
    process_group: ProcessGroup, method: Method, network: ClickNetwork
) -> Iterator[pa.RecordBatch]:
    """row, step and score for this worker's share of the later rows."""
    clicks = method.data.clicks
    first_rows = clicks.part("warm-first", network.reads_behaviour, ["rank"])
    first = next(first_rows.batches(ProcessGroup(), MOST_ADS * STEPS[-1]), None)
    if first is None:
        return
    ads = np.unique(first["ad_index"])
    for step in STEPS:
        shifts = torch.zeros(len(ads), len(network.ads.shared))
        if step:
            seen = {name: column[first["rank"] <= step] for name, column in first.items()}
            shifts = _fitted(network, ads, seen, shifts + _refresh(method, network, ads, step))
        for batch in clicks.part("warm-later", network.reads_behaviour).batches(
            process_group, CHUNK_ROWS
        ):
            scores = network.score(batch, shifts[np.searchsorted(ads, batch["ad_index"])])
            yield record_batch(
                {"row": batch["row"], "step": np.full(len(scores), step), "score": scores}
            )


@torch.no_grad()
def _refresh(method: Method, network: ClickNetwork, ads: np.ndarray, step: int) -> Tensor | float:
    """How far the statistics move each ad's vector.

    It moves only as a candidate: in a history, it could carry labels from after the row's time.
    """
    if not isinstance(network.ads, FrozenEmbedding):
        return 0
    data = method.data
    stored = stored_batches(
        data.clicks.path("warm-counts"), ["step", "ad_index", "_counts", "_shown_on"]
    )
    counted = pa.Table.from_batches(stored).sort_by("ad_index")
    counted = counted.filter(to_numpy(counted["step"]) == step)
    knowledge, counts = data.knowledge, to_numpy(counted["_counts"])
    before = data.graph.mapped().neighbourhoods(ads)
    shown_on = knowledge.page_vectors(counted["_shown_on"].to_pylist())
    own = replace(
        before.own,
        counts=counts,
        interaction=interaction_vectors(by_fold(counts).sum(axis=1), knowledge.priors),
        page=np.where(before.own.bookings[:, None] > 0, before.own.page, shown_on),
    )
    vectors = method.refreshed(replace(before, own=own))
    if vectors is None:
        return 0
    cold = network.ads.stored(torch.from_numpy(ads), torch.full((len(ads),), FULL_VIEW))
    return network.ads.projected(torch.from_numpy(vectors)) - network.ads.projected(cold)


def _fitted(network: ClickNetwork, ads: np.ndarray, seen: Batch, start: Tensor) -> Tensor:
    """Each ad's most probable vector, under a normal prior as wide as the trained ids lie.

    Gauss-Newton along the gradient, ad by ad, so that no ad's labels affect another's vector.
    """
    spread = network.ads.ids.weight.detach()[1:].square().mean(dim=0).sqrt()
    rows = torch.from_numpy(np.searchsorted(ads, seen["ad_index"]))
    labels, weights = torch.tensor(seen["label"]), torch.tensor(seen["sample_weight"])
    # Weights restore the share of clicks; they add no evidence.
    weights = weights / weights.mean().clamp(min=1e-12)
    units = torch.zeros_like(start)
    for _ in range(FITTING_STEPS):
        logits, slopes = _logits_and_slopes(network, seen, (start + spread * units)[rows])
        slopes, chance = slopes * spread, logits.sigmoid()
        gradient = units.index_add(0, rows, (weights * (chance - labels))[:, None] * slopes)
        bend = weights * chance * (1 - chance) * (slopes * gradient[rows]).sum(dim=1).square()
        length = gradient.square().sum(dim=1)
        units = (
            units - gradient * (length / length.index_add(0, rows, bend).clamp(min=1e-12))[:, None]
        )
    return start + spread * units


def _logits_and_slopes(network: ClickNetwork, rows: Batch, shifts: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's logit, and its derivative by the candidate's vector."""
    logits, slopes = [], []
    for start in range(0, len(shifts), CHUNK_ROWS):
        part = slice(start, start + CHUNK_ROWS)
        shift = shifts[part].clone().requires_grad_()
        output = network({name: column[part] for name, column in rows.items()}, shift)
        logits.append(output.detach())
        slopes.append(torch.autograd.grad(output.sum(), shift)[0])
    return torch.cat(logits), torch.cat(slopes)
