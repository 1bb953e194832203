"""`init`: a commented configuration, from a look at the user's files. It needs no Spark."""

import glob
import json
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from gace_core import storage
from gace_core.commands.init.catalogues import ID_ROLES, catalogue_section
from gace_core.commands.init.guesses import Guess
from gace_core.commands.init.logs import log_sections
from gace_core.commands.init.reports import ads_of_report
from gace_core.commands.init.samples import Sample
from gace_core.commands.init.sorting import by_input
from gace_core.config.inputs import header_key
from gace_core.config.presets import PRESETS
from gace_core.errors import InputError
from gace_core.readers.headers import usual_breakdowns

HEAD = """\
# Written by `gace init` from a sample of each file. Check its guesses, then run `gace check`.
warehouse: warehouse  # for all tables, models and reports; paths start at this file
timezone: {timezone}  # of day boundaries, and of times that carry no zone
"""
TAIL = """\
evaluation:
  hold_out_ads: 0.2  # ads hidden until the test; 0 will do if `gace check` finds 100 new ads
"""


def init(files: Sequence[str], out: str = "gace.yaml", encoding: str = "utf-8") -> str:
    target = Path(out).resolve()
    if target.exists():
        raise InputError(f"{out} exists: delete it, or choose another name with --out")
    paths = dict.fromkeys(map(storage.canonical, files))
    sections = _sections(by_input([Sample.of(path, encoding) for path in paths]), target.parent)
    is_aliec = {one.table: _take_aliec(one) for one in sections}
    for one in sections:
        if encoding != "utf-8" and "path" in one.settings:
            one.settings["encoding"] = encoding
    _list_unused(sections)
    head = HEAD.format(timezone=PRESETS["aliec"]["timezone"] if is_aliec["impressions"] else "UTC")
    content = "\n".join([head, *map(_section, sections), TAIL])
    storage.write_bytes(str(target), content.encode())
    gaps = [f"  {one.table}: {gap}" for one in sections for gap in one.gaps]
    advice = ["First settle, where it says TO DO:", *gaps] if gaps else []
    return "\n".join([content, f"Wrote {out}.", *advice, f"Next: gace check {out}"])


def _sections(samples: dict[str, list[Sample]], home: Path) -> list[Guess]:
    paths = {table: _one_path(table, alike, home) for table, alike in samples.items()}
    first = {table: alike[0] for table, alike in samples.items()}
    events: dict[str, Guess] = {
        table: Guess.begun(table, first[table], paths[table])
        for table in ("clicks", "conversions")
        if table in first
    }
    sections = log_sections(first["impressions"], paths["impressions"], events, first.get("ads"))
    log = sections[0]
    if "ads" not in first:
        described = ads_of_report(log) if "count" in log.columns else None
        if described and described.settings:
            described.notes.insert(0, "without a path, the ads are read from the log's files")
            sections.append(described)
        else:
            log.notes.append("there is no catalogue, so an ad is known by its clicks alone")
    tables = (table for table in ID_ROLES if table in first)
    return sections + [
        catalogue_section(table, first[table], paths[table], log) for table in tables
    ]


def _list_unused(sections: list[Guess]) -> None:
    """Every column is used or listed, once for all the sections that read its file."""
    for one in sections:
        sharing = [other for other in sections if other.sample.path == one.sample.path]
        if sharing[0] is not one:
            continue
        unused = [name for name in one.unused() if all(name in other.unused() for other in sharing)]
        if "count" in one.columns and (parts := usual_breakdowns(unused)):
            one.notes.append(f"an ad's rows add up over {parts}")
            unused = [name for name in unused if name not in parts]
        if unused and one.table == "impressions":
            one.notes.append(
                f"not used: {unused}. List under `categorical` or `numeric` only those that are "
                "known when the ad is shown."
            )
        else:
            one.leave_out("as this input has no features", unused)


def _one_path(table: str, samples: list[Sample], home: Path) -> str:
    """A glob, where an input has several files."""
    paths = sorted(sample.path for sample in samples)
    pattern = paths[0]
    if len(paths) > 1:
        # Numbers are dates or parts, so that later days match too.
        folder, _, name = pattern.rpartition("/")
        parts = re.split(r"\d[\d_-]*", name)
        pattern = f"{glob.escape(folder)}/{'*'.join(map(glob.escape, parts))}"
        if storage.matches(pattern) != paths:
            raise InputError(
                f"these all look like `{table}`, and no pattern matches them alone: {paths}. "
                "Move them into one folder, and give that."
            )
    is_near = not storage.is_remote(pattern) and Path(pattern).is_relative_to(home)
    return str(Path(pattern).relative_to(home)) if is_near else pattern


def _take_aliec(section: Guess) -> bool:
    """Recognise AliEC, whose numbers stand for categories, which no guess can tell."""
    preset = PRESETS["aliec"].get(section.table, {"columns": {"": ""}})
    names = [
        *preset["columns"].values(),
        *preset.get("categorical", []),
        *preset.get("numeric", []),
    ]
    if not set(names) <= set(map(header_key, section.sample.columns)):
        return False
    section.settings = preset | {"path": section.settings["path"]}
    section.notes = ["recognised as a file of AliEC"]
    section.gaps = []
    section.left_out = {}
    return True


def _section(section: Guess) -> str:
    lines = [
        f"{section.table}:",
        *(f"  {key}: {_flow(value)}" for key, value in section.settings.items()),
    ]
    left_out = (f"not used, {why}: {names}" for why, names in section.left_out.items())
    for remark in [*(f"TO DO: {gap}" for gap in section.gaps), *section.notes, *left_out]:
        capitalised = remark[0].upper() + remark[1:]
        lines += textwrap.wrap(capitalised, 100, initial_indent="  # ", subsequent_indent="  # ")
    return "\n".join(lines) + "\n"


def _flow(value: Any) -> str:
    """One line of YAML, in which a column's name stays text whatever it looks like."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if re.fullmatch(r"[A-Za-z/_][\w./-]*", value) and yaml.safe_load(value) == value:
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())
