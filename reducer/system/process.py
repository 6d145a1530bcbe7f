"""Run one tool under a time limit and a memory limit, and end its whole process tree with it."""

from __future__ import annotations

import collections
import contextlib
import errno
import math
import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeVar

import psutil

from reducer.errors import BadInput, Cancelled
from reducer.system import folders, posix

# Five minutes compiles the largest models that we have measured several times over.
DEFAULT_SECONDS = 300.0
MARK = "REDUCE_JOB"  # janitor.py knows this name too
_POLL = 0.02  # seconds between looks at the clock and at cancellation
_WEIGH = 0.1  # seconds between looks at memory
_WALK = 5  # looks between searches for a tool's children. At each look, they took an eighth of our own time
_GROWTH = 16 << 20  # gained in the second half of a run, this much means that a hang keeps taking memory
_FLOOD = 2 << 30  # a tool that has printed this much is looping, and would fill the disk
_KEPT_LINES = 2000  # from each end of the output: one failure can print megabytes of IR
_LINE_LENGTH = 4000
_RESERVED = 32 << 10
_BUSY_TRIES = 100

Result = TypeVar("Result")


def total_memory() -> int:
    physical = int(psutil.virtual_memory().total)
    return min(physical, posix.container_memory() or physical)


@dataclass(frozen=True)
class Limits:
    seconds: float = DEFAULT_SECONDS
    memory: int = field(default_factory=lambda: total_memory() // 2)


class Cancel:
    """A request to stop, which also stops everything that was started under it."""

    def __init__(self, parent: Cancel | None = None, deadline: float = math.inf) -> None:
        self._parent = parent
        self._deadline = deadline

    def set(self) -> None:
        self._deadline = -math.inf

    def is_set(self) -> bool:
        return time.monotonic() >= self._deadline or (self._parent is not None and self._parent.is_set())

    def check(self) -> None:
        if self.is_set():
            raise Cancelled

    def check_before_compile(self) -> None:
        """A budget may allow no further compile, and still let the work on an earlier one end."""
        if self._parent is not None:
            self._parent.check_before_compile()


@contextlib.contextmanager
def cancelling() -> Iterator[Cancel]:
    """Whatever is started under this is stopped when the block ends."""
    cancel = Cancel()
    try:
        yield cancel
    finally:
        cancel.set()


def within(seconds: float, work: Callable[[Cancel], Result], cancel: Cancel) -> Result | None:
    """Return what the work gives, or None if it takes longer than `seconds`."""
    deadline = time.monotonic() + seconds
    try:
        return work(Cancel(cancel, deadline))
    except Cancelled:
        if time.monotonic() < deadline or cancel.is_set():  # a budget also raises it before its end
            raise
        return None


@dataclass(frozen=True)
class RunContext:
    """Where and under what a process runs."""

    folder: Path
    limits: Limits = field(default_factory=Limits)
    cancel: Cancel = field(default_factory=Cancel)
    env: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    noise: re.Pattern[bytes] | None = None  # lines of output that are not kept
    weighs_closely: bool = False  # for a report of its memory, and not only for the limit

    def environment(self) -> dict[str, str]:
        """A killed tool cannot remove its temporary files, so they go where ours do.

        The mark is inherited by all that a tool starts, and finds those that leave its session.
        """
        return {**self.env, **dict.fromkeys(("TMPDIR", "TEMP", "TMP", MARK), str(self.folder))}

    @property
    def log(self) -> Path:
        return self.folder / ".output"

    def reserve_log(self) -> None:
        """Take room for the output now, so that a tool which fills the disk can still say so."""
        with folders.writing_to(Path(tempfile.gettempdir())):
            self.log.write_bytes(bytes(_RESERVED))


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str = ""
    seconds: float = 0.0
    timed_out: bool = False
    out_of_memory: bool = False
    growing: bool = False
    cpu_seconds: float | None = None  # where the system tells
    peak_memory: int | None = None  # the most that was resident, if it ran long enough to be weighed

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.timed_out and not self.out_of_memory


class Child:
    """A started process, whoever its parent is."""

    def __init__(self, pid: int = 0) -> None:
        self.pid = pid
        self.status = 0
        self.cpu_seconds: float | None = None
        self.ended = threading.Event()

    def end(self, status: int, cpu_seconds: float | None = None) -> None:
        self.status, self.cpu_seconds = status, cpu_seconds
        self.ended.set()


def run(argv: Sequence[str | Path], context: RunContext) -> Outcome:
    context.cancel.check()
    context.reserve_log()
    earlier = running()
    with context.log.open("r+b") as log:
        try:
            process = _started(argv, context, log)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise BadInput(f"cannot start {argv[0]} ({cause}); check its path and permissions") from None
    child = Child(process.pid)
    threading.Thread(target=lambda: child.end(*posix.wait(process)), daemon=True).start()
    return supervise(child, context, earlier)


def _started(argv: Sequence[str | Path], context: RunContext, log: BinaryIO) -> subprocess.Popen[bytes]:
    """A script stays busy for a moment if another thread has started a tool while it was written."""
    tries = _BUSY_TRIES
    while True:
        try:
            return subprocess.Popen(
                argv,
                cwd=context.folder,
                env=context.environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=posix.HAS_SESSIONS,
            )
        except OSError as error:
            tries -= 1
            if error.errno != errno.ETXTBSY or not tries:
                raise
            time.sleep(_POLL)


def ask(argv: Sequence[str | Path], seconds: float = 60) -> Outcome:
    """Run a tool for what it prints, such as its version."""
    with folders.scratch() as folder:
        return run(argv, RunContext(folder, Limits(seconds)))


def supervise(child: Child, context: RunContext, earlier: Collection[int]) -> Outcome:
    """Wait for a child under the limits. `earlier` are the processes that there were before it started."""
    start = time.monotonic()
    family: set[psutil.Process] = set()
    weights: list[int] = []
    timed_out = out_of_memory = False
    folders.watch_over(child.pid)
    try:
        while not (timed_out or out_of_memory or child.ended.wait(_POLL)):
            context.cancel.check()
            elapsed = time.monotonic() - start
            timed_out = elapsed > context.limits.seconds
            if context.weighs_closely or elapsed > _WEIGH * (len(weights) + 1):
                family |= _tree(child.pid, whole=context.weighs_closely or len(weights) % _WALK == _WALK - 1)
                weights.append(_weigh(family))
                out_of_memory = weights[-1] > context.limits.memory
                timed_out |= context.log.exists() and context.log.stat().st_size > _FLOOD
    finally:
        _kill(child, family)
        _kill_strays(earlier, context.folder)
        folders.forget(child.pid)
    output = _read(context.log, context.noise)
    if child.status and not timed_out:
        _refuse_full_disk(output, context.folder)
    growing = timed_out and bool(weights) and max(weights) - weights[len(weights) // 2] > _GROWTH
    seconds, peak = time.monotonic() - start, max(weights, default=None)
    return Outcome(child.status, output, seconds, timed_out, out_of_memory, growing, child.cpu_seconds, peak)


def _refuse_full_disk(output: str, folder: Path) -> None:
    """A tool that cannot write its files has no bug."""
    reported = [code for code in folders.NO_ROOM if os.strerror(code) in output]
    if reported or shutil.disk_usage(folder).free < _RESERVED:
        code = reported[0] if reported else errno.ENOSPC
        raise folders.DiskFull(code, os.strerror(code), tempfile.gettempdir())


def _tree(pid: int, whole: bool = True) -> set[psutil.Process]:
    """Return a process and, if `whole`, those below it. The caller keeps them, as they may leave the tree."""
    with contextlib.suppress(psutil.Error):
        head = psutil.Process(pid)
        return {head, *(head.children(recursive=True) if whole else ())}
    return set()


def _weigh(family: set[psutil.Process]) -> int:
    """Return the resident memory of these processes, and drop those that have ended."""
    total = 0
    for member in list(family):
        try:
            total += member.memory_info().rss
        except psutil.Error:
            family.discard(member)
    return total


def _kill(child: Child, family: set[psutil.Process]) -> None:
    if not child.ended.is_set():
        family |= _tree(child.pid)
    posix.kill_group(child.pid)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    child.ended.wait(5)


def running() -> set[int]:
    return set(psutil.pids())


def _kill_strays(earlier: Collection[int], folder: Path) -> None:
    for pid in running().difference(earlier):
        with contextlib.suppress(psutil.Error, OSError):
            if (stray := psutil.Process(pid)).environ().get(MARK) == str(folder):
                stray.kill()


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """Yield the start of each line. The rest of a long one is never in memory at once."""
    while line := file.readline(_LINE_LENGTH):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(1 << 20)
        if line := line.rstrip(b"\0"):  # these are what is left of the reserved room
            yield line.rstrip(b"\r\n")


def _read(log: Path, noise: re.Pattern[bytes] | None) -> str:
    """Both ends of the output, and any error between them."""
    head: list[bytes] = []
    tail: collections.deque[bytes] = collections.deque()
    with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
        for line in (line for line in _lines(file) if not (noise and noise.match(line))):
            tail.append(line)
            if len(tail) > _KEPT_LINES:
                old = tail.popleft()
                if len(head) < _KEPT_LINES or (len(head) < 2 * _KEPT_LINES and b"error" in old.lower()):
                    head.append(old)
    return b"".join(line + b"\n" for line in [*head, *tail]).decode(errors="replace")
