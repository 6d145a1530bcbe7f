"""What the tools have shown to a job. It is on disk too, so that a job which ends early can go on."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from reducer.core.placement import Placement
from reducer.failures import kinds
from reducer.failures.failure import Observation
from reducer.numerics.figures import Figures

Result = TypeVar("Result")


class Store:
    """The file is only a shortcut: a damaged line, or one that cannot be written, costs one probe."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self.known: dict[str, Observation] = {}
        stored = path.read_bytes() if path and path.is_file() else b""
        for line in stored.splitlines():
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError):
                key, fields = msgspec.json.decode(line, type=tuple[str, dict[str, Any]])
                for name in ("failure", "near_miss"):
                    fields[name] = kinds.decoded(fields[name])
                fields["figures"] = msgspec.convert(fields["figures"], tuple[Figures, ...])
                fields["placement"] = msgspec.convert(fields["placement"], Placement | None)
                self.known[key] = Observation(**fields)
        self.resumed = len(self.known)
        self.earlier_seconds = sum(observation.seconds for observation in self.known.values())
        self.new_since = math.inf  # when this run began the first work that no earlier one had done

    def put(self, key: str, observation: Observation) -> None:
        with self._lock, contextlib.suppress(OSError):
            self.known[key] = observation
            self.new_since = min(self.new_since, time.monotonic() - observation.seconds)
            if self._path is not None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("ab") as file:
                    file.write(b"\n" + msgspec.json.encode((key, observation)))

    def discard(self) -> None:
        """A finished job leaves nothing: a later one has to see for itself."""
        with self._lock, contextlib.suppress(OSError):
            path, self._path = self._path, None
            if path is not None:
                path.unlink()


class Cache:
    """The observations of one part of a job, such as the search for one of its bugs."""

    def __init__(self, store: Store | None = None, part: str = "") -> None:
        self.store = store or Store()
        self._part = part
        self._turns: Counter[str] = Counter()
        self._probed: set[str] = set()
        self.seconds: list[float] = []  # that each run took which went through `recorded`, now or earlier

    def part(self, name: str) -> Cache:
        return Cache(self.store, f"{self._part}{name} ")

    def ahead(self) -> Cache:
        """Return a cache for runs that are made early. This one gives each of them when its turn comes."""
        return Cache(self.store, self._part)

    @property
    def probes(self) -> int:
        """The distinct cases that this run has probed."""
        return len(self._probed)

    def get(self, key: str) -> Observation | None:
        return self.store.known.get(self._part + key)

    def put(self, key: str, observation: Observation, is_probe: bool = False) -> None:
        self.store.put(self._part + key, observation)
        if is_probe:
            self._probed.add(key)

    def remembered(self, key: str, kind: type[Result], measure: Callable[[], Result]) -> Result:
        """Return the plain data that `measure` gives, or that it gave to an earlier run of the job."""
        if (known := self.get(key)) and known.note:
            with contextlib.suppress(msgspec.DecodeError):
                return msgspec.json.decode(known.note, type=kind)
        started, result = time.monotonic(), measure()
        self.put(
            key, Observation(seconds=time.monotonic() - started, note=msgspec.json.encode(result).decode())
        )
        return result

    def recorded(self, key: str, runs: Iterator[Observation]) -> Generator[Observation, None, None]:
        """Yield what an earlier run of the job saw here, and then new `runs`.

        Each is given once, so a repeat is always another run of the tool.
        """
        while True:
            turn = f"{key} {self._turns[key]}"
            if (observation := self.get(turn)) is None:
                observation = next(runs)
                self.put(turn, observation)
            self._turns[key] += 1
            self.seconds.append(observation.seconds)
            yield observation
