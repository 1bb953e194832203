"""Guesses where a log has its positions, conversions, values and costs."""

import re

from gace_core.commands.init.by_values import decimal_mark
from gace_core.commands.init.guesses import Guess
from gace_core.commands.init.names import CONVERSION_EVENT
from gace_core.commands.init.shapes import MOST, share_matching
from gace_core.readers import values

# Meta puts the currency into the name, as in `Amount spent (EUR)`.
SPENT_IN_CURRENCY = r"(?i)(amount spent|cost|spend) \(\w+\)"
WHOLE_NUMBER, FLAG = r"^\d{1,4}$", r"(?i)^(true|false|yes|no)$"


def add_outcome_columns(log: Guess, has_events: bool) -> None:
    sample, columns = log.sample, log.columns
    has_totals = "count" in columns
    spent = (name for name in log.unused() if re.fullmatch(SPENT_IN_CURRENCY, name))
    named = {
        "conversions": None if has_events else sample.role("conversions"),
        "value": sample.role("value") or (None if has_totals else sample.role("amount")),
        "cost": sample.role("cost") or next(spent, None),
        # A report's average position says too little about its single impressions.
        "position": None if has_totals else sample.role("position"),
        "weight": None if has_totals else sample.role("weight"),
    }
    for role, name in named.items():
        is_wanted = role != "value" or "conversions" in columns
        if name and is_wanted and name in log.unused() and _fits(log, role, name):
            columns[role] = name
    if "weight" in columns:
        log.notes.append(f"a row was taken to stand for {columns['weight']!r} impressions")
    if "conversions" in columns and not has_totals:
        log.notes.append(
            f"{columns['conversions']!r} counts as known with its row. If conversions come later, "
            "give them with their own times, in a section `conversions`."
        )


def _fits(section: Guess, role: str, name: str) -> bool:
    cells = section.sample.columns[name].drop_null()
    if role == "position":
        return share_matching(cells, WHOLE_NUMBER) > MOST
    parsed = values.parse_numbers(cells, section.settings.get("decimal"))
    if parsed.faults["not a finite number"].sum() > len(cells) * (1 - MOST) / 10:
        # Grouped digits are read once the decimal mark is named.
        grouped = values.parse_numbers(cells, ".").faults["not a finite number"]
        if "decimal" in section.settings or grouped.any():
            return role == "conversions" and share_matching(cells, FLAG) > MOST
        section.settings["decimal"] = "."
    return len(cells) > 0 and len(parsed.currencies) <= 1


def conversions_among_rows(log: Guess) -> Guess | None:
    """Return the section of the rows that are conversions, in a log of several kinds of event."""
    for column in log.settings.get("where", {}):
        kinds = log.sample.columns[column].unique().drop_null().to_pylist()
        if conversion_kinds := [kind for kind in kinds if re.search(CONVERSION_EVENT, kind)]:
            where = {column: conversion_kinds if len(conversion_kinds) > 1 else conversion_kinds[0]}
            return Guess("conversions", log.sample, {"path": log.settings["path"], "where": where})
    return None


def add_id_and_value(conversions: Guess) -> None:
    sample = conversions.sample
    name = sample.role("conversion_id")
    # In a log of several kinds of event, only the conversions have one.
    if name and (not sample.columns[name].null_count or "where" in conversions.settings):
        conversions.columns["conversion_id"] = name
    if name := sample.role("value", "amount"):
        if decimal := decimal_mark([sample.columns[name]]):
            conversions.settings["decimal"] = decimal
        if _fits(conversions, "value", name):
            conversions.columns["value"] = name
