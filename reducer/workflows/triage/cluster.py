"""Run a triage's jobs on a Dask cluster.

The client gives each job to one worker. Dask itself would use workers whose toolchain differs, and would
blame a worker's death on every job that was waiting there.
"""

from __future__ import annotations

import contextlib
import glob
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from reducer.errors import BadInput, first_line
from reducer.formats.registry import default_format
from reducer.toolchains.opening import tool_for
from reducer.workflows.triage import parcels
from reducer.workflows.triage.fingerprints import difference, fingerprint, toolchain_of
from reducer.workflows.triage.pools import TRIES, Pool, Work
from reducer.workflows.triage.tasks import Lost, Task

_BASE_MEMORY = 1 << 30
_COPIES = 8  # of a model, between us and the importer
_POLL_SECONDS = 0.5
_PATIENCE = 60  # seconds without any worker; a nanny restarts one in a few
_PENDING = object()


@dataclass(eq=False)
class _Submitted:
    task: Task
    alone: bool = False  # a worker died under it, so it gets the next one to itself
    kills: int = 0  # of workers that it had to itself
    had_company: bool = False

    @cached_property
    def size(self) -> int:
        """The bytes of its model."""
        path = self.task.path
        if path.is_dir():
            files = path.rglob(f"*{default_format().suffixes[0]}*")
        else:
            files = path.parent.glob(glob.escape(path.name) + "*")
        return sum(file.stat().st_size for file in files if file.is_file())


@dataclass
class _Machine:
    threads: int
    offers: dict[str, float]
    running: dict[Any, _Submitted] = field(default_factory=dict)  # by future

    @property
    def has_room(self) -> bool:
        return len(self.running) < self.threads and not any(job.alone for job in self.running.values())

    @property
    def was_restarted(self) -> bool:
        """One with a fixed port may be back before it is missed."""
        from distributed import KilledWorker

        errors = (future.exception() for future in self.running if future.status == "error")
        return any(isinstance(error, KilledWorker) for error in errors)

    def takes(self, job: _Submitted, wanted: dict[str, float]) -> bool:
        has_enough = all(self.offers.get(name, 0) >= amount for name, amount in wanted.items())
        return self.has_room and has_enough and not (job.alone and self.running)


