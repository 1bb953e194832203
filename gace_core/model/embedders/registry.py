"""Every embedding that can be served. A new one is an `Embedder`, named here and in `INPUTS`."""

from gace_core.model.embedders.base import Embedder
from gace_core.model.embedders.encoders import GaceEncoder, PaperEncoder
from gace_core.model.embedders.features import AutoDis, Features
from gace_core.model.embedders.graphsage import SageEncoder
from gace_core.model.embedders.priors import ClickPriors

EMBEDDERS: dict[str, type[Embedder]] = {
    "features": Features,
    "graphsage": SageEncoder,
    "autodis": AutoDis,
    "priors": ClickPriors,
    "gace-paper": PaperEncoder,
    "gace": GaceEncoder,
}
