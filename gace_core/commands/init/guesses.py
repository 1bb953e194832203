"""One section of the configuration as it is guessed, with what the user should know about it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gace_core.commands.init.samples import Sample
from gace_core.config.inputs import KINDS, as_list


@dataclass
class Guess:
    table: str
    sample: Sample
    settings: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What the user must settle before the configuration works."""
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """The columns that are not used, by the reason."""

    @classmethod
    def begun(cls, table: str, sample: Sample, path: str) -> "Guess":
        section = cls(table, sample, {"path": path, "columns": {}})
        if sample.header:
            section.settings["header"] = sample.header
            section.gaps.append(
                "the file has no header row, so `header` names its columns: check them"
            )
        section.leave_out("as several columns have this name", sample.ambiguous)
        return section

    @property
    def columns(self) -> dict[str, Any]:
        return self.settings.setdefault("columns", {})

    def leave_out(self, reason: str, names: Iterable[str]) -> None:
        for name in names:
            self.left_out.setdefault(reason, []).append(name)

    def require(self, role: str) -> None:
        if not self.columns.get(role):
            self.columns[role] = role
            self.gaps.append(f"no column looks like {role}: name it under `columns`")

    def take_by_values(self, role: str, name: str) -> None:
        self.columns[role] = name
        self.notes.append(f"{name!r} was taken for {role} by its values alone")

    def used(self) -> Iterator[str]:
        for names in self.settings.get("columns", {}).values():
            yield from as_list(names)
        for key in (*KINDS, "breakdown", "latest_by"):
            yield from as_list(self.settings.get(key))
        yield from self.settings.get("where", {})

    def unused(self) -> list[str]:
        """Return the columns that it neither uses nor gives a reason for."""
        known = {*self.used(), *(name for names in self.left_out.values() for name in names)}
        return [name for name in self.sample.columns if name not in known]
