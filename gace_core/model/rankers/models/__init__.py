"""The CTR models. A new one is a file here and a line in MODELS, and maybe in SEQUENCE_MODELS."""

from gace_core.model.rankers.models import autoint, bert4rec, bst, dcn, deepfm, din, dsin, wide_deep
from gace_core.model.rankers.models.base import CtrModel

MODELS: dict[str, type[CtrModel]] = {
    "wide-deep": wide_deep.WideDeep,
    "deepfm": deepfm.DeepFM,
    "dcn": dcn.DCN,
    "autoint": autoint.AutoInt,
    "din": din.DIN,
    "bst": bst.BST,
    "dsin": dsin.DSIN,
    "bert4rec": bert4rec.BERT4Rec,
}
