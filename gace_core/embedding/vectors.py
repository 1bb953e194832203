"""Every ad's vectors in all their views, as Parquet that the workers write and read."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from gace_core import storage
from gace_core.arrays import record_batch
from gace_core.embedding.versions import VECTORS_FOLDER
from gace_core.training.shards import map_by_ad
from gace_core.training.team import Team

ADS_PER_CHUNK = 4096


def warm_view(views: np.ndarray) -> np.ndarray:
    """From [ads, views, length] to the view with all history, which precedes the cold one."""
    return views[:, max(views.shape[1] - 2, 0)]


def write_vectors(
    team: Team, folder: str, ads: int, views_of: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Each worker writes its share. `views_of` maps ad indices to [ads, views, length]."""

    def batches() -> Iterator[pa.RecordBatch]:
        mine = np.array_split(np.arange(ads, dtype=np.int32), team.size)[team.rank]
        for start in range(0, len(mine), ADS_PER_CHUNK):
            index = mine[start : start + ADS_PER_CHUNK]
            views = views_of(index).astype(np.float32, copy=False)
            if not np.isfinite(views).all():
                raise FloatingPointError("an embedding is not finite")
            yield record_batch({"ad_index": index, "embedding": warm_view(views), "views": views})

    storage.write_parquet(f"{folder}/{VECTORS_FOLDER}/part-{team.rank}.parquet", batches())
    team.wait_for_all()


def map_vectors(folder: str, ads: int) -> np.ndarray:
    """[ads, views, length], memory-mapped."""
    mapped = map_by_ad(f"{folder}/{VECTORS_FOLDER}", ["embedding", "views"], ads)
    return mapped["views"].reshape(ads, -1, mapped["embedding"].shape[1])
