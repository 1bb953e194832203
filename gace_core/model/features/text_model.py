"""A sentence model, pinned to one revision."""

import tempfile
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from importlib import metadata
from pathlib import Path, PurePath
from typing import Any, Self

import numpy as np
from filelock import FileLock
from huggingface_hub import cached_assets_path, hf_hub_download
from pydantic import BaseModel

from gace_core import storage
from gace_core.config import Config, TextConfig
from gace_core.errors import InputError
from gace_core.logs import log
from gace_core.model.features.gpus import claim_gpu
from gace_core.model.features.text_runtime import GRAPH_FILE, OnnxSentences, convert, unknown_shares
from gace_core.storage.formats import fingerprint

TEXT_SEPARATOR = ". "
LOCAL_PREFIX = "folder-"
# The usual 32 leave a GPU idle for over half of the time. More than these gain little.
TEXTS_PER_GPU_BATCH = 128
TextEncoder = Callable[[list[str]], np.ndarray]


class TextModel(BaseModel, frozen=True):
    name: str
    revision: str
    prompt: str = ""

    @classmethod
    def of(cls, config: Config) -> Self | None:
        return cls.resolve(config.text) if config.ads.text else None

    @classmethod
    def resolve(cls, config: TextConfig) -> Self:
        if PurePath(config.model).is_absolute():
            return cls(
                name=config.model, revision=_folder_revision(config.model), prompt=config.prompt
            )
        try:
            # Answers from the local cache when the hub cannot be reached.
            file = hf_hub_download(config.model, "config.json", revision=config.revision)
        except (OSError, ValueError) as error:
            raise InputError(
                f"text.model: {config.model!r} is neither a folder nor a model that can be fetched "
                f"from the hub by that full name ({str(error).strip().splitlines()[0]})"
            ) from None
        return cls(name=config.model, revision=PurePath(file).parent.name, prompt=config.prompt)

    @property
    def stored_revision(self) -> str:
        """Return the revision in `text_vectors`. It names the prompt, which changes the vectors."""
        return f"{self.revision} {self.prompt!r}" if self.prompt else self.revision

    def prompted(self, texts: Sequence[str]) -> list[str]:
        return [self.prompt + text for text in texts]

    def check_unchanged(self) -> None:
        if self.revision.startswith(LOCAL_PREFIX) and _folder_revision(self.name) != self.revision:
            raise InputError(
                f"the text model in {self.name} has changed since the encoder was trained. "
                "Restore it, or train a new encoder with `gace run`."
            )

    def folder(self) -> Path:
        """The model with its ONNX form, made once and kept in the hub's cache."""
        makers = [metadata.version(name) for name in ("gace", "sentence-transformers")]
        folder = _cache() / fingerprint(self.model_dump(exclude={"prompt"}), makers)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                log.info("Preparing %s, once. This takes about a minute.", self.name)
                self._write(folder.with_suffix(".partial")).rename(folder)
        return folder

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Unit-length vectors, [texts, width], on all of this machine's cores."""
        return _cached_encoder(self)(list(texts))

    def unknown_shares(self, texts: Sequence[str]) -> list[float]:
        """Each text's share of characters that the model has no token for."""
        file = self.folder() / "tokenizer.json"
        return unknown_shares(file, tuple(texts)) if file.exists() else [0] * len(texts)

    def _write(self, folder: Path) -> Path:
        self.check_unchanged()
        revision = None if self.revision.startswith(LOCAL_PREFIX) else self.revision
        model = _sentence_transformer(self.name, revision=revision, device="cpu")
        storage.remove_folder(str(folder))
        model.save(str(folder), create_model_card=False)
        if reason := convert(model, folder):
            log.info("  it will run on torch, not on the faster ONNX Runtime: %s", reason)
        return folder


def _folder_revision(folder: str) -> str:
    files = storage.files_under(folder)
    if not any(file.endswith("config.json") for file in files):
        raise InputError(f"text.model: {folder} holds no sentence model")
    contents = {file.removeprefix(folder): storage.checksum(file) for file in files}
    return LOCAL_PREFIX + fingerprint(contents)


@lru_cache
def _cache() -> Path:
    try:
        return cached_assets_path("gace", "text-models")
    except OSError:  # A container may have no home to write to.
        return Path(tempfile.mkdtemp())


@lru_cache(maxsize=1)
def _cached_encoder(model: TextModel) -> TextEncoder:
    return text_encoder(model.folder(), threads=0)


def text_encoder(folder: Path, threads: int, gpus: Sequence[str] | None = None) -> TextEncoder:
    """Load a prepared model's folder, or a copy of its ONNX files alone."""
    gpu = claim_gpu(gpus) if (folder / "modules.json").exists() else None
    if (folder / GRAPH_FILE).exists() and not gpu:
        return OnnxSentences(folder, threads).encode
    encode = _sentence_transformer(str(folder), device=gpu or "cpu").encode
    batch = {"batch_size": TEXTS_PER_GPU_BATCH} if gpu else {}
    return partial(encode, normalize_embeddings=True, show_progress_bar=False, **batch)


def _sentence_transformer(name: str, **options: Any) -> Any:
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    logging.disable_progress_bar()
    return SentenceTransformer(name, model_kwargs={"dtype": "float32"}, **options)
