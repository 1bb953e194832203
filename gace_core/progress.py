"""What a running job tells its user."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pyspark.sql import SparkSession

log = logging.getLogger("gace")
HEARTBEAT_SECONDS = 15


@dataclass
class Summary:
    """What a stage wrote and where. Empty when all was up to date."""

    outputs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def wrote(self, path: str, *lines: str) -> None:
        self.outputs[path] = lines

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(self.outputs | other.outputs, self.notes + other.notes)

    def __str__(self) -> str:
        lines = [
            "Wrote:"
            if self.outputs
            else "Nothing was written."
            if self.notes
            else "Everything is up to date; nothing was written."
        ]
        for path, details in self.outputs.items():
            lines += [f"  {path}", *(f"      {detail}" for detail in details)]
        return "\n\n".join([*self.notes, "\n".join(lines)])


def printable(text: str) -> str:
    """Users' text for a terminal, which would act on control characters."""
    return "".join(character if character.isprintable() else " " for character in text)


@contextmanager
def step(title: str) -> Iterator[None]:
    """Announce a piece of work, and say how far Spark is for as long as it lasts."""
    log.info(title)
    spark = SparkSession.getActiveSession()
    started = time.monotonic()
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(HEARTBEAT_SECONDS):
            log.info("  %.0f s%s", time.monotonic() - started, _tasks(spark) if spark else "")

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _tasks(spark: SparkSession) -> str:
    tracker = spark.sparkContext.statusTracker()
    stages = [tracker.getStageInfo(stage) for stage in tracker.getActiveStageIds()]
    done = sum(stage.numCompletedTasks for stage in stages if stage)
    total = sum(stage.numTasks for stage in stages if stage)
    return f", {done} of {total} Spark tasks done" if total else ""
