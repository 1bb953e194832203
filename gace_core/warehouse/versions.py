"""A warehouse's model versions: folders that never change once they have their manifest."""

from datetime import UTC, datetime, timedelta

from gace_core import storage
from gace_core.model.manifest import MANIFEST_FILE, Manifest
from gace_core.warehouse.tables import Warehouse

NAME_FORMAT = "%Y%m%dT%H%M%S"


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


def base_version_of(warehouse: Warehouse, version: str) -> str:
    return Manifest.load(warehouse.model(version)).base_version
