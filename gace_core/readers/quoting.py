"""Where the rows of delimited text end. Arrow's parser would let a stray quote swallow rows."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from gace_core.errors import InputError
from gace_core.readers.text import MAX_LINE_LENGTH, Block

MAX_ROW_LENGTH = 4 * MAX_LINE_LENGTH
# What may stand between two quotes: by RFC 4180, and as Spark writes it.
DOUBLED, BACKSLASHED = r'[^"]*(?:""[^"]*)*', r'[^"\\]*(?:\\[\s\S][^"\\]*)*'


@dataclass
class Quoting:
    path: str
    separator: str
    inside: str = DOUBLED
    """The way that fitted last, and is tried first."""

    def rows(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Blocks of whole rows, each quoted by RFC 4180 and no space before its quotes."""
        rest = None
        for block in blocks:
            if rest and rest.text:
                block = replace(rest, text=rest.text + block.text)
            whole, rest = self._cut(block, is_last=False)
            if len(rest.text) > MAX_ROW_LENGTH:
                raise self._broken(rest.line, f"no quote closes {MAX_ROW_LENGTH:,} characters")
            if whole.text:
                yield whole
        if rest and rest.text:
            yield self._cut(rest, is_last=True)[0]

    def _cut(self, block: Block, is_last: bool) -> tuple[Block, Block]:
        """Split a block into its whole rows and the row that goes on in the next block."""
        text = block.text
        separator = re.escape(self.separator)
        lines = []
        if '"' not in text:
            return block.cut(len(text))
        for inside in dict.fromkeys([self.inside, DOUBLED, BACKSLASHED]):
            field = rf' *(?:"{inside}" *|[^" {separator}\r\n][^{separator}\r\n]*)?'
            fields = rf"(?:{field}{separator})*"
            left = _without(text, rf"\A(?:{fields}{field}(?:\r\n|\r|\n|\z))*")
            whole, rest = block.cut(len(text) - len(left))
            if not left or not (is_last or _without(left, rf'\A{fields} *"{inside}\z')):
                self.inside = inside
                return replace(whole, text=self._standard(whole.text)), rest
            lines.append(rest.line)
        raise self._broken(max(lines), "a quote is not closed, or text follows it")

    def _standard(self, text: str) -> str:
        inside = self.inside
        if inside == DOUBLED and ' "' not in text:
            return text

        def requoted(field: re.Match[str]) -> str:
            if inside == DOUBLED:
                return f'"{field[1]}"'
            return '"' + re.sub(r'\\(["\\])', r"\1", field[1]).replace('"', '""') + '"'

        return re.sub(rf'(?<![^{re.escape(self.separator)}\r\n]) *"({inside})"', requoted, text)

    def _broken(self, line: int, cause: str) -> InputError:
        return InputError(
            f"{self.path} line {line}: broken quoting ({cause}). A field that starts with a "
            'quote must end with one, and a quote inside it is written as "" or \\".'
        )


def _without(text: str, pattern: str) -> str:
    """Remove the pattern with Arrow's engine, whose time is linear in the text's length."""
    return pc.replace_substring_regex(pa.scalar(text), pattern, "").as_py()