class ClusterPool(Pool):
    is_remote = True

    def __init__(self, address: str, work: Sequence[Task], note: Callable[[str], None]) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise BadInput("--cluster needs Dask; install this package with its extra `cluster`") from None
        self._address = address
        self._note = note
        self._workers: dict[str, _Machine] = {}
        self._refused: dict[str, str] = {}
        self._has_had_a_worker = False
        # One task for each toolchain, and what a worker has to report for it.
        self._samples = list({toolchain_of(task): task for task in work}.values())
        own = [fingerprint(task) for task in self._samples]
        self._expected = [None if isinstance(found, Lost) else found for found in own]
        try:
            self._client = Client(address, timeout=15)
        except (OSError, ValueError) as error:
            raise BadInput(
                f"no Dask scheduler answers at {address} ({first_line(error)}); start `dask scheduler`"
            ) from None
        try:
            with self._connection():
                self._wait_for_a_worker()
        except BaseException:
            self.close()
            raise
        self.toolchains = None if self._expected == own else self._expected

    def run(self, work: Work, tasks: Sequence[Task]) -> Iterator[tuple[Task, Any]]:
        waiting = [_Submitted(task) for task in tasks]
        while waiting or any(worker.running for worker in self._workers.values()):
            with self._connection():
                finished = self._after_deaths(waiting)
                if waiting:
                    self._wait_for_a_worker()
                    self._hand_out(work, waiting)
                finished += self._collect()
            for task, result in finished:
                if isinstance(result, BadInput):
                    raise result
                yield task, result

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._client.close(timeout=5)

    @contextlib.contextmanager
    def _connection(self) -> Iterator[None]:
        """Dask has many exceptions for a scheduler that is gone."""
        try:
            yield
        except Exception as error:
            from distributed.comm.core import CommClosedError

            if self._client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
                raise
            raise BadInput(
                f"the Dask scheduler at {self._address} was lost; start it again and run the same command, "
                "which resumes"
            ) from None

    def _alive(self) -> dict[str, int]:
        """Return the number of threads of each worker."""
        if self._client.status != "running":
            raise CancelledError
        return dict(self._client.nthreads())

    def _wait_for_a_worker(self) -> None:
        """Look at each worker that has joined, until there is one to use."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            alive = self._alive()
            for address in sorted(alive.keys() - self._workers.keys() - self._refused.keys()):
                self._admit(address, alive[address])
            if self._workers:
                return
            refusals = [self._refused[address] for address in alive if address in self._refused]
            if refusals and (not self._has_had_a_worker or time.monotonic() > deadline):
                raise BadInput(
                    f"no worker at {self._address} can be used: {refusals[0]}; "
                    "install the same toolchain on every machine"
                )
            if time.monotonic() > deadline:
                raise BadInput(
                    f"the scheduler at {self._address} has no workers; start `dask worker {self._address}`"
                )
            time.sleep(_POLL_SECONDS)

    def _admit(self, address: str, threads: int) -> None:
        for number, task in enumerate(self._samples):
            future = self._submit(fingerprint, parcels.pack(task, with_model=False), address, {})
            while (found := self._result(future)) is _PENDING:
                if future.status == "error" or address not in self._alive():
                    return
            if isinstance(found, dict) and self._expected[number] is None:
                self._expected[number] = found
            if reason := difference(self._expected[number] or {}, found):
                self._refused[address] = reason
                self._note(f"the worker at {address} is not used: {reason}")
                return
        offers = self._client.run(
            lambda dask_worker: dict(dask_worker.state.total_resources), workers=[address], on_error="ignore"
        )
        self._workers[address] = _Machine(threads, offers.get(address, {}))
        self._has_had_a_worker = True

    def _submit(self, work: Work, parcel: parcels.Parcel, address: str, wanted: dict[str, float]) -> Any:
        # As a partial, since Dask would take the parcel apart in search of futures.
        job = partial(parcels.deliver, work, parcel)
        return self._client.submit(job, pure=False, workers=[address], resources=wanted)

    def _hand_out(self, work: Work, waiting: list[_Submitted]) -> None:
        offers = [worker.offers for worker in self._workers.values()]
        for job in list(waiting):
            if not any(worker.has_room for worker in self._workers.values()):
                return
            wanted = _needs(job, offers)
            takers = [address for address, worker in self._workers.items() if worker.takes(job, wanted)]
            if not takers:
                continue
            address = min(takers, key=lambda one: len(self._workers[one].running))
            running = self._workers[address].running
            parcel = parcels.pack(job.task, with_model=not job.task.bundle)
            running[self._submit(work, parcel, address, wanted)] = job
            waiting.remove(job)
            for one in running.values():
                one.had_company = len(running) > 1

    def _collect(self) -> list[tuple[Task, object]]:
        from distributed import wait

        futures = [future for worker in self._workers.values() for future in worker.running]
        if futures:
            with contextlib.suppress(TimeoutError):
                wait(futures, _POLL_SECONDS, "FIRST_COMPLETED")
        finished = []
        for worker in self._workers.values():
            for future in [one for one in worker.running if one.done()]:
                if (result := self._result(future)) is not _PENDING:
                    finished.append((worker.running.pop(future).task, result))
        return finished

    def _result(self, future: Any) -> object:
        from distributed import KilledWorker

        try:
            error = future.exception(_POLL_SECONDS)
        except TimeoutError:
            return _PENDING
        if isinstance(error, KilledWorker):  # `_after_deaths` decides whose fault that was
            return _PENDING
        if error is not None:
            return Lost(first_line(error))
        try:
            return future.result(_PATIENCE)
        except TimeoutError:  # its worker died before the result was fetched
            return _PENDING

    def _after_deaths(self, waiting: list[_Submitted]) -> list[tuple[Task, object]]:
        """Put the jobs of dead workers back in line, and return those that are to blame."""
        blamed: list[tuple[Task, object]] = []
        alive = self._alive()
        for address in [
            one for one, worker in self._workers.items() if one not in alive or worker.was_restarted
        ]:
            for future, job in self._workers.pop(address).running.items():
                future.cancel()
                job.alone = True
                job.kills += not job.had_company
                if job.kills < TRIES:
                    waiting.append(job)
                else:
                    blamed.append((job.task, Lost("it killed every worker that tried it")))
        return blamed


def _needs(job: _Submitted, offers: Sequence[dict[str, float]]) -> dict[str, float]:
    """Never more than some worker offers, or the job would wait for ever."""
    wanted, options = {}, job.task.options
    with_gpu = [offer for offer in offers if offer.get("GPU", 0) >= 1]
    if with_gpu and tool_for(options).backends.needs_gpu(options):
        wanted["GPU"], offers = 1.0, with_gpu
    for name in ("memory", "MEMORY"):
        if most := max((offer.get(name, 0) for offer in offers), default=0):
            return wanted | {name: min(most, _BASE_MEMORY + _COPIES * job.size)}
    return wanted
