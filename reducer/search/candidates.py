"""Make a candidate from an edit, without letting one bad edit end the job."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from reducer.core import Case
from reducer.core.plans import Step
from reducer.errors import STRICT_VARIABLE, BadInput, Cancelled, first_line
from reducer.oracle.oracle import Oracle
from reducer.system.process import Cancel


class EditFailed(Exception):
    """Applying an edit raised. That is our fault, but it costs only this candidate."""


@contextlib.contextmanager
def editing() -> Iterator[None]:
    """Turn an exception of ours into EditFailed."""
    try:
        yield
    except (BadInput, Cancelled, OSError):
        raise
    except Exception as error:
        if os.environ.get(STRICT_VARIABLE):
            raise
        raise EditFailed(f"{type(error).__name__}: {first_line(error)}") from error


def edited(base: Case, step: Step, oracle: Oracle, cancel: Cancel) -> Case | None:
    """Return the edited case, or None if the edits leave none."""
    with editing():
        candidate = base.apply(step, oracle.inputs.observer(base, cancel))
        cancel.check()
        if candidate is not None:
            _ = candidate.size  # it is derived lazily, and may be where a bad edit shows
    return candidate
