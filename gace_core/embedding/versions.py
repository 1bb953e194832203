"""Model versions: folders that never change once they have their manifest."""

from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel

from gace_core import storage
from gace_core.errors import InputError
from gace_core.knowledge.base import KnowledgeBase
from gace_core.warehouse import FORMAT_VERSION, Warehouse, require_known_format

NAME_FORMAT = "%Y%m%dT%H%M%S"
MANIFEST_FILE = "manifest.json"
ENCODER_FILE = "encoder.safetensors"
NODES_FOLDER = "nodes"
VECTORS_FOLDER = "vectors"
HELD_OUT_FOLDER = "held-out"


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
    """The last impression that it has seen, in microseconds since 1970. Format 1 lacks it."""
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

    @property
    def has_proportions(self) -> bool:
        """Whether the sizes of an embedding's numbers say how much each matters."""
        return self.method == "gace" and self.format_version > 1

    @classmethod
    def load(cls, folder: str) -> "Manifest":
        stored = storage.read_json(f"{folder}/{MANIFEST_FILE}")
        if stored is None:
            raise InputError(f"{folder} holds no finished model: it has no {MANIFEST_FILE}")
        require_known_format(stored["format_version"], folder)
        return cls.model_validate(stored)

    def save(self, warehouse: Warehouse) -> None:
        path = f"{warehouse.model(self.version)}/{MANIFEST_FILE}"
        storage.write_json(path, self.model_dump(mode="json"))


def find_version(warehouse: Warehouse, fingerprint: str) -> Manifest | None:
    for version in reversed(storage.names_in(warehouse.models)):
        if version.endswith(fingerprint[:12]) and _is_finished(warehouse, version):
            return Manifest.load(warehouse.model(version))
    return None


def begin_version(warehouse: Warehouse, fingerprint: str) -> str:
    """A new version's name. Clears what an interrupted attempt at the same one left."""
    for version in storage.names_in(warehouse.models):
        if version.endswith(fingerprint[:12]) and not _is_finished(warehouse, version):
            storage.remove_folder(warehouse.model(version))
    # Names sort by age, even if two are made in one second or the clock has gone back.
    begun = datetime.now(UTC)
    for newest in finished_versions(warehouse)[-1:]:
        then = datetime.strptime(newest.partition("-")[0], NAME_FORMAT).replace(tzinfo=UTC)
        begun = max(begun, then + timedelta(seconds=1))
    return f"{begun:{NAME_FORMAT}}-{fingerprint[:12]}"


def _is_finished(warehouse: Warehouse, version: str) -> bool:
    return storage.exists(f"{warehouse.model(version)}/{MANIFEST_FILE}")


def finished_versions(warehouse: Warehouse) -> list[str]:
    """The oldest first."""
    return [name for name in storage.names_in(warehouse.models) if _is_finished(warehouse, name)]


def trained_until(warehouse: Warehouse, manifest: Manifest) -> int:
    """For a version of format 1, as the warehouse's migration has noted it."""
    note = warehouse.stamp(f"trained-until-{manifest.version}")
    return manifest.trained_until or storage.read_json(note)
