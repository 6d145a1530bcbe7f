"""Standard output and error that outlive their readers."""

from __future__ import annotations

import io
import os
import sys
from typing import Any


class _Forgiving(io.FileIO):
    _has_failed = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self._has_failed else super().write(data)
        except OSError as error:
            self._has_failed = True
            if isinstance(error, BrokenPipeError) or self.fileno() != 1:
                return len(data)
            raise OSError(error.errno, error.strerror, "standard output") from None


def prepare() -> None:
    """Make what is written after `| head -1` has ended, or to a closed stream, go nowhere."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115  (it lasts as long as the process)
        elif stream is getattr(sys, f"__{name}__") and not stream.isatty():
            raw = io.BufferedWriter(_Forgiving(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(raw, stream.encoding, "replace", line_buffering=True))
        elif hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
