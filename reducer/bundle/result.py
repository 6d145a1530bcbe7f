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


@dataclass(kw_only=True)
class Result:
    """`status` is reduced, stopped, passes, fails, different, rounding or inconclusive."""

    format: int = FORMAT
    status: str
    message: str = ""
    verified: bool = False
    interrupted: bool = False
    notes: list[str] = field(default_factory=list)

    # The failure
    stage: str | None = None
    stages: dict[str, str] = field(default_factory=dict)
    signature: str | None = None
    error: str | None = None
    cause: str | None = None
    failure_rate: float = 1.0
    mismatch: dict[str, Any] | None = None
    slowdown: dict[str, Any] | None = None
    reference: str | None = None
    same_compiler: bool = False
    compared: list[dict[str, Any]] = field(default_factory=list)
    placement: dict[str, dict[str, int]] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    # The reproducer
    bundle: str | None = None
    title: str | None = None
    repository: str | None = None
    before: Size | None = None
    after: Size | None = None
    flags: Flags = field(default_factory=Flags)
    env: Variables = field(default_factory=Variables)
    commands: list[str] = field(default_factory=list)
    remains: dict[str, str] = field(default_factory=dict)

    # What the bug needs, and where it is
    needs: list[str] = field(default_factory=list)
    origin: list[str] = field(default_factory=list)
    cure: list[str] | None = None
    place: dict[str, str] = field(default_factory=dict)
    evidence: list[str] = field(default_factory=list)
    pass_test: str | None = None
    workarounds: list[str] = field(default_factory=list)
    targets: dict[str, str] = field(default_factory=dict)

    # The rest of the model
    places: list[str] = field(default_factory=list)
    others: list[dict[str, str]] = field(default_factory=list)
    blockers: list[dict[str, str]] = field(default_factory=list)
    rest: str | None = None

    # What the job took
    probes: int = 0
    seconds: float = 0.0
    timings: dict[str, float] = field(default_factory=dict)
    statistics: dict[str, dict[str, int | float]] = field(default_factory=dict)

    # What later commands need to take the bundle up again
    model: dict[str, str] = field(default_factory=dict)
    replay: dict[str, Any] = field(default_factory=dict)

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
    place: dict[str, str] = field(default_factory=dict)
    evidence: list[str] = field(default_factory=list)
    bundle: str | None = None  # whose issue and zip have got the table
    remains: dict[str, str] = field(default_factory=dict)


def to_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode() + "\n"
