"""Where a triage's jobs run on this machine. cluster.py has the pool for Dask."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import queue
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from typing import Any, Protocol

from reducer.system import folders, posix
from reducer.workflows.triage.tasks import Lost, Task, guarded

Work = Callable[[Task], object]
TRIES = 2  # a lost worker's job is done again; one that kills two workers is taken to be the cause


class Pool(Protocol):
    is_remote: bool = False  # its jobs cannot write to the triage's folder
    toolchains: object = None  # what identifies the workers' toolchains, where this machine lacks them

    def run(self, work: Work, tasks: Sequence[Task]) -> Iterator[tuple[Task, Any]]:
        """Each task with its result, or with Lost, as they finish."""

    def close(self) -> None: ...


class InlinePool(Pool):
    """For a Python function as the oracle, which cannot leave this process."""

    def run(self, work: Work, tasks: Sequence[Task]) -> Iterator[tuple[Task, Any]]:
        return ((task, guarded(work, task)) for task in tasks)

    def close(self) -> None:
        pass


class LocalPool(Pool):
    """Workers last from job to job, and keep their warm importers."""

    def __init__(self, size: int) -> None:
        self._threads = ThreadPoolExecutor(size)
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        self._workers: list[_Worker] = []
        self._closed = False

    def run(self, work: Work, tasks: Sequence[Task]) -> Iterator[tuple[Task, Any]]:
        futures = {self._threads.submit(self._do, work, task): task for task in tasks}
        return ((futures[future], future.result()) for future in as_completed(futures))

    def _do(self, work: Work, task: Task) -> object:
        status = 0
        for _ in range(TRIES):
            if self._closed:
                break
            worker = self._take()
            try:
                result = worker.executor.submit(guarded, work, task).result()
            except BrokenExecutor:
                status = worker.stop()
            else:
                self._idle.put(worker)
                return result
        return Lost(f"the worker process died on it ({posix.signal_of(status) or f'exit status {status}'})")

    def _take(self) -> _Worker:
        with contextlib.suppress(queue.Empty):
            return self._idle.get_nowait()
        worker = _Worker()
        self._workers.append(worker)
        if self._closed:  # while it started
            worker.kill()
        return worker

    def close(self) -> None:
        """The threads end with their processes. Only then is each executor ours alone to shut down."""
        self._closed = True
        for worker in list(self._workers):
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.stop()


class _Worker:
    """An executor of one process. In a larger one, a job that kills its process would fail the others too."""

    def __init__(self) -> None:
        self.executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        posix.hold_back_interrupts(True)  # or Ctrl-C would give a traceback while the process starts
        self._pid = self.executor.submit(_detach).result()
        self._process = next(child for child in multiprocessing.active_children() if child.pid == self._pid)
        folders.watch_over(self._pid)

    def kill(self) -> None:
        """The process's own janitor clears up after it."""
        self._process.kill()

    def stop(self) -> int:
        """End the process, and return its exit status."""
        self.kill()
        self.executor.shutdown()
        folders.forget(self._pid)
        return self._process.exitcode or 0


def _detach() -> int:
    """Keep a worker away from Ctrl-C, which its parent handles, and from stdout, which may be for JSON."""
    posix.start_session()
    usual = signal.signal(signal.SIGINT, signal.SIG_IGN)  # which drops one that was held back
    posix.hold_back_interrupts(False)
    signal.signal(signal.SIGINT, usual)
    os.dup2(2, 1)
    return os.getpid()
