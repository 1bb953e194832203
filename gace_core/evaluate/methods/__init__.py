"""The ad embeddings that a backtest compares: all that can be served, and the baselines."""

from gace_core.evaluate.methods import item2vec, meta_embedding, mf, neighbours, walks
from gace_core.evaluate.methods.base import Method
from gace_core.evaluate.methods.served import ServedMethod
from gace_core.model.embedders.registry import EMBEDDERS

# These learn a vector for each ad that they see, or make theirs inside one CTR model.
BASELINES: dict[str, type[Method]] = {
    "id": Method,
    "neighbours": neighbours.Neighbours,
    "mf": mf.MatrixFactorisation,
    "item2vec": item2vec.Item2Vec,
    "deepwalk": walks.DeepWalk,
    "node2vec": walks.Node2Vec,
    "meta-embedding": meta_embedding.MetaEmbedding,
}
METHODS = BASELINES | {name: ServedMethod.of(kind) for name, kind in EMBEDDERS.items()}
