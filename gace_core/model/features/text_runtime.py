"""Runs a sentence model on ONNX Runtime, which starts in a second and pads nothing."""

import json
import logging
import warnings
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from gace_core.model.arrays import unit_length
from gace_core.model.onnx_graph import OnnxGraph

GRAPH_FILE, TOKENIZER_FILE = "sentences.onnx", "sentences-tokenizer.json"
# A batch's activations stay in the core's own cache.
TOKENS_PER_BATCH = 512
LEAST_COSINE = 0.99999
PROBES = [
    "a",
    "Trail RUNNING shoes, half price (30% off)!",
    "Crème brûlée  für\nzwei 🙂",
    "男士跑步鞋 新款 кроссовки",
    "A text past the model's limit. " * 300,
]


class OnnxSentences:
    def __init__(self, folder: Path, threads: int = 0) -> None:
        """Load the model. With 0 threads, it uses every core."""
        self.graph = OnnxGraph(str(folder / GRAPH_FILE), threads)
        self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Unit-length vectors. A batch holds texts with one number of tokens."""
        tokens = [text.ids for text in self.tokenizer.encode_batch_fast(list(texts))]
        lengths = np.array(list(map(len, tokens)))
        vectors: list[np.ndarray] = []
        for length in np.unique(lengths):
            alike = np.array([tokens[row] for row in np.flatnonzero(lengths == length)], np.int64)
            size = max(1, TOKENS_PER_BATCH // length)
            for start in range(0, len(alike), size):
                vectors += self.graph({"tokens": alike[start : start + size]}).values()
        return unit_length(np.concatenate(vectors))[np.argsort(np.argsort(lengths, kind="stable"))]


@lru_cache(maxsize=1)
def unknown_shares(tokenizer_file: Path, texts: tuple[str, ...]) -> list[float]:
    """A multilingual tokenizer takes seconds to load, and each graph of a backtest asks again."""
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    model = json.loads(tokenizer_file.read_bytes())["model"]
    unknown = model.get("unk_id", tokenizer.token_to_id(model.get("unk_token") or "\0"))
    shares = []
    for text in tokenizer.encode_batch(list(texts)):
        lengths = np.array([end - start for start, end in text.offsets])
        shares.append(lengths[np.array(text.ids) == unknown].sum() / max(lengths.sum(), 1))
    return shares


def convert(model: Any, folder: Path) -> str | None:
    """Write a `SentenceTransformer`'s two files, or say why it must run as it is."""
    try:
        tokenizer = Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())
        tokenizer.no_padding()
        tokenizer.enable_truncation(model.max_seq_length)
        tokenizer.save(str(folder / TOKENIZER_FILE))
        _export(model, folder / GRAPH_FILE)
        expected = model.encode(PROBES, normalize_embeddings=True, show_progress_bar=False)
        cosine = (OnnxSentences(folder).encode(PROBES) * expected).sum(axis=1).min()
        reason = None if cosine >= LEAST_COSINE else f"its vectors differ (cosine {cosine:.5f})"
    # Users choose the model, and an exporter can fail on one in any way.
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error).strip()[:200]}"
    if reason:
        for file in folder.glob(f"{GRAPH_FILE}*"):
            file.unlink()
    return reason


def _export(model: Any, path: Path) -> None:
    import torch

    class Unpadded(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, tokens: torch.Tensor) -> torch.Tensor:
            features = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
            return self.model(features)["sentence_embedding"]

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Unpadded().eval(),
            (torch.full((3, 7), 5),),
            path,
            input_names=["tokens"],
            dynamic_shapes=[{0: "texts", 1: "length"}],
            verbose=False,
        )
