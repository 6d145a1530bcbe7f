"""The answer of a command, which is also result.json. docs/bundle.md describes the format."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import msgspec

FORMAT = 1
RESULT = "result.json"
RELEASE_WORDS = {
    "same": "fails",
    "different": "fails differently",
    "passes": "passes",
    "unusable": "unusable",
}


@dataclass
class Size:
    nodes: int
    bytes: int


@dataclass
class Flags:
    kept: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)


@dataclass
class Variables:
    kept: dict[str, str] = field(default_factory=dict)
    removed: dict[str, str] = field(default_factory=dict)


@dataclass
class Result:
    """`status` is reduced, stopped, passes, fails, different, rounding or inconclusive."""

    status: str
    message: str = ""
    format: int = FORMAT
    verified: bool = False
    stage: str | None = None
    signature: str | None = None
    error: str | None = None
    before: Size | None = None
    after: Size | None = None
    flags: Flags = field(default_factory=Flags)
    env: Variables = field(default_factory=Variables)
    versions: dict[str, str] = field(default_factory=dict)
    probes: int = 0
    seconds: float = 0.0

    bundle: str | None = None
    title: str | None = None
    repository: str | None = None
    commands: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    origin: list[str] = field(default_factory=list)
    place: dict[str, str] = field(default_factory=dict)
    mismatch: dict[str, Any] | None = None
    failure_rate: float = 1.0
    stages: dict[str, str] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)
    others: list[dict[str, str]] = field(default_factory=list)
    workarounds: list[str] = field(default_factory=list)
    targets: dict[str, str] = field(default_factory=dict)
    blockers: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)
    interrupted: bool = False

    # What later commands need to take the bundle up again.
    model: dict[str, str] = field(default_factory=dict)
    replay: dict[str, Any] = field(default_factory=dict)

    # New fields go last, so that positional arguments keep their meaning.
    statistics: dict[str, dict[str, int | float]] = field(default_factory=dict)
    cause: str | None = None
    reference: str | None = None
    places: list[str] = field(default_factory=list)
    remains: dict[str, str] = field(default_factory=dict)
    pass_test: str | None = None
    slowdown: dict[str, Any] | None = None
    rest: str | None = None
    compared: list[dict[str, Any]] = field(default_factory=list)
    same_compiler: bool = False

    def to_json(self) -> str:
        return to_json(self)


@dataclass
class ReleaseTable:
    """`releases` has each release tried, oldest first, as same, different, passes or unusable."""

    status: str
    message: str = ""
    format: int = FORMAT
    signature: str | None = None
    first_bad: str | None = None
    fixed_in: str | None = None
    releases: dict[str, str] = field(default_factory=dict)
    details: dict[str, str] = field(default_factory=dict)
    table: str = ""
    bundle: str | None = None  # whose issue and zip have got the table
    remains: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> str:
        return to_json(self)


def to_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode() + "\n"
