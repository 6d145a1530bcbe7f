"""Work that is done once for several threads, or before it is known to be needed."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Generic, TypeVar

from reducer.system.process import Cancel

Result = TypeVar("Result")


class Once(Generic[Result]):
    """The first thread that asks does the work, and the others wait for its result."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._results: list[Result] = []

    def result_of(self, work: Callable[[], Result]) -> Result:
        with self._lock:
            if not self._results:
                self._results.append(work())
            return self._results[0]


class Recent(Generic[Result]):
    """The last few results, by key. Threads may share it; two of them may then both work out one result."""

    def __init__(self, most: int) -> None:
        self._entries: deque[tuple[str, Result]] = deque(maxlen=most)

    def get(self, key: str) -> Result | None:
        return dict(self._entries.copy()).get(key)  # a copy, since another thread may add to it

    def put(self, key: str, result: Result) -> None:
        self._entries.append((key, result))


@contextlib.contextmanager
def ahead(work: Callable[[Cancel], Result], cancel: Cancel, is_early: bool) -> Iterator[Callable[[], Result]]:
    """Give a function that returns the work's result. Work that nobody has asked for ends with the block.

    If `is_early`, the work starts now in another thread. Otherwise it is done when it is asked for.
    """
    if not is_early:
        yield partial(work, cancel)
        return
    unwanted = Cancel(cancel)
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(work, unwanted).result
        finally:
            unwanted.set()
