"""What a model version says of itself."""

from typing import Any

from pydantic import BaseModel

from gace_core import storage
from gace_core.errors import InputError
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.storage.formats import FORMAT_VERSION, require_known_format

MANIFEST_FILE = "manifest.json"
NODES_FOLDER = "nodes"
VECTORS_FOLDER = "vectors"
HELD_OUT_FOLDER = "held-out"


class WarmStart(BaseModel):
    base_version: str
    """The last one before it that was trained from scratch."""
    trained_until: int


class Manifest(BaseModel):
    """Written last: a folder without it is an unfinished version."""

    format_version: int = FORMAT_VERSION
    version: str
    encoder_version: str
    """Versions that agree here have the same embeddings."""
    fingerprint: str
    configuration: dict[str, Any]
    table_versions: dict[str, int | None]
    trained_until: int | None = None
    """The last impression that its encoder has seen, in microseconds. Format 1 lacks it."""
    method: str
    width: int
    neighbours: int
    ads: int
    pool: int
    knowledge: KnowledgeBase
    currencies: dict[str, str] = {}
    """Of the catalogue's columns that hold amounts."""
    encoder_training: dict[str, Any]
    ctr: dict[str, Any] | None = None
    warm_start: WarmStart | None = None

    @property
    def base_version(self) -> str:
        """Versions that agree here share their history of embeddings, and their live statistics."""
        return self.warm_start.base_version if self.warm_start else self.version

    @classmethod
    def load(cls, folder: str) -> "Manifest":
        stored = storage.read_json(f"{folder}/{MANIFEST_FILE}")
        if stored is None:
            raise InputError(f"{folder} holds no finished model: it has no {MANIFEST_FILE}")
        require_known_format(stored["format_version"], folder)
        return cls.model_validate(stored)

    def save(self, folder: str) -> None:
        storage.write_json(f"{folder}/{MANIFEST_FILE}", self.model_dump(mode="json"))
