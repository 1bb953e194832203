"""Finds an ad's neighbours and embeds it, with nothing but a model version's folder."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from gace_core.errors import InputError
from gace_core.model.arrays import to_numpy
from gace_core.model.embedders.explanation import Explanation, Neighbour
from gace_core.model.embedders.neighbourhoods import Neighbourhoods
from gace_core.model.embedders.stored import StoredEncoder, map_pool
from gace_core.model.features.interaction import click_counts
from gace_core.model.features.knowledge import Nodes
from gace_core.model.features.text_model import TEXT_SEPARATOR, TextModel
from gace_core.model.graph.index import CellIndex
from gace_core.model.graph.similarity import Block, indices_of, top_edges, weights_of
from gace_core.model.graph.values import ValueIndex
from gace_core.model.live.warmth import is_warm
from gace_core.model.manifest import NODES_FOLDER, Manifest
from gace_core.model.training.shards import Batch, map_by_ad, stored_batches
from gace_core.readers import values
from gace_core.readers.headers import locate
from gace_core.storage.formats import INDEX_FOLDER

SOURCE = "the ads to embed"


class VersionEmbedder:
    def __init__(
        self,
        folder: str,
        encode_texts: Callable[[TextModel, list[str]], np.ndarray] = TextModel.encode,
    ) -> None:
        manifest = Manifest.load(folder)
        self.folder = folder
        self.encode_texts = encode_texts
        self.trained = manifest.configuration
        self.knowledge, self.k = manifest.knowledge, manifest.neighbours
        self.reading, self.currencies = self.trained.ads, manifest.currencies
        self.encoder, self.has_effects = StoredEncoder(folder, manifest), manifest.has_effects
        self.pool = map_pool(folder, manifest)
        self.index = CellIndex.stored_in(f"{folder}/{INDEX_FOLDER}")
        self.value_index = ValueIndex.stored_in(f"{folder}/{INDEX_FOLDER}")

    @cached_property
    def block(self) -> Block:
        return Block.of(self.pool.ad_index, self.pool.semantic, self.pool.page, self.k)

    @cached_property
    def history(self) -> pa.Table:
        """ad_id and shown_on of each ad in the pool, in the order of their indices."""
        batches = stored_batches(f"{self.folder}/{NODES_FOLDER}", ["ad_id", "ad_index", "shown_on"])
        return pa.Table.from_batches(batches).sort_by("ad_index")[: len(self.pool)].combine_chunks()

    @cached_property
    def _pool_ids(self) -> pd.Index:
        return pd.Index(to_numpy(values.composed(self.history["ad_id"].combine_chunks())))

    def hold_in_memory(self) -> None:
        """Afterwards it reads no file, and its first call is as quick as any."""
        self.index = self.index and self.index.in_memory(self.k)
        if self.index:
            blocks = list(self.index.held.values())
        else:
            blocks = [] if self.value_index else [self.block]
        _ = self._pool_ids.is_unique, [block.members for block in blocks]

    def require_currency(self, column: str, parsed: values.Parsed) -> None:
        stored = self.currencies.get(column)
        for currency in sorted(parsed.currencies - {stored}):
            raise InputError(
                f"column {column!r} has amounts in {currency}, and the encoder was trained on "
                f"{stored or 'plain numbers'}"
            )

    def embed(self, given: pd.DataFrame) -> np.ndarray:
        """[ads, width]."""
        return self.encode(*self.place(given))

    def encode(self, nodes: Nodes, neighbours: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.results(nodes, neighbours, weights)["embedding"]

    def results(self, nodes: Nodes, neighbours: np.ndarray, weights: np.ndarray) -> Batch:
        """Return all that `Embedder.forward` gives for placed ads."""
        return self.encoder(Neighbourhoods.gather(nodes, self.pool, neighbours, weights))

    def priors(self, nodes: Nodes, neighbours: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the embeddings that these ads would have without their history."""
        cold = self.knowledge.recounted(nodes, np.zeros_like(nodes.counts))
        return self.encode(replace(cold, page=nodes.cold_page), neighbours, weights)

    def explain(
        self, nodes: Nodes, neighbours: np.ndarray, weights: np.ndarray, served: float | None
    ) -> Explanation | None:
        """Explain one placed ad, whose `served` effect holds its latest clicks. Only `gace` can."""
        if not self.has_effects:
            return None
        results = self.results(nodes, neighbours, weights)
        content, theirs = results["content_term"][0], results["neighbour_terms"][0]
        effect = float(results["embedding"][0, 0]) if served is None else served
        is_edge = neighbours[0] >= 0
        ids = self.history["ad_id"].take(neighbours[0, is_edge]).to_pylist()
        contributions = list(map(Neighbour, ids, theirs[is_edge].tolist()))
        return Explanation(
            effect, float(content), contributions, round(effect - float(content + theirs.sum()), 6)
        )

    def with_counts(self, folder: str) -> Self:
        """Return a copy whose neighbours have the counts in these shards, not those of training."""
        counts = map_by_ad(folder, ["counts"], len(self.pool)).get("counts")
        other = copy(self)
        other.pool = self.knowledge.recounted(
            self.pool, 0 * self.pool.counts if counts is None else counts
        )
        return other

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
            keys = self._edges_of(nodes.take(~is_known))
            neighbours[~is_known], weights[~is_known] = indices_of(keys), weights_of(keys)
        return nodes, neighbours, weights

    def _edges_of(self, nodes: Nodes) -> np.ndarray:
        if self.value_index:
            return self.value_index.search(nodes.ad_index, nodes.values, nodes.page, self.k)
        ads = Block.of(nodes.ad_index, nodes.semantic, nodes.page, self.k)
        return self.index.search(ads) if self.index else top_edges(ads, self.block)[0]

    def _nodes(self, given: pd.DataFrame) -> Nodes:
        """Make the nodes. Without `_counts`, a known warm ad has the history it was trained on."""
        ads = self._features(given)
        id_column = next((name for name in ("ad_id", self.reading.id_name) if name in given), None)
        ids = _cleaned(given[id_column]) if id_column else [None] * len(given)
        ads["_ad_index"] = index = self._pool_ids.get_indexer(ids)
        ads["_cohort"] = np.where(index < 0, -1, self.pool.cohort[index])
        ads["_arrival"] = np.ones(len(given))
        if "_counts" in given:
            ads["_counts"], ads["_shown_on"] = (
                given[name].to_numpy() for name in ("_counts", "_shown_on")
            )
        else:
            impressions = click_counts(self.pool.counts[index])[:, 0]
            is_cold = (index < 0) | ~is_warm(impressions, self.trained)
            shown_on = self.history["shown_on"].take(pa.array(index, mask=is_cold))
            ads["_shown_on"] = _objects(shown_on.to_pylist())
            ads["_counts"] = _objects(list(self.pool.counts[index] * ~is_cold[:, None]))
        booked = given["booked_on"] if "booked_on" in given else [None] * len(given)
        ads["_booked_on"] = _objects([None if on is None else _cleaned(on) for on in booked])
        stored = given.get("_text_vector")
        ads["_text_vector"] = (
            self._text_vectors(ads, len(given)) if stored is None else stored.to_numpy()
        )
        return self.knowledge.describe(pd.DataFrame(ads, copy=False))

    def _features(self, given: pd.DataFrame) -> dict[str, np.ndarray]:
        """The configured columns, found by their stored or configured name, read as ingest does."""
        ads = {}
        header = list(given.columns)
        for name, configured in self.knowledge.features.items():
            given_name = (
                name if name in header else header[locate([configured], header, SOURCE)[configured]]
            )
            if name in self.knowledge.vectors:
                parsed = values.parse_vectors(pa.array(given[given_name], from_pandas=True))
            elif name in self.knowledge.numeric:
                parsed = values.parse_numbers(pa.array(given[given_name]), self.reading.decimal)
            else:
                ads[name] = _objects(_cleaned(given[given_name]))
                continue
            for cause, rows in parsed.faults.items():
                if rows.any():
                    value = given[given_name][rows].iloc[0]
                    raise InputError(f"{SOURCE}: column {given_name!r}: {value!r:.60} is {cause}")
            self.require_currency(configured, parsed)
            ads[name] = parsed.values.to_numpy(zero_copy_only=False)
        return ads

    def _text_vectors(self, ads: dict[str, np.ndarray], count: int) -> np.ndarray:
        model = self.knowledge.text_model
        if not (model and self.knowledge.text_width):
            return _objects([None] * count)
        rows = zip(*(ads[name] for name in self.knowledge.text), strict=True)
        texts = [TEXT_SEPARATOR.join(filter(None, parts)) for parts in rows]
        distinct = sorted(set(filter(None, texts)))
        vectors = (
            dict(zip(distinct, self.encode_texts(model, model.prompted(distinct)), strict=True))
            if distinct
            else {}
        )
        return _objects([vectors.get(text) for text in texts])


def _cleaned(cells: pd.Series | np.ndarray) -> list[str | None]:
    return values.parse_text(pa.array(cells, from_pandas=True)).values.to_pylist()


def _objects(items: list) -> np.ndarray:
    """A column that keeps None and nested lists as they are."""
    return np.fromiter(items, object, len(items))
