"""Writes docs/configuration.md and docs/tables.md from the code. A test keeps them current."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from gace_core.config import Config
from gace_core.config.inputs import Input
from gace_core.config.loading import section_type
from gace_core.warehouse.tables import schema_of

ROOT = Path(__file__).parent.parent
GENERATED = "<!-- Written by infra/write_reference.py. -->"
READING_KEYS = [name for name in Input.model_fields if name != "columns"]


def key_rows(section: type[BaseModel], prefix: str = "", skip: bool = True) -> Iterator[str]:
    for name, field in section.model_fields.items():
        if inner := section_type(section, name):
            chosen = ".NAME" if field.default == {} else ""
            if chosen:
                yield f"| `{prefix}{name}` | none | {field.description} |"
            yield from key_rows(inner, f"{prefix}{name}{chosen}.")
        elif not (skip and issubclass(section, Input) and name in READING_KEYS):
            default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
            yield f"| `{prefix}{name}` | {default} | {field.description} |"


def configuration() -> str:
    head = ["| Key | Default | Meaning |", "|---|---|---|"]
    lines = [
        *("# Configuration", GENERATED, ""),
        "A YAML file of at most 100,000 bytes. `warehouse` and `impressions` are required.",
        "Relative paths start at the file, also in `--set key.path=value`, which overrides a key.",
        "An unknown key is refused, with the nearest known one.",
        *("", "## Keys of every input", ""),
        "These go under `impressions`, `clicks`, `conversions`, `ads`, `placements`, `users`",
        "and `evaluation.vectors.NAME`.",
        *("", *head, *key_rows(Input, skip=False)),
        *("", "## All other keys", "", *head, *key_rows(Config)),
    ]
    return "\n".join(lines) + "\n"


def tables() -> str:
    lines = [
        *("# Tables", GENERATED, ""),
        "These are Delta tables under `tables/` in the warehouse. To look at one:",
        "",
        "```python",
        "spark = gace_core.start_spark()",
        'spark.read.format("delta").load("warehouse/tables/rejects").show()',
        "```",
        "",
        "They use no deletion vectors or column mapping, so other Delta readers open them too.",
        "The package `deltalake` needs a newer pyarrow for that than the locked one.",
        "A configured column keeps its name, with `_` for each character that is no letter or",
        "digit, and a closing `_` if the name is taken.",
    ]
    for path in sorted((ROOT / "schemas").glob("*.yaml")):
        schema = schema_of(path.stem)
        partitions = "".join(f" Partitioned by `{name}`." for name in schema.partitioned_by)
        lines += ["", f"## {path.stem}", "", schema.about + partitions, ""]
        lines += ["| Column | Type | Meaning |", "|---|---|---|"]
        lines += [
            f"| `{name}` | `{kind}` | {about} |" for name, (kind, about) in schema.columns.items()
        ]
    return "\n".join(lines) + "\n"


PAGES = {ROOT / "docs" / "configuration.md": configuration, ROOT / "docs" / "tables.md": tables}

if __name__ == "__main__":
    for page, write in PAGES.items():
        page.write_text(write(), encoding="utf-8")
