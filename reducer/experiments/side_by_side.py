"""Run probes in parallel, with the results of running them in turn."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TypeVar

from reducer.system.process import Cancel

Item = TypeVar("Item")
Result = TypeVar("Result")
_AHEAD = 8  # results held for each job, so that a slow first probe does not leave the other cores idle


def in_order(
    work: Callable[[Item, Cancel], Result],
    items: Iterable[Item],
    jobs: int,
    cancel: Cancel,
    is_last: Callable[[Result], bool],
) -> Generator[Result, None, None]:
    """Yield the result for each item, while up to `jobs` later ones are already under way.

    Closing the generator cancels those: they were started on the guess that the earlier ones would not do.
    None is started behind a result that `is_last`.
    """
    if jobs == 1:
        for item in items:
            cancel.check()
            yield work(item, cancel)
        return
    stale = Cancel(cancel)
    waiting = iter(items)
    queue: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(jobs) as pool:
        try:
            while True:
                running = {future for future in queue if not future.done()}
                finished = [future for future in queue if future not in running]
                if not any(future.exception() or is_last(future.result()) for future in finished):
                    for item in islice(waiting, min(jobs - len(running), _AHEAD * jobs - len(queue))):
                        queue.append(pool.submit(work, item, stale))
                        running.add(queue[-1])
                if not queue:
                    return
                if queue[0].done():
                    yield queue.popleft().result()
                else:
                    wait(running, return_when=FIRST_COMPLETED)
        finally:
            stale.set()
