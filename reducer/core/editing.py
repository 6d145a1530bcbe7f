"""Keep one bad edit from ending a job."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from reducer.core.repairs import NotApplicable
from reducer.errors import STRICT_VARIABLE, BadInput, Cancelled, first_line


class EditFailed(Exception):
    """Applying an edit raised. That is our fault, but it costs only this candidate."""


@contextlib.contextmanager
def editing() -> Iterator[None]:
    """Turn an exception of ours into EditFailed."""
    try:
        yield
    except (BadInput, Cancelled, NotApplicable, OSError):
        raise
    except Exception as error:
        if os.environ.get(STRICT_VARIABLE):
            raise
        raise EditFailed(f"{type(error).__name__}: {first_line(error)}") from error
