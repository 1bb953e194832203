"""A sentence model, pinned to one revision."""

import shutil
import tempfile
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import PurePath
from typing import Any, Self

import numpy as np
from pydantic import BaseModel
from pyspark import SparkFiles, TaskContext
from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.config import Config, TextConfig
from gace_core.errors import InputError
from gace_core.session import runs_in_driver
from gace_core.warehouse import fingerprint

TEXT_SEPARATOR = ". "
LOCAL_PREFIX = "folder-"


class TextModel(BaseModel, frozen=True):
    name: str
    revision: str

    @classmethod
    def of(cls, config: Config) -> Self | None:
        return cls._resolve(config.text) if config.ads.text else None

    @classmethod
    def _resolve(cls, config: TextConfig) -> Self:
        if PurePath(config.model).is_absolute():
            return cls(name=config.model, revision=_folder_revision(config.model))
        from huggingface_hub import hf_hub_download

        try:
            # Answers from the local cache when the hub cannot be reached.
            file = hf_hub_download(config.model, "config.json", revision=config.revision)
        except (OSError, ValueError) as error:
            raise InputError(
                f"text.model: {config.model!r} is neither a folder nor a model that can be fetched "
                f"from the hub by that full name ({str(error).strip().splitlines()[0]})"
            ) from None
        return cls(name=config.model, revision=PurePath(file).parent.name)

    def check_unchanged(self) -> None:
        if self.revision.startswith(LOCAL_PREFIX) and _folder_revision(self.name) != self.revision:
            raise InputError(
                f"the text model in {self.name} has changed since the encoder was trained. "
                "Restore it, or train a new encoder with `gace run`."
            )

    @property
    def archive_name(self) -> str:
        return f"text-model-{self.revision}"

    def ship(self, spark: SparkSession) -> None:
        """Executors on other machines may reach neither the driver's folders nor the hub."""
        context = spark.sparkContext
        if runs_in_driver(spark) or any(self.archive_name in one for one in context.listArchives):
            return
        # Spark serves the file from here for as long as the session lasts.
        folder = tempfile.mkdtemp(dir=SparkFiles.getRootDirectory())
        _loaded(self).save(f"{folder}/model", create_model_card=False)
        archive = shutil.make_archive(f"{folder}/{self.archive_name}", "tar", folder, "model")
        context.addArchive(f"{archive}#{self.archive_name}")

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Unit-length vectors, [texts, width]."""
        return _loaded(self).encode(
            list(texts), batch_size=16, normalize_embeddings=True, show_progress_bar=False
        )


def _folder_revision(folder: str) -> str:
    files = storage.files_under(folder)
    if not any(file.endswith("config.json") for file in files):
        raise InputError(f"text.model: {folder} holds no sentence model")
    contents = {file.removeprefix(folder): storage.checksum(file) for file in files}
    return LOCAL_PREFIX + fingerprint(contents)


@lru_cache(maxsize=1)
def _loaded(model: TextModel) -> Any:
    """Once per worker process: a model captured in a closure would travel with every task."""
    import torch
    from sentence_transformers import SentenceTransformer

    load = partial(SentenceTransformer, model_kwargs={"dtype": torch.float32})
    if TaskContext.get() and storage.exists(shipped := SparkFiles.get(model.archive_name)):
        return load(f"{shipped}/model")
    model.check_unchanged()
    return load(
        model.name, revision=None if model.revision.startswith(LOCAL_PREFIX) else model.revision
    )
