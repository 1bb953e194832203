"""A fit's state on disk, from which a rerun goes on: with one worker, as if never stopped."""

import io
import time
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch

from gace_core import storage
from gace_core.config import Config
from gace_core.storage.formats import fingerprint

EVERY_SECONDS = 120


@dataclass
class Checkpoint:
    folder: str
    every_seconds: float
    name: str = "fit"
    _saved: float = field(default=0, repr=False)

    @classmethod
    def of_training(cls, config: Config, version_fingerprint: str, home: str) -> Self:
        """Workers and reader decide the order of batches, so they too must be as before."""
        settings = config.training
        key = fingerprint(version_fingerprint, settings.workers, settings.reader)
        return cls(f"{home}/{key}", EVERY_SECONDS)

    def of(self, part: str) -> Self:
        """Return the checkpoint of one of a job's several fits."""
        return replace(self, name=f"{self.name}-{part}")

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}.pt"

    def load(self) -> dict[str, Any] | None:
        self._saved = time.monotonic()
        if not storage.exists(self.path):
            return None
        return torch.load(io.BytesIO(storage.read_bytes(self.path)), "cpu", weights_only=True)

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved >= self.every_seconds

    def save(self, state: dict[str, Any]) -> None:
        with storage.replacing(self.path) as file:
            torch.save(state, file)
        self._saved = time.monotonic()
