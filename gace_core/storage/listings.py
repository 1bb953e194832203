"""Lists of files with their sizes, by which a reader knows that a copy is whole."""

from collections.abc import Mapping
from typing import NamedTuple


class ListedFile(NamedTuple):
    path: str
    """The path from the listing's root."""
    size: int


# The keys are the files' paths from the folder in which the listed file or folder lies.
Listing = dict[str, ListedFile]


def files_of(path: str, sizes: Mapping[str, int]) -> Listing:
    """List a folder, or a file with any `NAME.*` beside it, from the sizes of all files."""
    home = path.rpartition("/")[0]
    return {
        file.removeprefix(f"{home}/"): ListedFile(file, size)
        for file, size in sizes.items()
        if file == path or file.startswith((f"{path}/", f"{path}."))
    }
