"""Names an ad's *creative*: its text, categories and tags. Ads that share one are copies."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gace_core.config.inputs import TEXT_KINDS, AdsInput
from gace_core.model.arrays import to_numpy

CREATIVE = "_creative"
# A copy may differ in these, and in letter case: all but letters, their marks and digits.
IGNORED = r"[^\p{L}\p{M}\p{N}]"
SEPARATOR, DIGITS = "\x1f", 16


def creative_columns(source: AdsInput) -> list[str]:
    """Attributes alone make no copy, and ads with the user's own vectors may differ in those."""
    return list(source.features(*TEXT_KINDS)) if source.text and not source.vectors else []


def creatives_of(content: pa.Table, source: AdsInput) -> pa.Array:
    """An ad without any letter or digit in its text has none."""
    texts = source.features("text")
    columns = [_bare(content[name]).to_pylist() for name in texts]
    columns += [content[name].to_pylist() for name in source.features("categorical")]
    columns += [_in_order(content[name]) for name in source.features("tags")]
    rows = zip(*columns, strict=True)
    names = [_name(cells) if any(cells[: len(texts)]) else None for cells in rows]
    return pa.array(names, pa.string())


def are_swapped(now: pa.Table, before: pa.Table, source: AdsInput) -> np.ndarray:
    """Tell for each ad whether it has other words or vectors than before."""
    differs = np.zeros(len(now), bool)
    for name in source.features("text"):
        words, former = (_bare(ads[name]).fill_null("") for ads in (now, before))
        differs |= to_numpy(pc.not_equal(words, former))
    for name in source.features("vectors"):
        pairs = zip(now[name].to_pylist(), before[name].to_pylist(), strict=True)
        differs |= np.array([vector != former for vector, former in pairs], bool)
    return differs


def creatives_in_sql(source: AdsInput) -> str:
    """Do as `creatives_of` for the table of ads."""
    texts, pattern = source.features("text"), IGNORED.replace("\\", "\\\\")
    bare = [f"regexp_replace(lower(coalesce(`{name}`, '')), '{pattern}', '')" for name in texts]
    others = [f"coalesce(`{name}`, '')" for name in source.features("categorical")]
    others += [
        f"array_join(array_sort(split(lower(coalesce(`{name}`, '')), '{pattern}')), '')"
        for name in source.features("tags")
    ]
    digest = f"md5(concat_ws(chr({ord(SEPARATOR)}), {', '.join([*bare, *others])}))"
    name = f"if(concat({', '.join(bare)}) = '', null, substring({digest}, 1, {DIGITS}))"
    return f"CAST({name} AS string)"


def _bare(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(pc.utf8_lower(texts.cast(pa.string())), IGNORED, "")


def _in_order(tags: pa.ChunkedArray) -> list[str]:
    words = pc.split_pattern_regex(pc.utf8_lower(tags.cast(pa.string())), IGNORED)
    return ["".join(sorted(of_ad or ())) for of_ad in words.to_pylist()]


def _name(cells: Sequence[str | None]) -> str:
    joined = SEPARATOR.join(cell or "" for cell in cells).encode()
    return hashlib.md5(joined, usedforsecurity=False).hexdigest()[:DIGITS]
