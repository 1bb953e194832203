"""What the nights and refreshes have left to know. An interrupted night is simply run again."""

from datetime import date

from pydantic import BaseModel

from gace_core import storage
from gace_core.warehouse.tables import Warehouse

HELD_BACK = "held-back"


class Nights(BaseModel):
    fingerprint: str = ""
    """Of the inputs and settings with which the last night ran."""
    by_version: dict[str, date] = {}
    """How far each version's history reaches."""
    tidied: date | None = None
    retention_days: int = 7
    """As the tables have been told; at first, Delta's own."""
    history_kept_from: int = 0
    """In microseconds since 1970. Earlier vectors have passed their retention."""

    @property
    def last(self) -> date | None:
        return max(self.by_version.values(), default=None)

    @classmethod
    def load(cls, warehouse: Warehouse) -> "Nights":
        return cls.model_validate(storage.read_json(warehouse.stamp("nights")) or {})

    def save(self, warehouse: Warehouse) -> None:
        storage.write_json(warehouse.stamp("nights"), self.model_dump(mode="json"))


class HeldBack(BaseModel):
    """A file of the log, or another input, that the last refresh refused."""

    path: str
    checksum: str | None = None
    reason: str


def held_back(warehouse: Warehouse) -> list[HeldBack]:
    return [HeldBack(**own) for own in storage.read_json(warehouse.stamp(HELD_BACK)) or []]
