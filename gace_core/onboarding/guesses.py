"""Guesses which input a sample is, and what each of its columns holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gace_core.config import AdsInput, header_key
from gace_core.ingest import times
from gace_core.model.features import values
from gace_core.onboarding.samples import Sample

ROLES = {
    "impressions": ("user_id", "ad_id", "page_id", "time", "click"),
    "ads": ("ad_id",),
    "placements": ("ad_id", "page_id"),
    "users": ("user_id",),
}
TEXT_NAMES = r"title|name|headline|description|desc$|body|text|copy|summary|keywords|标题|描述"
CODE_NAMES = r"(^|_)(id|code|type|status|level|category|brand|zip)$|(^|_)is_"
OUTCOME_NAMES = (
    r"(^|_)(click|clk|ctr|impression|view|conversion|cvr|spend|cost|revenue|vote|rating|"
    r"popularity|like|sale)s?($|_)"
)
# With a fraction or grouped digits, and perhaps a currency or unit.
AMOUNT = r"^\D{0,4}[\d,.' ]*\d[,.']\d+\D{0,4}$"
MARK = rf"(?:-|[\s\pZ]|{values.CURRENCY})*"
MOST = 0.9


@dataclass
class Guess:
    """One input's section."""

    table: str
    settings: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What the user must settle before the configuration works."""


def table_of(sample: Sample) -> str:
    named = {role: name for role in ROLES["impressions"] if (name := sample.role(role))}
    has, cells = set(named), {role: sample.columns[name] for role, name in named.items()}
    # A catalogue too may name an account, a date and a number of clicks, but each ad only once.
    if {"user_id", "ad_id"} <= has and (
        len(cells["ad_id"].unique()) < len(cells["ad_id"]) or "user" in named["user_id"].lower()
    ):
        return "impressions"
    if (
        "click" in has
        and has & {"time", "user_id"}
        and _share_read(values.parse_clicks(cells["click"])) > MOST
    ):
        return "impressions"
    if "user_id" in has and "ad_id" not in has and not sample.role("ad_id", ["title"]):
        return "users"
    is_bare = len(sample.columns) <= 2 + ("time" in has)
    return "placements" if {"ad_id", "page_id"} <= has and is_bare else "ads"


def guess(table: str, sample: Sample, path: str) -> Guess:
    own_id = ["id"] if table in ("ads", "users") else []
    columns = {role: sample.role(role, own_id) for role in ROLES[table]}
    found = Guess(table, {"path": path, "columns": columns})
    if sample.header:
        found.settings["header"] = sample.header
        found.gaps.append("the file has no header row, so `header` names its columns: check them")
        if own_id:
            columns[ROLES[table][0]] = sample.header[0]
    if table == "impressions":
        _check_log(found, sample)
    for role in ROLES[table]:
        if not columns[role] and role not in ("page_id", "click"):
            columns[role] = role
            found.gaps.append(f"no column looks like {role}: name it under `columns`")
    rest = [name for name in sample.columns if name not in columns.values()]
    if table in ("ads", "users"):
        _add_features(found, {name: sample.columns[name].drop_null() for name in rest})
    elif rest and table == "impressions":
        found.notes.append(
            f"not used: {rest}. List under `categorical` or `numeric` only those that are known "
            "when the ad is shown."
        )
    return found


def _check_log(found: Guess, sample: Sample) -> None:
    columns, reading = found.settings["columns"], AdsInput(path="")

    def read_times(cells: pa.Array) -> values.Parsed:
        return times.parse_times(cells, reading, "UTC")

    def only_fit(parse: Callable[[pa.Array], values.Parsed]) -> str | None:
        free = (name for name in sample.columns if name not in columns.values())
        fits = [name for name in free if _share_read(parse(sample.columns[name])) > MOST]
        return fits[0] if len(fits) == 1 else None

    for role, parse in {"time": read_times, "click": values.parse_clicks}.items():
        if not columns[role] and (fit := only_fit(parse)):
            columns[role] = fit
            found.notes.append(f"{fit!r} was taken for {role} by its values alone")
        if columns[role]:
            faults = parse(sample.columns[columns[role]]).faults
            causes = [cause for cause, rows in faults.items() if rows.mean() > 1 - MOST]
            found.gaps += [f"column {columns[role]!r}: {cause}" for cause in causes[:1]]
    if not columns["page_id"]:
        found.notes.append("no column looks like a page or slot, so the log counts as one page")
    if not columns["click"]:
        found.gaps.append(
            "no column looks like the click: name it under `columns`. If every row is a click, "
            "add `negatives: 4` to have unclicked rows made up."
        )


def _share_read(parsed: values.Parsed) -> float:
    return 1 - parsed.values.null_count / len(parsed.values)


def _add_features(found: Guess, filled: dict[str, pa.Array]) -> None:
    has_commas = any(_share(cells, rf"^{MARK}\d+,\d\d?{MARK}$") > 0.3 for cells in filled.values())
    has_points = any(_share(cells, rf"^{MARK}\d+\.\d+{MARK}$") > 0 for cells in filled.values())
    decimal = "," if has_commas and not has_points else None
    if decimal:
        found.settings["decimal"] = decimal
    left_out: dict[str, list[str]] = {}
    for name, cells in filled.items():
        kind = _kind(header_key(name), cells, decimal, has_text=found.table == "ads")
        if kind in ("text", "categorical", "numeric"):
            found.settings.setdefault(kind, []).append(name)
        else:
            left_out.setdefault(kind, []).append(name)
    found.notes += [f"not used, {why}: {names}" for why, names in left_out.items()]


def _kind(key: str, cells: pa.Array, decimal: str | None, has_text: bool) -> str:
    """`text`, `categorical`, `numeric`, or why the column is left out."""
    distinct = len(cells.unique())
    if not distinct or (distinct == 1 and len(cells) > 20):
        return "as they are empty or the same in every row"
    numbers = values.parse_numbers(cells, decimal)
    is_number = _share_read(numbers) > 0.99
    if is_number and len(numbers.currencies) > 1:
        return "as their amounts are in several currencies"
    if is_number and re.search(OUTCOME_NAMES, key):
        return "as they may count what happened later"
    if is_number and not re.search(CODE_NAMES, key) and distinct > 2:
        return "numeric"
    if not is_number and _share(cells, AMOUNT) > 0.5:
        return "as not all of their numbers are plain (see `decimal`)"
    if _share(cells, r"^(https?://|\d{4}-\d\d-\d\d)") > MOST:
        return "as they hold addresses or dates"
    is_varied = distinct > len(cells) / 2
    has_words = _share(cells, r"\pL \S+ \S|[^\x00-\x7f]{4}") > 0.5
    if has_text and not is_number and (re.search(TEXT_NAMES, key) or (is_varied and has_words)):
        return "text"
    if distinct > MOST * len(cells) > 50:
        return "as nearly every row has its own value"
    return "categorical"


def _share(cells: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0
