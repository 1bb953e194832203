"""Every ad's vectors in all their views, as Parquet that the workers write and read."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from gace_core import storage
from gace_core.model.arrays import record_batch
from gace_core.model.embedders.neighbourhoods import Neighbourhoods, Parts
from gace_core.model.manifest import VECTORS_FOLDER
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import map_by_ad

ADS_PER_CHUNK = 4096


def warm_view(vectors_by_view: np.ndarray) -> np.ndarray:
    """Take from [ads, views, length] the view with all history, which precedes the cold one."""
    return vectors_by_view[:, max(vectors_by_view.shape[1] - 2, 0)]


def write_vectors(
    process_group: ProcessGroup, folder: str, ads: int, views_of: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Each worker writes its share. `views_of` maps ad indices to [ads, views, length]."""
    mine = np.array_split(np.arange(ads), process_group.size)[process_group.rank]
    _write(process_group, folder, ((index, views_of(index)) for index in _chunks(mine)))


def write_graph_vectors(
    process_group: ProcessGroup,
    folder: str,
    graph: Parts,
    views_of: Callable[[Neighbourhoods], np.ndarray],
) -> None:
    """Write vectors that are made from an ad and its neighbours, as `write_vectors` does."""
    chunks = (
        part.neighbourhoods(rows)
        for part, mine in graph.share_of(process_group)
        for rows in _chunks(mine)
    )
    _write(process_group, folder, ((ads.own.ad_index, views_of(ads)) for ads in chunks))


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + ADS_PER_CHUNK] for start in range(0, len(rows), ADS_PER_CHUNK)]


def _write(
    process_group: ProcessGroup, folder: str, chunks: Iterable[tuple[np.ndarray, np.ndarray]]
) -> None:
    def batches() -> Iterator[pa.RecordBatch]:
        for index, vectors_by_view in chunks:
            index = index.astype(np.int32)
            vectors_by_view = vectors_by_view.astype(np.float32, copy=False)
            if not np.isfinite(vectors_by_view).all():
                raise FloatingPointError("an embedding is not finite")
            yield record_batch(
                {
                    "ad_index": index,
                    "embedding": warm_view(vectors_by_view),
                    "views": vectors_by_view,
                }
            )

    storage.write_parquet(f"{folder}/{VECTORS_FOLDER}/part-{process_group.rank}.parquet", batches())
    process_group.wait_for_all()


def map_vectors(folder: str, ads: int) -> np.ndarray:
    """[ads, views, length], memory-mapped."""
    mapped = map_by_ad(f"{folder}/{VECTORS_FOLDER}", ["embedding", "views"], ads)
    return mapped["views"].reshape(ads, -1, mapped["embedding"].shape[1])
