"""Small Spark jobs spend most of their time on one core of the driver, so several run at once."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession

from gace_core.spark.engines import is_embedded


def side_by_side(calls: Iterable[Callable[[], Any]], at_once: int = 4) -> list[Any]:
    """Return the calls' results in order. After an error, no further call starts."""
    with _threads(at_once) as executor:
        return list(executor.map(lambda call: call(), calls))


def in_turn_or_at_once(
    spark: SparkSession, first: Callable[[], Any], second: Callable[[], Any]
) -> list[Any]:
    """Small trainings leave a core idle between their fits. A large one needs all the memory.

    The first runs in the caller's thread, which alone may take the caller's locks again.
    """
    if not is_embedded(spark):
        return [first(), second()]
    with _threads(1) as executor:
        beside = executor.submit(second)
        return [first(), beside.result()]


@contextmanager
def _threads(count: int) -> Iterator[ThreadPoolExecutor]:
    executor = ThreadPoolExecutor(count)
    try:
        yield executor
    finally:
        is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        executor.shutdown(wait=not is_interrupted, cancel_futures=True)
