"""Guesses which input a sample is, and what each of its columns holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from gace_core.commands.init.samples import Sample
from gace_core.commands.init.shapes import (
    MIND,
    MOST,
    describing_columns,
    has_totals,
    is_mind,
    list_columns,
    share_matching,
    share_read,
)
from gace_core.config.inputs import AdsInput, header_key
from gace_core.readers import times, values

ROLES = {
    "impressions": ("user_id", "ad_id", "page_id", "time", "click"),
    "ads": ("ad_id",),
    "placements": ("ad_id", "page_id"),
    "users": ("user_id",),
}
# A log of totals, unless another file is the log.
REPORT = "report"
MAY_LACK = {("impressions", role) for role in ("user_id", "page_id", "click")} | {
    ("placements", "page_id")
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
TAG_NAMES = r"(^|_)(tags?|genres?|keywords|categories|topics|labels|interests)$"
BETWEEN_TAGS = AdsInput(path="").tag_separators
# An ad platform's report may have no ids.
AD_NAMES = ["ad_name", "headline"]
# The narrowest first.
GROUP_NAMES = ["test", "experiment", "ad_?group", "ad_?set", "campaign"]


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
    if is_mind(sample) or (sample.role("time") and list_columns(sample)):
        return "impressions"
    if has_totals(sample):
        return REPORT
    has, cells = set(named), {role: sample.columns[name] for role, name in named.items()}
    # A catalogue too may name an account, a date and a number of clicks, but each ad only once.
    if {"user_id", "ad_id"} <= has and (
        len(cells["ad_id"].unique()) < len(cells["ad_id"]) or "user" in named["user_id"].lower()
    ):
        return "impressions"
    if (
        "click" in has
        and has & {"time", "user_id"}
        and share_read(values.parse_clicks(cells["click"])) > MOST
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
    if table == "impressions" and is_mind(sample):
        return Guess(table, {"path": path} | MIND, ["recognised as a file of MIND"])
    if sample.header:
        found.settings["header"] = sample.header
        found.gaps.append("the file has no header row, so `header` names its columns: check them")
        if own_id:
            columns[ROLES[table][0]] = sample.header[0]
    if table == "impressions":
        _check_log(found, sample)
    for role in ROLES[table]:
        if not columns[role] and (table, role) not in MAY_LACK:
            columns[role] = role
            found.gaps.append(f"no column looks like {role}: name it under `columns`")
    rest = [name for name in sample.columns if name not in columns.values()]
    if table in ("ads", "users"):
        _add_features(found, sample, rest)
    elif rest and table == "impressions":
        found.notes.append(
            f"not used: {rest}. List under `categorical` or `numeric` only those that are known "
            "when the ad is shown."
        )
    return found


def ads_of_report(log: Guess, sample: Sample) -> Guess:
    """For a log that is also the catalogue."""
    found, taken = Guess("ads", {}), log.settings["columns"]
    if taken["ad_id"] in sample.columns:
        names = [name for name in sample.columns if name not in taken.values()]
        names = describing_columns(sample, taken["ad_id"], names)
        _add_features(
            found, sample, names + [taken["ad_id"]] * (taken["ad_id"] == sample.named(AD_NAMES))
        )
    found.settings.pop("decimal", None)
    return found


def _check_log(found: Guess, sample: Sample) -> None:
    columns, reading = found.settings["columns"], AdsInput(path="")

    if request := sample.role("request_id"):
        columns["request_id"] = request
    if listed := list_columns(sample):
        found.settings["lists"] = True
        columns |= listed
        if request := sample.role("request_id", ["impression_id"]):
            columns["request_id"] = request
    elif has_totals(sample):
        columns["count"] = sample.role("count")
        columns["ad_id"] = sample.role("ad_id", AD_NAMES)
        # In a report these name the advertiser.
        columns["user_id"] = (
            None
            if re.search("account|customer|client", (columns["user_id"] or "").lower())
            else columns["user_id"]
        )

    def read_times(cells: pa.Array) -> values.Parsed:
        return times.parse_times(cells, reading, "UTC")

    def only_fit(parse: Callable[[pa.Array], values.Parsed]) -> str | None:
        free = (name for name in sample.columns if name not in columns.values())
        fits = [name for name in free if share_read(parse(sample.columns[name])) > MOST]
        return fits[0] if len(fits) == 1 else None

    parsers: dict[str, Callable[[pa.Array], values.Parsed]] = {"time": read_times}
    if "count" in columns:
        parsers |= dict.fromkeys(["count", "click"], partial(values.parse_counts, decimal=None))
    elif not listed:
        parsers["click"] = values.parse_clicks
    for role, parse in parsers.items():
        if not columns[role] and (fit := only_fit(parse)):
            columns[role] = fit
            found.notes.append(f"{fit!r} was taken for {role} by its values alone")
        if columns[role]:
            faults = parse(sample.columns[columns[role]]).faults
            causes = [cause for cause, rows in faults.items() if rows.mean() > 1 - MOST]
            found.gaps += [f"column {columns[role]!r}: {cause}" for cause in causes[:1]]
    if not columns["page_id"]:
        found.notes.append("no column looks like a page or slot, so the log counts as one page")
    if not columns["user_id"]:
        found.notes.append("no column looks like a user. If one is, name it as `user_id`.")
    if not (columns["click"] or listed):
        found.gaps.append(
            "no column looks like the click: name it under `columns`. If every row is a click, "
            "add `negatives: 4` to have unclicked rows made up."
        )


def _add_features(found: Guess, sample: Sample, names: list[str]) -> None:
    filled = {name: sample.columns[name].drop_null() for name in names}
    tags = [
        n
        for n, cells in filled.items()
        if len(cells) and (n in sample.lists or _holds_tags(n, cells))
    ]
    spaced = [
        n
        for n, cells in filled.items()
        if re.search(TAG_NAMES, header_key(n)) and _holds_words(cells)
    ]
    if spaced and not tags:
        found.settings["tag_separators"] = f"{BETWEEN_TAGS} "
    if tags := tags or spaced:
        found.settings["tags"] = tags
    filled = {name: cells for name, cells in filled.items() if name not in tags}
    has_commas = any(
        share_matching(cells, rf"^{MARK}\d+,\d\d?{MARK}$") > 0.3 for cells in filled.values()
    )
    has_points = any(
        share_matching(cells, rf"^{MARK}\d+\.\d+{MARK}$") > 0 for cells in filled.values()
    )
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
    if found.settings.get("text"):
        _add_group(found)
    found.notes += [f"not used, {why}: {names}" for why, names in left_out.items()]


def _add_group(found: Guess) -> None:
    for wanted in GROUP_NAMES:
        for name in found.settings.get("categorical", []):
            if re.fullmatch(f"{wanted}(_?(id|name))?", header_key(name)):
                found.settings.setdefault("columns", {})["group"] = name
                found.notes.append(f"ads with one {name!r} were taken for variants that compete")
                return


def _holds_tags(name: str, cells: pa.Array) -> bool:
    several = share_matching(cells, values.separator_pattern(BETWEEN_TAGS))
    if re.search(TAG_NAMES, header_key(name)):
        return several > 0
    if re.search(TEXT_NAMES, header_key(name)) or share_matching(cells, AMOUNT) > 0.1:
        return False
    return several > 0.2 and _are_reused(cells, BETWEEN_TAGS)


def _holds_words(cells: pa.Array) -> bool:
    return share_matching(cells, " ") > 0.2 and _are_reused(cells, " ")


def _are_reused(cells: pa.Array, separators: str) -> bool:
    """Tags combine in more ways than there are tags."""
    return len(values.split_cells(cells, separators)[1].unique()) < len(cells.unique())


def _kind(key: str, cells: pa.Array, decimal: str | None, has_text: bool) -> str:
    """`text`, `categorical`, `numeric`, or why the column is left out."""
    distinct = len(cells.unique())
    if not distinct or (distinct == 1 and len(cells) > 20):
        return "as they are empty or the same in every row"
    numbers = values.parse_numbers(cells, decimal)
    is_number = share_read(numbers) > 0.99
    if is_number and len(numbers.currencies) > 1:
        return "as their amounts are in several currencies"
    if is_number and re.search(OUTCOME_NAMES, key):
        return "as they may count what happened later"
    if is_number and not re.search(CODE_NAMES, key) and distinct > 2:
        return "numeric"
    if not is_number and share_matching(cells, AMOUNT) > 0.5:
        return "as not all of their numbers are plain (see `decimal`)"
    if share_matching(cells, r"^(https?://|\d{4}-\d\d-\d\d)") > MOST:
        return "as they hold addresses or dates"
    is_varied = distinct > len(cells) / 2
    has_words = share_matching(cells, r"\pL \S+ \S|[^\x00-\x7f]{4}") > 0.5
    if has_text and not is_number and (re.search(TEXT_NAMES, key) or (is_varied and has_words)):
        return "text"
    if distinct > MOST * len(cells) > 50:
        return "as nearly every row has its own value"
    return "categorical"
