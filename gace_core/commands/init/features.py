"""Guesses which kind of feature each of a catalogue's columns is, or why it is none."""

import math
import re

import pyarrow as pa

from gace_core.commands.init.by_values import decimal_mark
from gace_core.commands.init.guesses import Guess
from gace_core.commands.init.samples import Sample
from gace_core.commands.init.shapes import MOST, share_matching, share_read
from gace_core.config.inputs import AdsInput, header_key
from gace_core.readers import values
from gace_core.readers.selectors import file_columns

TEXT_NAMES = (
    r"title|name|headline|description|desc$|body|text|copy|summary|keywords|标题|描述|"
    r"titel|titre|titulo|berschrift|beschreibung"
)
CODE_NAMES = r"(^|_)(id|code|type|status|level|category|brand|zip)$|(^|_)is_"
OUTCOME_NAMES = (
    r"(^|_)(click|clk|ctr|impression|view|conversion|cvr|spend|cost|revenue|vote|rating|"
    r"popularity|like|sale)s?($|_)"
)
# With a fraction or grouped digits, and perhaps a currency or unit.
AMOUNT = r"^\D{0,4}[\d,.' ]*\d[,.']\d+\D{0,4}$"
# Without brackets, a few numbers in a row may as well be tags or a place.
NUMBER_IN_LIST = r"(\s*-?[\d.]+([eE][+-]?\d+)?[,\s])"
VECTOR = rf"^(\[{NUMBER_IN_LIST}{{2}}|{NUMBER_IN_LIST}{{7}})[-+\d.eE,\s]+\]?$"
TAG_NAMES = r"(^|_)(tags?|genres?|keywords|categories|topics|labels|interests)$"
BETWEEN_TAGS = AdsInput(path="").tag_separators


def add_features(section: Guess, sample: Sample, names: list[str], ads: int | None = None) -> None:
    """`ads` is their number, where each has many rows."""
    section.leave_out("as they are a connector's own", [n for n in names if n.startswith("_")])
    listing = [
        name
        for name in file_columns(sample.entries)
        if share_matching(sample.columns[name], r"^[\[{]")
    ]
    section.leave_out("as they hold lists of entries", [name for name in names if name in listing])
    names = [name for name in names if not (name.startswith("_") or name in listing)]
    filled = {name: sample.columns[name].drop_null() for name in names}
    vectors = [n for n, cells in filled.items() if section.table == "ads" and _holds_vectors(cells)]
    if vectors:
        section.settings["vectors"] = vectors
    filled = {name: cells for name, cells in filled.items() if name not in vectors}
    tags = [
        n
        for n, cells in filled.items()
        if len(cells) and n not in sample.entries and (n in sample.lists or _holds_tags(n, cells))
    ]
    spaced = [
        n
        for n, cells in filled.items()
        if re.search(TAG_NAMES, header_key(n)) and _holds_words(cells)
    ]
    if spaced and not tags:
        section.settings["tag_separators"] = f"{BETWEEN_TAGS} "
    if tags := tags or spaced:
        section.settings["tags"] = tags
    filled = {name: cells for name, cells in filled.items() if name not in tags}
    decimal, groups = decimal_mark(filled.values()), sample.named_as("group")
    if decimal:
        section.settings["decimal"] = decimal
    for name, cells in filled.items():
        is_group = name in groups and 1 < len(cells.unique()) < (ads or len(cells))
        has_text = section.table == "ads"
        kind = (
            "categorical"
            if is_group
            else _kind(header_key(name), cells, decimal, has_text, ads or len(cells))
        )
        if kind in ("text", "categorical", "numeric"):
            section.settings.setdefault(kind, []).append(name)
        else:
            section.leave_out(kind, [name])
    if section.settings.get("text") and ads is None:
        add_group(section)


def add_group(section: Guess, ads: float = math.inf) -> None:
    """A column that has a value for each of so many ads leaves none a rival."""
    cells, listed = section.sample.columns, section.settings.get("categorical", [])
    categories = [name for name in listed if len(cells[name].unique()) < ads]
    if name := next((n for n in section.sample.named_as("group") if n in categories), None):
        section.columns["group"] = name
        section.notes.append(f"ads with one {name!r} were taken for variants that compete")


def _holds_vectors(cells: pa.Array) -> bool:
    return (
        share_matching(cells[:200], VECTOR) > MOST and share_matching(cells[:200], r"\.\d") > MOST
    )


def _holds_tags(name: str, cells: pa.Array) -> bool:
    several = share_matching(cells, values.separator_pattern(BETWEEN_TAGS))
    if re.search(TAG_NAMES, header_key(name)):
        return several > 0
    if re.search(TEXT_NAMES, header_key(name)) or share_matching(cells, AMOUNT) > 0.1:
        return False
    # Headlines from templates reuse their clauses too, but a tag seldom has three words.
    if share_matching(cells, r"\pL [\pL\d%]+ \pL") > 0.3:
        return False
    return several > 0.2 and _are_reused(cells, BETWEEN_TAGS)


def _holds_words(cells: pa.Array) -> bool:
    return share_matching(cells, " ") > 0.2 and _are_reused(cells, " ")


def _are_reused(cells: pa.Array, separators: str) -> bool:
    """Tags combine in more ways than there are tags."""
    return len(values.split_cells(cells, separators)[1].unique()) < len(cells.unique())


def _kind(key: str, cells: pa.Array, decimal: str | None, has_text: bool, described: int) -> str:
    """`text`, `categorical`, `numeric`, or why the column is left out."""
    distinct = len(cells.unique())
    # The next ad may have other words in a line that all of today's share.
    is_line_of_ad = has_text and re.fullmatch(r"(headline|description|title_part)_?\d+", key)
    if not distinct or (distinct == 1 and len(cells) > 20 and not is_line_of_ad):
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
    if share_matching(cells, r"^\W{0,2}(https?://|\d{4}-\d\d-\d\d|\w+/\d+/\w+/)") > MOST:
        return "as they hold addresses or dates"
    is_varied = distinct > described / 2
    has_words = share_matching(cells, r"\pL \S+ \S|[^\x00-\x7f]{4}") > 0.5
    if has_text and not is_number and (re.search(TEXT_NAMES, key) or (is_varied and has_words)):
        return "text"
    if distinct > MOST * len(cells) > 50:
        return "as nearly every row has its own value"
    return "categorical"
