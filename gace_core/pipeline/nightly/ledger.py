"""Which nights are finished. It is written last, so an interrupted night is simply run again."""

from datetime import date

from pydantic import BaseModel

from gace_core import storage
from gace_core.storage.warehouse import Warehouse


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
