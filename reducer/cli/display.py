"""Progress on stderr: one live line in a terminal, plain lines anywhere else."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import click

from reducer.bundle.result import to_json
from reducer.progress import Progress, Watcher
from reducer.system.text import counted, human_bytes, printable

T = TypeVar("T")
_QUIET_SECONDS = 15  # a log gets a line when the case shrinks, or when it has had none for this long
_BUSY_SECONDS = 1  # and no more often than this


def show(result: T, as_json: bool, describe: Callable[[T], str]) -> None:
    click.echo(to_json(result) if as_json else printable(describe(result)) + "\n", nl=False)


def run(job: Callable[[Watcher], T], as_json: bool, describe: Callable[[T], str]) -> T:
    """Show a job's progress, and then its result."""
    with _watching() as watcher:
        result = job(watcher)
    show(result, as_json, describe)
    return result


@contextlib.contextmanager
def _watching() -> Iterator[Watcher]:
    started = time.monotonic()
    if not sys.stderr.isatty():
        yield _Lines(started)
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    console, spinner, latest = Console(stderr=True), Spinner("dots"), Progress("starting")

    def watch(progress: Progress) -> None:
        nonlocal latest
        if message := _message(progress):
            console.print(Text(message), soft_wrap=True)
        else:
            latest = progress

    def line() -> Spinner:
        spinner.text = Text(f"{_describe(latest)}  {time.monotonic() - started:.0f} s")
        return spinner

    with Live(console=console, get_renderable=line, transient=True, refresh_per_second=8):
        yield watch


class _Lines:
    def __init__(self, started: float) -> None:
        self._started = started
        self._last, self._when = Progress(), 0.0

    def __call__(self, progress: Progress) -> None:
        now = time.monotonic() - self._started
        if message := _message(progress):
            click.echo(message, err=True)
        elif self._is_news(progress, now - self._when):
            self._last, self._when = progress, now
            click.echo(f"[{now:5.1f} s] {_describe(progress)}", err=True)

    def _is_news(self, progress: Progress, quiet: float) -> bool:
        last = self._last
        if quiet >= _QUIET_SECONDS or (progress.nodes != last.nodes and quiet >= _BUSY_SECONDS):
            return True
        is_a_pass = progress.probes > 0 and progress.activity != "verifying"
        repeats_the_size = not last.probes and bool(progress.nodes and last.nodes)
        return progress.activity != last.activity and not is_a_pass and not repeats_the_size


def _message(progress: Progress) -> str | None:
    """Return the line that stays on the screen, if this is a note or a probe."""
    if progress.note:
        return f"note: {printable(progress.note)}"
    return f"probe: {printable(progress.probe)}" if progress.probe else None


def _describe(progress: Progress) -> str:
    parts = []
    if progress.nodes is not None:
        parts += [counted(progress.nodes, "node"), human_bytes(progress.bytes or 0)]
    if progress.probes:
        parts.append(counted(progress.probes, "probe"))
    return printable(f"{progress.activity}: {', '.join(parts)}" if parts else progress.activity)
