"""What a stage may see and where it writes. Production and backtests differ only in this."""

from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F

from gace_core.warehouse import Warehouse

DRAW_RESOLUTION = 2**24


def draw(seed: int, *columns: str | Column) -> Column:
    """A number in [0, 1) that depends only on the seed and the columns' values."""
    return F.pmod(F.xxhash64(F.lit(seed), *columns), F.lit(DRAW_RESOLUTION)) / DRAW_RESOLUTION


@dataclass(frozen=True)
class Scope:
    inputs: Warehouse
    output: Warehouse
    seed: int
    cutoff: int | None = None
    """Microseconds since 1970. Nothing from then on is seen."""
    hidden_share: float = 0
    """The seeded share of ads whose impressions are not seen."""

    @classmethod
    def production(cls, root: str, seed: int) -> "Scope":
        return cls(Warehouse(root), Warehouse(root), seed)

    def before_cutoff(self) -> Column:
        return F.lit(True) if self.cutoff is None else F.unix_micros("time") < self.cutoff

    def ad_draw(self) -> Column:
        return draw(self.seed, F.lit("hold-out"), "ad_id")

    def sees(self) -> Column:
        """Whether an impression is in the training part."""
        return self.before_cutoff() & (self.ad_draw() >= self.hidden_share)
