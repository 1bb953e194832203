"""Writes docs/configuration.md and docs/tables.md from the code. A test keeps them current."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from gace_core.config import Config
from gace_core.config.inputs import Input
from gace_core.config.loading import section_type
from gace_core.warehouse.tables import schema_of, table_names

ROOT = Path(__file__).parent.parent
GENERATED = "<!-- Written by infra/write_reference.py. -->"
READING_KEYS = [name for name in Input.model_fields if name != "columns"]
# The manual gives the columns of these tables. Every other one gets a line.
TABLES_FOR_USERS = (
    "impressions",
    "outcomes",
    "outages",
    "embeddings",
    "quality",
    "conversion_quality",
    "recommendations",
    "scores",
    "predictions",
)
INTERNAL_COLUMNS = ("content_hash", "statistics_hash", "identity", "repeat")


class Key(NamedTuple):
    name: str
    default: str
    meaning: str


def keys_of(section: type[BaseModel], prefix: str = "") -> Iterator[Key]:
    """Yield a section's keys. Those that all inputs have are given only for `Input` itself."""
    is_one_input = section is not Input and issubclass(section, Input)
    for name, field in section.model_fields.items():
        if inner := section_type(section, name):
            chosen = ".NAME" if field.default == {} else ""
            if chosen:
                yield Key(prefix + name, "none", str(field.description))
            yield from keys_of(inner, f"{prefix}{name}{chosen}.")
        elif not (is_one_input and name in READING_KEYS):
            default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
            yield Key(prefix + name, default, str(field.description))


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def key_table(keys: Iterable[Key]) -> list[str]:
    """Return a table in which the keys with one default and meaning share a row."""
    alike = defaultdict(list)
    for key in keys:
        alike[key.default, key.meaning].append(key.name)
    rows = [
        f"| {listed(names)} | {default} | {meaning} |"
        for (default, meaning), names in alike.items()
    ]
    return ["| Key | Default | Meaning |", "|---|---|---|", *rows]


def configuration() -> str:
    lines = [
        "# Configuration",
        GENERATED,
        "",
        "The configuration is a YAML file, in which `warehouse` and `impressions` are required.",
        "`--set key.path=value` overrides a key. Relative paths start at the file.",
        "A column whose default is `null` is read only if you name it.",
        "",
        "## Keys of every input",
        "",
        "These go under `impressions`, `clicks`, `conversions`, `ads`, `placements`, `users`",
        "and `evaluation.vectors.NAME`.",
        "",
        *key_table(keys_of(Input)),
        "",
        "## All other keys",
        "",
        *key_table(keys_of(Config)),
    ]
    return "\n".join(lines) + "\n"


def table_section(table: str) -> list[str]:
    """Describe a table. Its columns with one meaning share a row."""
    schema = schema_of(table)
    alike = defaultdict(list)
    for name, (_, meaning) in schema.columns.items():
        if name not in INTERNAL_COLUMNS:
            alike[meaning].append(name)
    rows = [f"| {listed(names)} | {meaning} |" for meaning, names in alike.items()]
    return ["", f"## {table}", "", schema.about, "", "| Column | Meaning |", "|---|---|", *rows]


def tables() -> str:
    lines = [
        "# Tables",
        GENERATED,
        "",
        "You can query these Delta tables under `tables/` in the warehouse:",
        "",
        "```python",
        "spark = gace_core.start_spark()",
        'spark.read.format("delta").load("warehouse/tables/rejects").show()',
        "```",
        "",
        "Other Delta readers open them too. With the locked pyarrow, `deltalake` reads the log",
        'only by `QueryBuilder().register("log", DeltaTable(path)).execute(sql)`.',
        "Filter the log and its events by `day`, which is their partition. A table may be",
        "absent until it has a row.",
        "A configured column keeps its name, with `_` for each character that is no letter or",
        "digit, and a closing `_` if the name is taken. Internal columns are left out here.",
    ]
    for table in TABLES_FOR_USERS:
        lines += table_section(table)
    lines += ["", "## Other tables", "", "| Table | Holds |", "|---|---|"]
    lines += [
        f"| `{table}` | {schema_of(table).about} |"
        for table in table_names()
        if table not in TABLES_FOR_USERS
    ]
    return "\n".join(lines) + "\n"


PAGES = {ROOT / "docs" / "configuration.md": configuration, ROOT / "docs" / "tables.md": tables}

if __name__ == "__main__":
    for page, write in PAGES.items():
        page.write_text(write(), encoding="utf-8")
