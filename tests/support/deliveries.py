"""Deals a true log into files, mistreats them, and checks the table after every step."""

import gzip
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count, product
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

import gace_core
from gace_core.config import Config
from gace_core.config.loading import config_from
from gace_core.ingest.ledger import Ledger, Plan
from gace_core.ingest.log_change import arrivals
from gace_core.ingest.merging import IS_NEW, MergeRules, merge
from gace_core.ingest.rows import Validator
from gace_core.ingest.stage import ingest
from gace_core.ingest.staging import Tally, tally_of
from gace_core.readers.files import pieces_of
from gace_core.warehouse.tables import REPEATS, Warehouse

HEADER = "time,user_id,page_id,click,ad_id\n"
ROWS, DAYS, STEPS = 6000, 6, 12
# Seconds to which times are rounded, the share of rows that occur twice, and the servers.
LOGS = list(product([1, 3600], [0, 0.03], [1, 2]))
Lines = Counter[str]


@dataclass
class Scenario:
    """A file is its lines, each with the number of the true row that it is."""

    random: np.random.Generator
    lines: list[str]
    waiting: list[list[int]]
    """Each server's rows that no file has had yet."""
    late: list[list[int]] = field(default_factory=list)
    files: dict[str, list[tuple[int, str]]] = field(default_factory=dict)
    parts: dict[str, list[int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.served, self.numbers = [list(own) for own in self.waiting], count()

    @classmethod
    def of(cls, seed: int) -> "Scenario":
        random, (rounding, twin_share, servers) = (
            np.random.default_rng(seed),
            LOGS[seed % len(LOGS)],
        )
        seconds = np.sort(random.integers(DAYS * 86_400, size=ROWS)) // rounding * rounding
        users, ads = random.integers(300, size=ROWS), random.integers(100, 200, size=ROWS)
        clicks = (random.random(ROWS) < 0.1).astype(int)
        lines = [
            f"{1_700_006_400 + second},u{user},home,{click},{ad}\n"
            for second, user, click, ad in zip(seconds, users, clicks, ads, strict=True)
            for _ in range(1 + (random.random() < twin_share))
        ]
        server = random.integers(servers, size=len(lines))
        return cls(
            random, lines, [np.flatnonzero(server == own).tolist() for own in range(servers)]
        )

    def steps(self) -> Iterator[str]:
        self.deliver()
        yield "deliver"
        kinds = "deliver overwrite overlap rename copy compress cut begin complete delay delete"
        for kind in self.random.choice(kinds.split(), STEPS - 1):
            getattr(self, kind)()
            yield kind

    def deliver(self) -> None:
        self._write(self._name(), self.late.pop() if self.late else self._next()[1])

    def overwrite(self) -> None:
        """With the server's next rows, of which one is held back to come as a straggler."""
        server, rows = self._next()
        self.waiting[server].insert(0, rows.pop(self.random.integers(len(rows))))
        self._write(f"today-{server}.csv", rows)

    def overlap(self) -> None:
        """An export of one server's rows that begins among those already delivered."""
        server = self.random.integers(len(self.served))
        done = len(self.served[server]) - len(self.waiting[server])
        start = self.random.integers(done + 1)
        self._write(
            self._name(), self.served[server][start : start + self.random.integers(150, 600)]
        )

    def rename(self) -> None:
        name = self._any()
        self.files[self._name() + ".gz" * name.endswith(".gz")] = self.files.pop(name)

    def copy(self) -> None:
        name = self._any()
        self.files[f"bak-{name}"] = self.files[name]

    def compress(self) -> None:
        name = self._any()
        self.files[name.removesuffix(".gz") + ".gz"] = self.files.pop(name)

    def cut(self) -> None:
        name = self._any()
        self.files[name] = self._cut(self.files[name])

    def begin(self) -> None:
        name, (_, rows) = f"{self._name()}.part", self._next()
        self._write(name, rows)
        self.files[name], self.parts[name] = self._cut(self.files[name]), rows

    def complete(self) -> None:
        if not self.parts:
            return self.begin()
        name, rows = self.parts.popitem()
        self.files.pop(name, None)
        self._write(name.removesuffix(".part"), rows)

    def delay(self) -> None:
        self.late.append(self._next()[1])
        self._write(self._name(), self._next()[1])

    def delete(self) -> None:
        if len(self.files) > 1:
            del self.files[self._any()]

    def _next(self) -> tuple[int, list[int]]:
        server, size = int(self.random.integers(len(self.waiting))), self.random.integers(120, 220)
        rows, self.waiting[server] = self.waiting[server][:size], self.waiting[server][size:]
        return server, rows

    def _cut(self, rows: list[tuple[int, str]]) -> list[tuple[int, str]]:
        """Anywhere in a line, and often within its last field, where the rest is still a row."""
        if len(rows) < 3:
            return rows
        *whole, (number, line) = rows[: self.random.integers(2, len(rows))]
        return [*whole, (number, line[: self.random.choice([-1, -2, -2, 15, len(line)])])]

    def _write(self, name: str, rows: list[int]) -> None:
        self.files[name] = [(row, self.lines[row]) for row in rows]

    def _name(self) -> str:
        return f"{self.random.integers(10**6)}-{next(self.numbers)}.csv"

    def _any(self) -> str:
        return str(self.random.choice(sorted(self.files)))


def lay_out(files: dict[str, list[tuple[int, str]]], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.iterdir():
        if path.name not in files:
            path.unlink()
    for name, rows in files.items():
        content = (HEADER + "".join(line for _, line in rows)).encode()
        content = gzip.compress(content, mtime=0) if name.endswith(".gz") else content
        if not (folder / name).exists() or (folder / name).read_bytes() != content:
            (folder / name).write_bytes(content)


def lines_of(table: pa.Table) -> Lines:
    seconds = table["time"].cast(pa.int64()).to_numpy() // 10**6
    others = (table[name].to_pylist() for name in HEADER.strip().split(",")[1:])
    return Counter(",".join(map(str, row)) for row in zip(seconds, *others, strict=True))


class InMemory:
    """`ingest` with an Arrow table in place of Delta's."""

    def __init__(self, config: Config) -> None:
        self.validator, self.ledger = Validator(config.impressions, "UTC"), Ledger()
        self.stored: list[pa.Table] = []

    def ingest(self, overlap: str = "auto") -> None:
        validator, tallies, batches = self.validator, {}, []
        plan = Plan.of(validator, self.ledger, "")
        for file in plan.read:
            tallies[file] = Tally()
            for piece in pieces_of(file.path, validator.columns, validator.source):
                for raw in piece.batches():
                    rows, findings = validator.check(raw, file.path, file.checksum)
                    tallies[file] += tally_of(rows, validator, raw.open_line, findings)
                    batches.append(rows.filter(rows["reason"].is_null()))
        if batches:
            new = pa.Table.from_batches(batches).drop(["record", "reason"])
            new = new.append_column(REPEATS, pa.nulls(len(new), pa.list_(pa.struct(new.schema))))
            tables = [(table, False) for table in self.stored] + [(new, True)]
            marked = [own.append_column(IS_NEW, pa.repeat(flag, len(own))) for own, flag in tables]
            rules = MergeRules(arrivals(tallies, plan.before), plan.before.open_lines, overlap)
            self.stored = [merge(pa.concat_tables(marked), rules)[0].drop([IS_NEW])]
        opened = {file.checksum: own.open_line for file, own in tallies.items() if own.open_line}
        self.ledger = plan.after.changed(open_lines=plan.before.open_lines | opened)

    def lines(self) -> Lines:
        return lines_of(self.stored[0])


class OnSpark:
    def __init__(self, config: Config, spark: SparkSession) -> None:
        self.config, self.spark = config, spark

    def ingest(self) -> None:
        ingest(self.spark, self.config, [self.config.impressions], accept=True)

    def lines(self) -> Lines:
        table = Warehouse(self.config.warehouse).table("impressions")
        return lines_of(table.read(self.spark).drop(REPEATS).toArrow())


def play(
    seed: int, folder: Path, engine_of: Callable[[Config], InMemory | OnSpark]
) -> Iterator[tuple[str, str]]:
    """Each step's kind, and `passed`, `refused` or `wrong`. It ends at a wrong one."""
    settings = {"warehouse": "warehouse", "impressions": {"path": "log"}, "ads": {"path": "none"}}
    config = config_from(settings | {"ingest": {"max_rejects": 0.5}}, folder / "gace.yaml")
    scenario, engine = Scenario.of(seed), engine_of(config)
    delivered: dict[int, str] = {}
    cut: dict[int, str] = {}
    files = dict(scenario.files)
    for kind in scenario.steps():
        lay_out(scenario.files, folder / "log")
        try:
            engine.ingest()
        except gace_core.InputError:
            verdict, scenario.files = "refused", dict(files)
        else:
            verdict, files = "passed", dict(scenario.files)
            for number, line in (row for rows in files.values() for row in rows):
                is_whole = line.strip() == scenario.lines[number].strip()
                (delivered if is_whole else cut)[number] = line.strip()
        # A cut line may still be a row. It may be stored, but only until the whole one comes.
        allowed = Counter(line for number, line in cut.items() if number not in delivered)
        expected, stored = Counter(delivered.values()), engine.lines()
        if expected - stored or stored - expected - allowed:
            yield kind, "wrong"
            return
        yield kind, verdict
