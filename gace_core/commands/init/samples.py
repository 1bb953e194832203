"""The first rows of an input that has no configuration yet, and what their names suggest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from gace_core import storage
from gace_core.config.inputs import AdsInput, header_key
from gace_core.errors import InputError
from gace_core.ingest.sources import refuse_files_of_tables
from gace_core.readers.delimited import DelimitedFile
from gace_core.readers.files import header_of, open_file, whole_file
from gace_core.readers.values import as_text
from gace_core.warehouse.tables import last_commit

SAMPLE_ROWS = 5000
# The likelier name first.
USUAL_NAMES = {
    "user_id": "user_id user uid visitor_id visitor member_id account_id customer_id cookie_id "
    "device_id client_id",
    "ad_id": "ad_id ad adgroup_id creative_id creative banner_id banner item_id item video_id "
    "product_id product article_id content_id movie_id offer_id sku asin",
    "page_id": "page_id page slot_id slot placement_id placement pid scenario_id scenario tab "
    "ad_unit ad_unit_id zone_id zone surface site_id",
    "time": "time timestamp ts time_ms timestamp_ms event_time event_timestamp impression_time "
    "shown_at served_at created_at datetime date_hour date day hour reporting_starts "
    "date_start week",
    "click": "click clicked is_click is_clicked was_clicked has_click clk label clicks "
    "link_clicks clicks_all",
    "count": "impressions impr imps impression_count",
    "request_id": "request_id ranking_id list_id slate_id auction_id test_id",
}
LIKELY_NAMES = " ".join([*USUAL_NAMES.values(), "id"]).split()


def _lacks_header(file: DelimitedFile) -> bool:
    is_named = set(map(_letters, file.header)) & set(map(_letters, LIKELY_NAMES))
    return not is_named and any(map(file.is_value, range(len(file.header))))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", header_key(name))


@dataclass(frozen=True)
class Sample:
    path: str
    columns: dict[str, pa.Array]
    """As text, null where missing."""
    header: list[str] | None = None
    """Made-up names, for a file without a header row."""
    lists: frozenset[str] = frozenset()
    """The columns that the file stores as lists."""

    @classmethod
    def of(cls, path: str, encoding: str) -> Self:
        files = [file for match in storage.matches(path) for file in storage.files_under(match)]
        if not files:
            raise InputError(f"no file at {path}")
        # Any file of a Delta table shows its columns, and `ingest` will read its snapshot.
        if not any(map(last_commit, storage.matches(path))):
            refuse_files_of_tables(files)
        reading = AdsInput(path=path, encoding=encoding)
        for file in files:
            reader, names = open_file(file, LIKELY_NAMES, reading), None
            if isinstance(reader, DelimitedFile) and _lacks_header(reader):
                names = [f"column_{number + 1}" for number in range(len(reader.header))]
                reader = DelimitedFile.of(reader.file, [], names)
            header = [name for name in header_of(file, reader) if name.strip()]
            once = [name for name in header if header.count(name) == 1]
            if not any(map(str.strip, reader.header)):
                continue
            for batch in whole_file(file, reader, once).batches():
                cells = {name.strip(): _text(batch.columns[name][:SAMPLE_ROWS]) for name in once}
                lists = (
                    n.strip()
                    for n in once
                    if isinstance(batch.columns[n].type, pa.ListType | pa.LargeListType)
                )
                return cls(path, cells, names, frozenset(lists))
        raise InputError(f"{path} holds no rows")

    def role(self, role: str, others: Sequence[str] = ()) -> str | None:
        """The column with one of the role's usual names, or else of `others`."""
        return self.named([*USUAL_NAMES[role].split(), *others])

    def named(self, names: Sequence[str]) -> str | None:
        own = {_letters(name): name for name in reversed(self.columns)}
        return next((own[name] for name in map(_letters, names) if name in own), None)


def _text(column: pa.Array) -> pa.Array:
    try:
        return as_text(column)
    except pa.ArrowException:  # A struct, a map or raw bytes.
        return pa.nulls(len(column), pa.string())
