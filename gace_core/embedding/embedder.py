"""From text to neighbours to embedding, with nothing but a model version's folder."""

from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gace_core.embedding.neighbourhoods import Neighbourhoods
from gace_core.embedding.stored import load_encoder, load_pool
from gace_core.embedding.versions import NODES_FOLDER, Manifest
from gace_core.errors import InputError
from gace_core.graph.index import CellIndex
from gace_core.graph.similarity import Block, indices_of, top_edges, weights_of
from gace_core.ingest import values
from gace_core.ingest.readers.headers import locate
from gace_core.ingest.spellings import Spellings
from gace_core.knowledge.base import Nodes
from gace_core.knowledge.text_model import TEXT_SEPARATOR
from gace_core.training.shards import stored_batches
from gace_core.warehouse import INDEX_FOLDER

SOURCE = "the ads given to the UDF"


class Embedder:
    def __init__(self, folder: str, spellings: Spellings) -> None:
        manifest = Manifest.load(folder)
        self.knowledge = manifest.knowledge
        self.reading, self.currencies = manifest.configuration["ads"], manifest.currencies
        self.encoder, self.pool = load_encoder(folder, manifest), load_pool(folder, manifest)
        self.folder, self.k = folder, manifest.neighbours
        self.spellings = spellings
        self.index = CellIndex.stored_in(f"{folder}/{INDEX_FOLDER}")

    @cached_property
    def block(self) -> Block:
        return Block.of(self.pool.ad_index, self.pool.semantic, self.pool.page, self.k)

    @cached_property
    def history(self) -> pa.Table:
        """ad_id and shown_on of each ad in the pool, in the order of their indices."""
        batches = stored_batches(f"{self.folder}/{NODES_FOLDER}", ["ad_id", "ad_index", "shown_on"])
        return pa.Table.from_batches(batches).sort_by("ad_index")[: len(self.pool)].combine_chunks()

    def embed(self, given: pd.DataFrame) -> np.ndarray:
        """[ads, width]."""
        return self.encode(*self.place(given))

    def encode(self, nodes: Nodes, neighbours: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.encoder.embed(Neighbourhoods.gather(nodes, self.pool, neighbours, weights))

    def place(self, given: pd.DataFrame) -> tuple[Nodes, np.ndarray, np.ndarray]:
        """The ads as nodes, with neighbours and weights, searched where they are not given."""
        nodes = self._nodes(given)
        neighbours = np.full((len(given), self.k), -1, np.int32)
        weights, is_known = np.zeros(neighbours.shape, np.float32), np.zeros(len(given), bool)
        if "_neighbours" in given and (is_known := given["_neighbours"].notna().to_numpy()).any():
            neighbours[is_known], weights[is_known] = (
                np.stack(given[name][is_known]) for name in ("_neighbours", "_weights")
            )
        if not is_known.all():
            new = nodes.take(~is_known)
            ads = Block.of(new.ad_index, new.semantic, new.page, self.k)
            keys = self.index.search(ads) if self.index else top_edges(ads, self.block)[0]
            neighbours[~is_known], weights[~is_known] = indices_of(keys), weights_of(keys)
        return nodes, neighbours, weights

    def _nodes(self, given: pd.DataFrame) -> Nodes:
        """Without `_counts`, a known ad has the history that the encoder was trained on."""
        ads = self._features(given)
        id_column = next(
            (name for name in ("ad_id", self.reading["columns"]["ad_id"]) if name in given), None
        )
        ids = self._cleaned("ad_id", given[id_column]) if id_column else [None] * len(given)
        known = pc.index_in(pa.array(ids, pa.string()), self.history["ad_id"])
        ads["_ad_index"] = index = known.fill_null(-1).to_numpy()
        if "_counts" in given:
            ads["_counts"], ads["_shown_on"] = (
                given[name].to_numpy() for name in ("_counts", "_shown_on")
            )
        else:
            ads["_shown_on"] = _objects(self.history["shown_on"].take(known).to_pylist())
            ads["_counts"] = _objects([self.pool.counts[at] if at >= 0 else None for at in index])
        booked = given["booked_on"] if "booked_on" in given else [None] * len(given)
        ads["_booked_on"] = _objects(
            [None if on is None else self._cleaned("page_id", on) for on in booked]
        )
        stored = given.get("_text_vector")
        ads["_text_vector"] = self._text_vectors(ads) if stored is None else stored.to_numpy()
        return self.knowledge.describe(ads)

    def _features(self, given: pd.DataFrame) -> pd.DataFrame:
        """The configured columns, found by their stored or configured name, read as ingest does."""
        ads = pd.DataFrame(index=range(len(given)))
        header = list(given.columns)
        for name, configured in self.knowledge.features.items():
            own = (
                name if name in header else header[locate([configured], header, SOURCE)[configured]]
            )
            if name not in self.knowledge.numeric:
                ads[name] = _objects(self._cleaned(name, given[own]))
                continue
            parsed = values.parse_numbers(pa.array(given[own]), self.reading["decimal"])
            for cause, rows in parsed.faults.items():
                if rows.any():
                    raise InputError(
                        f"{SOURCE}: column {own!r}: {given[own][rows].iloc[0]!r} is {cause}"
                    )
            stored = self.currencies.get(configured)
            for currency in sorted(parsed.currencies - {stored}):
                raise InputError(
                    f"{SOURCE}: column {own!r} has amounts in {currency}, and the encoder was "
                    f"trained on {stored or 'plain numbers'}"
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

    def _cleaned(self, column: str, cells: pd.Series | np.ndarray) -> list[str | None]:
        texts = values.parse_text(pa.array(cells, from_pandas=True)).values
        return self.spellings.unified(column, texts).to_pylist()


def _objects(items: list) -> np.ndarray:
    """A column that keeps None and nested lists as they are."""
    return np.fromiter(items, object, len(items))


@lru_cache(maxsize=1)
def embedder_of(folder: str, spellings: Spellings) -> Embedder:
    """Once per worker process. A version's folder never changes."""
    return Embedder(folder, spellings)
