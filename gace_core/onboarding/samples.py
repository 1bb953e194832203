"""The first rows of an input that has no configuration yet, and what their names suggest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from gace_core import storage
from gace_core.config import header_key
from gace_core.errors import InputError
from gace_core.ingest.sources import header_of, pieces_of
from gace_core.ingest.values import as_text

SAMPLE_ROWS = 5000
# The likelier name first.
USUAL_NAMES = {
    "user_id": "user_id user uid visitor_id visitor member_id account_id customer_id cookie_id "
    "device_id client_id",
    "ad_id": "ad_id ad adgroup_id creative_id creative banner_id banner item_id item video_id "
    "product_id product article_id content_id movie_id offer_id sku asin",
    "page_id": "page_id page slot_id slot placement_id placement pid scenario_id scenario tab "
    "ad_unit ad_unit_id zone_id zone surface",
    "time": "time timestamp ts time_ms timestamp_ms event_time event_timestamp impression_time "
    "shown_at served_at created_at datetime date day",
    "click": "click clicked is_click is_clicked was_clicked has_click clk label clicks",
}


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", header_key(name))


@dataclass(frozen=True)
class Sample:
    path: str
    columns: dict[str, pa.Array]
    """As text, null where missing."""

    @classmethod
    def of(cls, path: str, encoding: str) -> Self:
        files = [file for match in storage.matches(path) for file in storage.files_under(match)]
        if not files:
            raise InputError(f"no file at {path}")
        likely = " ".join(USUAL_NAMES.values()).split()
        for file in files:
            header = [name for name in header_of(file, likely, encoding) if name.strip()]
            once = [name for name in header if header.count(name) == 1]
            for piece in pieces_of(file, once, encoding) if once else []:
                for batch in piece.batches():
                    cells = {
                        name.strip(): column[:SAMPLE_ROWS] for name, column in batch.columns.items()
                    }
                    return cls(path, {name: _text(column) for name, column in cells.items()})
        raise InputError(f"{path} holds no rows")

    def role(self, role: str, others: Sequence[str] = ()) -> str | None:
        """The column with one of the role's usual names, or else of `others`."""
        own = {_letters(name): name for name in reversed(self.columns)}
        usual = map(_letters, [*USUAL_NAMES[role].split(), *others])
        return next((own[name] for name in usual if name in own), None)


def _text(column: pa.Array) -> pa.Array:
    try:
        return as_text(column)
    except pa.ArrowException:  # A struct, a map or raw bytes.
        return pa.nulls(len(column), pa.string())
