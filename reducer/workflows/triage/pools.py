"""Where a triage's jobs run: in worker processes here, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import glob
import multiprocessing
import os
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from typing import Any, Protocol

from reducer.errors import BadInput, first_line
from reducer.formats.registry import default_format
from reducer.system import folders, posix
from reducer.toolchains.opening import tool_for
from reducer.workflows.triage.tasks import Lost, Task, guarded

Work = Callable[[Task], object]
_TRIES = 2  # a lost worker's job is done again; one that kills two workers is taken to be the cause
_BASE_MEMORY = 1 << 30
_COPIES = 8  # of a model, between us and the importer


class Pool(Protocol):
    def run(self, work: Work, tasks: Sequence[Task]) -> Iterator[tuple[Task, Any]]:
        """Each task with its result, or with Lost, as they finish."""

    def close(self) -> None: ...


class InlinePool:
    """For a Python function as the oracle, which cannot leave this process."""

    def run(self, work: Work, tasks: Sequence[Task]) -> Iterator[tuple[Task, Any]]:
        return ((task, guarded(work, task)) for task in tasks)

    def close(self) -> None:
        pass


class LocalPool:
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
        for _ in range(_TRIES):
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
        return worker

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.stop()


class _Worker:
    """An executor of one process. In a larger one, a job that kills its process would fail the others too."""

    def __init__(self) -> None:
        self.executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pid = self.executor.submit(_detach).result()
        self._process = next(child for child in multiprocessing.active_children() if child.pid == self._pid)
        folders.watch_over(self._pid)

    def stop(self) -> int:
        """End the process, and return its exit status. Its own janitor clears up after it."""
        self._process.kill()
        self.executor.shutdown()
        folders.forget(self._pid)
        return self._process.exitcode or 0


def _detach() -> int:
    """Keep a worker away from Ctrl-C, which its parent handles, and from stdout, which may be for JSON."""
    posix.start_session()
    os.dup2(2, 1)
    return os.getpid()


class ClusterPool:
    """Models are read from storage that all workers share; bundles come back with the results."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise BadInput("--cluster needs Dask; install this package with its extra `cluster`") from None
        try:
            self._client = Client(address, timeout=15)
        except (OSError, ValueError) as error:
            raise BadInput(
                f"no Dask scheduler answers at {address} ({first_line(error)}); start `dask scheduler`"
            ) from None
        try:
            self._client.wait_for_workers(1, timeout=60)
        except TimeoutError:
            self.close()
            raise BadInput(
                f"the scheduler at {address} has no workers; start `dask worker {address}`"
            ) from None

    def run(self, work: Work, tasks: Sequence[Task]) -> Iterator[tuple[Task, Any]]:
        from distributed import KilledWorker, as_completed

        offers = list(
            self._client.run(
                lambda dask_worker: dict(dask_worker.state.total_resources), on_error="ignore"
            ).values()
        )
        futures = {
            self._client.submit(guarded, work, task, pure=False, resources=needs(task, offers)): task
            for task in tasks
        }
        for future in as_completed(futures):
            task = futures.pop(future)
            try:
                result = future.result()
            except KilledWorker:
                result = Lost("it killed every worker that tried it")
            yield task, result

    def close(self) -> None:
        self._client.close()


def needs(task: Task, offers: Sequence[dict[str, float]]) -> dict[str, float]:
    """Never more than some worker offers, or the job would wait for ever."""
    wanted = {}
    on_gpu = tool_for(task.options).backends.needs_gpu(task.options)
    if on_gpu and (with_gpu := [offer for offer in offers if offer.get("GPU", 0) >= 1]):
        wanted["GPU"], offers = 1.0, with_gpu
    for name in ("memory", "MEMORY"):
        if most := max((offer.get(name, 0) for offer in offers), default=0):
            files = (
                task.path.rglob(f"*{default_format().suffixes[0]}*")
                if task.path.is_dir()
                else task.path.parent.glob(glob.escape(task.path.name) + "*")
            )
            size = sum(file.stat().st_size for file in files if file.is_file())
            return wanted | {name: min(most, _BASE_MEMORY + _COPIES * size)}
    return wanted
