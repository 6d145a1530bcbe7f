"""Start a command, and turn however it ends into an exit status and at most one line."""

from __future__ import annotations

import gc
import os
import signal
import sys
import time
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

import click

from reducer.cli import streams
from reducer.cli.commands import DEFAULT, cli
from reducer.errors import STRICT_VARIABLE, BadInput, own_fault
from reducer.system.text import printable

_DEAF_SECONDS = 5
_interrupted: list[float] = []  # when


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    cut = words.index("--") if "--" in words else len(words)
    words, flags = words[:cut], words[cut + 1 :]
    if not words or words[0] not in cli.commands:
        words = [DEFAULT, *(words or ["--help"])]
    _catch_signals()
    streams.prepare()
    gc.set_threshold(100_000)  # a large graph is many small objects, and few of them garbage
    command = cli.commands[words[0]]
    try:
        name = "reduce" if words[0] == DEFAULT else f"reduce {words[0]}"
        status = command.main(
            words[1:], name, standalone_mode=False, obj=flags, help_option_names=["-h", "--help"]
        )
    except click.ClickException as error:
        _fail(f"{error.format_message().rstrip('.')}; see `{name} --help`")
    except BadInput as error:
        _fail(str(error))
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", 130)
    except OSError as error:
        if _interrupted:
            _fail("interrupted", 130)
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}; put that right and run the same command, which resumes")
    except Exception as error:
        if _interrupted:  # a library that is interrupted while it loads raises what it likes
            _fail("interrupted", 130)
        if os.environ.get(STRICT_VARIABLE):
            raise
        _fail(f"{own_fault(error)}; {STRICT_VARIABLE}=1 shows the traceback for a report to onnx-reduce", 70)
    gc.freeze()  # or Python walks all those objects once more as it ends, which takes 0.25 s for Piper
    sys.exit(status or 0)


def _catch_signals() -> None:
    """Under nohup, SIGHUP stays ignored."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
            signal.signal(getattr(signal, name), _interrupt)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """What follows is writing out the best result, which a second signal at once should not cut short.

    A later one counts again: Python drops an interrupt that arrives while it finalises an object.
    """
    if not _interrupted or time.monotonic() > _interrupted[-1] + _DEAF_SECONDS:
        _interrupted.append(time.monotonic())
        raise KeyboardInterrupt


def _fail(message: str, status: int = 2) -> NoReturn:
    print("reduce:", " ".join(printable(message).split(os.linesep[-1])), file=sys.stderr)
    sys.exit(status)
