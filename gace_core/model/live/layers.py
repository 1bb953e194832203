"""A version's sums as of one refresh: layers that add up, the oldest and largest first."""

from pydantic import BaseModel

from gace_core.model.live.statistics import Stores
from gace_core.model.live.sums import Layer


class StoredLayer(BaseModel, frozen=True):
    name: str
    parts: dict[str, int]
    """Like `entries`, for each side."""
    entries: dict[str, int]

    def side(self, folder: str, side: str) -> Layer:
        return Layer(f"{folder}/{self.name}/{side}", self.parts[side], is_of_one_refresh=True)


class Counted(BaseModel, frozen=True):
    cutoff: int
    layers: list[StoredLayer] = []

    def stores(self, folder: str, sides: list[str]) -> Stores:
        """`folder` holds the layers."""
        return {
            side: [layer.side(folder, side) for layer in self.layers if layer.entries[side]]
            for side in sides
        }
