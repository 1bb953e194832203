"""The CTR models. A new one is a file here and a line in MODELS."""

from gace_core.ctr.models.base import CtrModel
from gace_core.ctr.models.deepfm import DeepFM

MODELS: dict[str, type[CtrModel]] = {
    "deepfm": DeepFM,
}
