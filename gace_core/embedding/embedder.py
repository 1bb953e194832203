"""From text to neighbours to embedding, with nothing but a model version's folder."""

from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa

from gace_core.embedding.neighbourhoods import Neighbourhoods
from gace_core.embedding.stored import load_encoder, load_pool
from gace_core.embedding.versions import NODES_FOLDER, Manifest
from gace_core.errors import InputError
from gace_core.graph.similarity import Block, indices_of, top_edges, weights_of
from gace_core.ingest import values
from gace_core.ingest.headers import locate
from gace_core.knowledge.text_model import TEXT_SEPARATOR
from gace_core.training.shards import stored_batches

SOURCE = "the ads given to the UDF"


class Embedder:
    def __init__(self, folder: str) -> None:
        manifest = Manifest.load(folder)
        self.knowledge = manifest.knowledge
        self.reading = manifest.configuration["ads"]
        self.encoder, self.pool = load_encoder(folder, manifest), load_pool(folder, manifest)
        nodes = f"{folder}/{NODES_FOLDER}"
        everyone = np.arange(manifest.pool)
        self.block = Block.of(everyone, self.pool.semantic, self.pool.page, manifest.neighbours)
        self.history = {
            ad["ad_id"]: (ad["ad_index"], ad["shown_on"])
            for batch in stored_batches(nodes, ["ad_id", "ad_index", "shown_on"])
            for ad in batch.to_pylist()
            if ad["ad_index"] < manifest.pool
        }

    def embed(self, given: pd.DataFrame) -> np.ndarray:
        """[ads, width]. An edited ad keeps the history that it had when the encoder was trained."""
        ads = self._features(given)
        id_column = next(
            (name for name in ("ad_id", self.reading["columns"]["ad_id"]) if name in given), None
        )
        ids = _cleaned(given[id_column]) if id_column else [None] * len(given)
        known = [self.history.get(ad_id, (-1, None)) for ad_id in ids]
        ads["_ad_index"] = index = np.array([ad_index for ad_index, _ in known])
        ads["_shown_on"] = _objects([pages for _, pages in known])
        ads["_counts"] = _objects([self.pool.counts[at] if at >= 0 else None for at in index])
        booked = given["booked_on"] if "booked_on" in given else [None] * len(given)
        ads["_booked_on"] = _objects([None if on is None else _cleaned(on) for on in booked])
        stored = given.get("_text_vector")
        ads["_text_vector"] = self._text_vectors(ads) if stored is None else stored.to_numpy()

        nodes = self.knowledge.describe(ads)
        keys = top_edges(Block.of(index, nodes.semantic, nodes.page, self.block.k), self.block)[0]
        return self.encoder.embed(
            Neighbourhoods.gather(nodes, self.pool, indices_of(keys), weights_of(keys))
        )

    def _features(self, given: pd.DataFrame) -> pd.DataFrame:
        """The configured columns, found by their stored or configured name, read as ingest does."""
        ads = pd.DataFrame(index=range(len(given)))
        header = list(given.columns)
        for name, configured in self.knowledge.features.items():
            own = (
                name if name in header else header[locate([configured], header, SOURCE)[configured]]
            )
            if name not in self.knowledge.numeric:
                ads[name] = _objects(_cleaned(given[own]))
                continue
            parsed = values.parse_numbers(pa.array(given[own]), self.reading["decimal"])
            for cause, rows in parsed.faults.items():
                if rows.any():
                    raise InputError(
                        f"{SOURCE}: column {own!r}: {given[own][rows].iloc[0]!r} is {cause}"
                    )
            ads[name] = parsed.values.to_numpy(zero_copy_only=False)
        return ads

    def _text_vectors(self, ads: pd.DataFrame) -> np.ndarray:
        model = self.knowledge.text_model
        if not (model and self.knowledge.text_width):
            return _objects([None] * len(ads))
        rows = ads[list(self.knowledge.text)].to_numpy()
        texts = [TEXT_SEPARATOR.join(filter(None, parts)) for parts in rows]
        distinct = sorted(set(filter(None, texts)))
        vectors = dict(zip(distinct, model.encode(distinct), strict=True)) if distinct else {}
        return _objects([vectors.get(text) for text in texts])


def _cleaned(cells: pd.Series | np.ndarray) -> list[str | None]:
    return values.parse_text(pa.array(cells, from_pandas=True)).values.to_pylist()


def _objects(items: list) -> np.ndarray:
    """A column that keeps None and nested lists as they are."""
    return np.fromiter(items, object, len(items))


@lru_cache(maxsize=1)
def embedder_of(folder: str) -> Embedder:
    """Once per worker process. A version's folder never changes."""
    return Embedder(folder)
