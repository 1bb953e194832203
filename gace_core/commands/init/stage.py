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
from gace_core.commands.init.guesses import REPORT, ROLES, Guess, ads_of_report, guess, table_of
from gace_core.commands.init.samples import Sample
from gace_core.config.inputs import header_key
from gace_core.config.presets import PRESETS
from gace_core.errors import InputError

HEAD = """\
# Written by `gace init` from the first rows of each file. Check its guesses, then run `gace check`.
warehouse: warehouse  # for all tables, models and reports; paths start at this file
timezone: {timezone}  # of day boundaries, and of times that carry no zone
"""
TAIL = """\
evaluation:
  hold_out_ads: 0.2  # ads hidden until the test; 0 will do if `gace check` finds many new ads
"""


def init(files: Sequence[str], out: str = "gace.yaml", encoding: str = "utf-8") -> str:
    target = Path(out).resolve()
    if target.exists():
        raise InputError(f"{out} exists: delete it, or choose another name with --out")
    samples: dict[str, list[Sample]] = {}
    for path in dict.fromkeys(map(storage.canonical, files)):
        sample = Sample.of(path, encoding)
        samples.setdefault(table_of(sample), []).append(sample)
    if reports := samples.pop(REPORT, None):
        samples.setdefault("ads" if "impressions" in samples else "impressions", []).extend(reports)
    if "impressions" not in samples:
        raise InputError(_missing(samples))
    found = [
        guess(table, samples[table][0], _one_path(table, samples[table], target.parent))
        for table in ROLES
        if table in samples
    ]
    is_aliec = {one.table: _take_aliec(one, samples[one.table][0]) for one in found}
    if encoding != "utf-8":
        for one in found:
            one.settings["encoding"] = encoding
    log, sample = found[0], samples["impressions"][0]
    if "ads" not in samples:
        described = (
            ads_of_report(log, sample) if "count" in log.settings["columns"] else Guess("ads", {})
        )
        if described.settings:
            described.notes.insert(0, "without a path, the ads are read from the log's files")
            log.notes = [note for note in log.notes if not note.startswith("not used")]
            found.insert(1, described)
        else:
            log.notes.append("there is no catalogue, so an ad is known by its clicks alone")
    head = HEAD.format(timezone=PRESETS["aliec"]["timezone"] if is_aliec["impressions"] else "UTC")
    content = "\n".join([head, *map(_section, found), TAIL])
    storage.write_bytes(str(target), content.encode())
    gaps = [f"  {one.table}: {gap}" for one in found for gap in one.gaps]
    advice = ["First settle, where it says TO DO:", *gaps] if gaps else []
    return "\n".join([content, f"Wrote {out}.", *advice, f"Next: gace check {out}"])


def _missing(samples: dict[str, list[Sample]]) -> str:
    needs = "an ad, a time and a click"
    lines = [f"none of the files looks like `impressions`, which has {needs}. They were taken for:"]
    for kind, alike in samples.items():
        lines += [f"{kind}: {sample.path}, with {list(sample.columns)[:30]}" for sample in alike]
    if bare := [sample.path for alike in samples.values() for sample in alike if sample.header]:
        lines.append(f"{bare[0]} has no header row: add one, or name its columns under `header`")
    return "\n  ".join(lines)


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


def _take_aliec(found: Guess, sample: Sample) -> bool:
    """Its attributes are numbers that stand for categories, which no guess can tell."""
    preset = PRESETS["aliec"].get(found.table, {"columns": {"": ""}})
    names = [
        *preset["columns"].values(),
        *preset.get("categorical", []),
        *preset.get("numeric", []),
    ]
    if not set(names) <= set(map(header_key, sample.columns)):
        return False
    found.settings = preset | {"path": found.settings["path"]}
    found.notes, found.gaps = ["recognised as a file of AliEC"], []
    return True


def _section(found: Guess) -> str:
    lines = [f"{found.table}:", *(f"  {key}: {_flow(own)}" for key, own in found.settings.items())]
    for remark in [*(f"TO DO: {gap}" for gap in found.gaps), *found.notes]:
        capitalised = remark[0].upper() + remark[1:]
        lines += textwrap.wrap(capitalised, 100, initial_indent="  # ", subsequent_indent="  # ")
    return "\n".join(lines) + "\n"


def _flow(value: Any) -> str:
    """One line of YAML, in which a column's name stays text whatever it looks like."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(own)}" for key, own in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if re.fullmatch(r"[A-Za-z/][\w./-]*", value) and yaml.safe_load(value) == value:
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())
