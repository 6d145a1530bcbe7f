"""Run probes in parallel, with the results of running them in turn."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from reducer.system.process import Cancel

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_order(
    work: Callable[[Item, Cancel], Result], items: Iterable[Item], jobs: int, cancel: Cancel
) -> Generator[tuple[Item, Result], None, None]:
    """Each item with its result, while up to `jobs` later ones are already under way.

    Closing the generator cancels those: they were started on the guess that the earlier ones would not do.
    """
    if jobs == 1:
        for item in items:
            cancel.check()
            yield item, work(item, cancel)
        return
    stale = Cancel(cancel)
    waiting = iter(items)
    running: deque[tuple[Item, Future[Result]]] = deque()
    with ThreadPoolExecutor(jobs) as pool:
        try:
            while True:
                # Twice as many as can run, so that a slow first one does not leave the other cores idle.
                for item in itertools.islice(waiting, 2 * jobs - len(running)):
                    running.append((item, pool.submit(work, item, stale)))
                if not running:
                    return
                item, future = running.popleft()
                yield item, future.result()
        finally:
            stale.set()
            for _, future in running:
                future.cancel()
