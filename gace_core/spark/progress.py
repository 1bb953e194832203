"""Tells the user what a running job is doing."""

import gc
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from pyspark.sql import SparkSession

from gace_core.logs import HEARTBEAT_SECONDS, log
from gace_core.spark.engines import is_connect

GARBAGE_SECONDS = 60


@dataclass
class Summary:
    """The outputs and notes of a stage. It is empty when all was up to date."""

    outputs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def wrote(self, path: str, *lines: str) -> None:
        self.outputs[path] = lines

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(self.outputs | other.outputs, self.notes + other.notes)

    def __str__(self) -> str:
        if self.outputs:
            lines = ["Wrote:"]
        elif self.notes:
            lines = ["Nothing was written."]
        else:
            lines = ["Everything is up to date; nothing was written."]
        for path, details in self.outputs.items():
            lines += [f"  {path}", *(f"      {detail}" for detail in details)]
        return "\n\n".join([*self.notes, "\n".join(lines)])


@contextmanager
def step(title: str) -> Iterator[None]:
    """Announce a piece of work, and say how far it is for as long as it lasts."""
    log.info(title)
    spark = SparkSession.getActiveSession()
    started = time.monotonic()
    finished = threading.Event()

    def beat() -> None:
        before: dict[int, tuple[int, int]] = {}
        while not finished.wait(HEARTBEAT_SECONDS):
            now = _running_stages(spark) if spark and not is_connect(spark) else {}
            log.info("  %s: %.0f s%s", title, time.monotonic() - started, work_left(before, now))
            before = now

    def collect_garbage() -> None:
        # A driver that waits for Spark makes too few objects to start a collection. Its finished
        # DataFrames lie in reference cycles, and would keep their shuffles on the disk.
        while not finished.wait(GARBAGE_SECONDS):
            gc.collect()

    for chore in (beat, collect_garbage):
        threading.Thread(target=chore, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def work_left(before: Mapping[int, tuple[int, int]], now: Mapping[int, tuple[int, int]]) -> str:
    """Describe the work left, from each Spark stage's tasks a heartbeat ago and now."""
    for stage in before.keys() & now.keys():
        done, total = now[stage]
        if gained := done - before[stage][0]:
            seconds = HEARTBEAT_SECONDS * (total - done) / gained
            return f"; its current pass is {done / total:.0%} done, with about {seconds:.0f} s left"
    return ""


def _running_stages(spark: SparkSession) -> dict[int, tuple[int, int]]:
    tracker = spark.sparkContext.statusTracker()
    stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
    return {stage.stageId: (stage.numCompletedTasks, stage.numTasks) for stage in stages}
