"""Call the functions of server/ in the one process that has torch loaded."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reducer.system.process import RunContext
from reducer.system.warm import WarmPython, warm

REQUEST, ANSWER = "request.pickle", "answer.pickle"
_SERVER = "reducer.formats.torch.server"
# A fork keeps none of its server's threads, and probes run side by side anyway.
_VARIABLES = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}


class TorchFailed(Exception):
    """PyTorch raised an exception, or its process ended."""


def server() -> WarmPython:
    """The first call starts it, in the background."""
    return warm(Path(sys.executable), f"{_SERVER}.tasks", env=_VARIABLES)


def ask(task: str, arguments: Sequence[object], context: RunContext) -> Any:
    """Return what the function of that name in server/tasks.py returns. It runs in `context.folder`."""
    request, answer = context.folder / REQUEST, context.folder / ANSWER
    with request.open("wb") as file:
        pickle.dump((task, arguments), file, protocol=5)
    outcome = server().run(["-m", _SERVER], context)
    request.unlink()
    if not outcome.ok:
        reason = outcome.output.strip().rpartition("\n")[2]
        raise TorchFailed(reason or "PyTorch crashed, or ran out of time or memory")
    with answer.open("rb") as file:
        result = pickle.load(file)
    answer.unlink()
    return result
