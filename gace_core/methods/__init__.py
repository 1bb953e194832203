"""The ad embeddings that a backtest compares. A new one is a file here and a line in METHODS."""

from gace_core.methods import (
    autodis,
    encoders,
    features,
    graphsage,
    item2vec,
    meta_embedding,
    mf,
    neighbours,
    priors,
    walks,
)
from gace_core.methods.base import Method

METHODS: dict[str, type[Method]] = {
    "id": Method,
    "features": features.Features,
    "neighbours": neighbours.Neighbours,
    "mf": mf.MatrixFactorisation,
    "item2vec": item2vec.Item2Vec,
    "deepwalk": walks.DeepWalk,
    "node2vec": walks.Node2Vec,
    "graphsage": graphsage.GraphSage,
    "meta-embedding": meta_embedding.MetaEmbedding,
    "autodis": autodis.AutoDis,
    "priors": priors.ClickPriors,
    "gace-paper": encoders.GacePaper,
    "gace": encoders.Gace,
}
