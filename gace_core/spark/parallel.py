"""Small Spark jobs spend most of their time on one core of the driver, so several run at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def side_by_side(calls: Iterable[Callable[[], Any]], at_once: int = 4) -> list[Any]:
    """Return the calls' results in order. After an error, no further call starts."""
    executor = ThreadPoolExecutor(at_once)
    try:
        return list(executor.map(lambda call: call(), calls))
    finally:
        executor.shutdown(cancel_futures=True)
