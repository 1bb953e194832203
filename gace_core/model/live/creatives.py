"""Names an ad's *creative*: its text, categories and tags. Ads that share one are copies."""

import hashlib
from collections.abc import Sequence

import pyarrow as pa

from gace_core.config.inputs import TEXT_KINDS, AdsInput

CREATIVE = "_creative"
SEPARATOR, DIGITS = "\x1f", 16


def creative_columns(source: AdsInput) -> list[str]:
    """Attributes alone make no copy, and ads with the user's own vectors may differ in those."""
    return list(source.features(*TEXT_KINDS)) if source.text and not source.vectors else []


def creatives_of(content: pa.Table, source: AdsInput) -> pa.Array:
    """An ad without any text has none."""
    columns = [content[name].to_pylist() for name in creative_columns(source)]
    texts = len(source.features("text"))
    names = (_name(cells) if any(cells[:texts]) else None for cells in zip(*columns, strict=True))
    return pa.array(names, pa.string(), size=len(content))


def creatives_in_sql(source: AdsInput) -> str:
    """Do as `creatives_of` for the table of ads."""
    cells = [f"coalesce(`{name}`, '')" for name in creative_columns(source)]
    texts = ", ".join(cells[: len(source.features("text"))])
    digest = f"md5(concat_ws(chr({ord(SEPARATOR)}), {', '.join(cells)}))"
    return f"CAST(if(concat({texts}) = '', null, substring({digest}, 1, {DIGITS})) AS string)"


def _name(cells: Sequence[str | None]) -> str:
    joined = SEPARATOR.join(cell or "" for cell in cells).encode()
    return hashlib.md5(joined, usedforsecurity=False).hexdigest()[:DIGITS]
