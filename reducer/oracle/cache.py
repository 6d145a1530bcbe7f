"""Observations by the content of their case. On disk too, so that a killed job resumes where it was."""

from __future__ import annotations

import contextlib
import threading
from pathlib import Path
from typing import Any

import msgspec

from reducer.failures import kinds
from reducer.failures.failure import Observation
from reducer.numerics.figures import Figures


class Cache:
    """The file is only a shortcut: a damaged line, or one that cannot be written, costs one probe."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._known: dict[str, Observation] = {}
        stored = path.read_bytes() if path and path.is_file() else b""
        for line in stored.splitlines():
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError):
                key, fields = msgspec.json.decode(line, type=tuple[str, dict[str, Any]])
                for name in ("failure", "near_miss"):
                    fields[name] = kinds.decoded(fields[name])
                fields["figures"] = msgspec.convert(fields["figures"], tuple[Figures, ...])
                self._known[key] = Observation(**fields)
        self.resumed = len(self._known)
        self.probes = 0  # the distinct cases that this run has probed

    def get(self, key: str) -> Observation | None:
        return self._known.get(key)

    def put(self, key: str, observation: Observation, is_probe: bool = False) -> None:
        with self._lock:
            self._known[key] = observation
            self.probes += is_probe
        if self._path is not None:
            with self._lock, contextlib.suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("ab") as file:
                    file.write(b"\n" + msgspec.json.encode((key, observation)))

    def discard(self) -> None:
        """A finished job leaves nothing: a later one has to see for itself."""
        if self._path is not None:
            with contextlib.suppress(OSError):
                self._path.unlink()
