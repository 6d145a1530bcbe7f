"""fix.json: the answer of `reduce fix`, which is also the recipe for the next export."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from reducer.bundle.manifest import BUGS, WORK
from reducer.bundle.result import Size
from reducer.experiments.steps import Rewrite, Step
from reducer.stages import NUMERICS
from reducer.workflows.fix.speed_record import Gain, Speed

FORMAT = 1
RECORD = "fix.json"
_BUNDLE = re.compile(rf"({BUGS}|{re.escape(WORK)})/\w+")


@dataclass(frozen=True)
class Bug:
    title: str
    stage: str
    bundle: str | None = None  # its folder, from that of the fix
    on_stand_in: bool = False  # it was seen on the CPU, in the place of a target that cannot run


@dataclass(frozen=True)
class Taken:
    """A step, with where it was applied and why."""

    step: Step
    places: Sequence[str] = ()
    avoids: Bug | None = None
    gain: Gain | None = None  # of a step for speed

    @property
    def bug(self) -> Bug:
        """A step that names no bug may be for any stage."""
        return self.avoids or Bug("", NUMERICS)

    @property
    def is_for_numbers(self) -> bool:
        """Whether it is for an overflow, which other samples than its own cannot show to be gone."""
        return isinstance(self.step, Rewrite) and bool(self.step.ops)

    def with_bundle(self, bundle: str | None) -> Taken:
        return replace(self, avoids=self.avoids and replace(self.avoids, bundle=bundle))

    def as_entry(self) -> dict[str, Any]:
        entry: dict[str, Any] = msgspec.to_builtins(self.step)
        entry |= {"places": list(self.places), "avoids": msgspec.to_builtins(self.avoids)}
        return entry | {"gain": msgspec.to_builtins(self.gain)} if self.gain else entry

    @classmethod
    def of_entry(cls, entry: dict[str, Any]) -> Taken:
        step: Step = msgspec.convert(entry, Step)
        avoids: Bug | None = msgspec.convert(entry.get("avoids"), Bug | None)
        gain: Gain | None = msgspec.convert(entry.get("gain"), Gain | None)
        return cls(step, (), avoids, gain)


@dataclass(kw_only=True)
class Fix:
    """`status` is fixed, passes, inconclusive, partial or unfixed. docs/fix.md has each key."""

    status: str
    message: str = ""
    format: int = FORMAT
    steps: list[dict[str, Any]] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    import_flags: list[str] = field(default_factory=list)
    run_flags: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    pinned: dict[str, int] = field(default_factory=dict)
    blockers: list[dict[str, Any]] = field(default_factory=list)
    tried: dict[str, str] = field(default_factory=dict)
    unneeded: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    model: str | None = None
    before: Size | None = None
    after: Size | None = None
    placement: dict[str, dict[str, Any]] = field(default_factory=dict)
    milliseconds: dict[str, float] = field(default_factory=dict)
    memory: dict[str, int] = field(default_factory=dict)
    measured_at: dict[str, int] = field(default_factory=dict)
    speed: Speed = field(default_factory=Speed)
    slowdowns: list[dict[str, Any]] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    stopped: bool = False
    interrupted: bool = False
    folder: str | None = None
    compared: list[dict[str, Any]] = field(default_factory=list)
    same_compiler: bool = False
    remains: dict[str, dict[str, str]] = field(default_factory=dict)
    needs_oracle: bool = False
    original: dict[str, str] = field(default_factory=dict)
    kept: str | None = None

    @property
    def bugs(self) -> list[dict[str, Any]]:
        return [*(step["avoids"] for step in self.steps if step["avoids"]), *self.blockers, *self.slowdowns]

    @property
    def gains(self) -> list[Gain | None]:
        """Each step's, if it has been timed."""
        gains = (Taken.of_entry(entry).gain for entry in self.steps)
        return [gain if gain and gain.times else None for gain in gains]

    @property
    def bundles(self) -> list[str]:
        """Their folders, in the order of the steps. One that would lie outside the fix is none of its own."""
        names = (str(bug["bundle"]) for bug in self.bugs if bug["bundle"])
        return list(dict.fromkeys(name for name in names if _BUNDLE.fullmatch(name)))

    def with_bundles(self, names: Mapping[str, str]) -> Fix:
        """Return the fix with its bundles in other folders."""
        moved = copy.deepcopy(self)
        for bug in moved.bugs:
            bug["bundle"] = names.get(bug["bundle"])
        return moved
