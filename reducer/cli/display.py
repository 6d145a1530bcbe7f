"""Progress on stderr: one live line in a terminal, plain lines anywhere else."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import click

from reducer.jobs.events import Progress, Watcher
from reducer.report.result import to_json
from reducer.system.text import counted, human_bytes, printable

T = TypeVar("T")
_QUIET_SECONDS = 15  # a log gets a line when the case shrinks, or when it has had none for this long
_BUSY_SECONDS = 1  # and no more often than this


def show(result: T, as_json: bool, describe: Callable[[T], str]) -> None:
    click.echo(to_json(result) if as_json else printable(describe(result)) + "\n", nl=False)


@contextlib.contextmanager
def watching() -> Iterator[Watcher]:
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
        if progress.note:
            console.print(Text(f"note: {printable(progress.note)}"), soft_wrap=True)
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
        if progress.note:
            click.echo(f"note: {printable(progress.note)}", err=True)
            return
        shrunk = progress.nodes != self._last.nodes and now - self._when >= _BUSY_SECONDS
        is_step = progress.activity != self._last.activity and (
            not progress.probes or progress.activity == "verifying"
        )
        if (
            shrunk
            or now - self._when >= _QUIET_SECONDS
            or (is_step and (self._last.probes or not progress.nodes or not self._last.nodes))
        ):
            self._last, self._when = progress, now
            click.echo(f"[{now:5.1f} s] {_describe(progress)}", err=True)


def _describe(progress: Progress) -> str:
    parts = (
        [] if progress.nodes is None else [counted(progress.nodes, "node"), human_bytes(progress.bytes or 0)]
    )
    parts += [counted(progress.probes, "probe")] * bool(progress.probes)
    return printable(progress.activity) + f": {', '.join(parts)}" * bool(parts)
