"""fix.json: the answer of `reduce fix`, which is also the recipe for the next export."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from reducer.bundle.result import Size, to_json
from reducer.errors import BadInput, first_line
from reducer.repairs.steps import Step
from reducer.stages import NUMERICS
from reducer.system import text

FORMAT = 1
RECORD = "fix.json"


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

    @property
    def bug(self) -> Bug:
        """A step that names no bug may be for any stage."""
        return self.avoids or Bug("", NUMERICS)

    def as_entry(self) -> dict[str, Any]:
        entry: dict[str, Any] = msgspec.to_builtins(self.step)
        return entry | {"places": list(self.places), "avoids": msgspec.to_builtins(self.avoids)}

    @classmethod
    def of_entry(cls, entry: dict[str, Any]) -> Taken:
        step: Step = msgspec.convert(entry, Step)
        avoids: Bug | None = msgspec.convert(entry.get("avoids"), Bug | None)
        return cls(step, (), avoids)


@dataclass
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
    blockers: list[dict[str, str | None]] = field(default_factory=list)
    unneeded: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    model: str | None = None
    before: Size | None = None
    after: Size | None = None
    milliseconds: dict[str, float] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    stopped: bool = False
    interrupted: bool = False
    folder: str | None = None
    compared: list[dict[str, Any]] = field(default_factory=list)
    same_compiler: bool = False

    def to_json(self) -> str:
        return to_json(self)


@dataclass(frozen=True)
class Recipe:
    steps: Sequence[Taken] = ()
    options: dict[str, Any] = field(default_factory=dict)


def read_recipe(path: Path) -> Recipe:
    file = path / RECORD if path.is_dir() else path
    try:
        data = msgspec.json.decode(text.read_text(file, "recipe"), type=dict[str, Any])
        if isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise BadInput(f"{file} is a recipe of format {data['format']}; upgrade onnx-reduce to use it")
        steps = msgspec.convert(data.get("steps"), list[dict[str, Any]])
        options = msgspec.convert(data.get("options", {}), dict[str, Any])
        if "flags" in options:  # the files that they name lie beside the recipe
            words, beside = msgspec.convert(options["flags"], list[str]), file.absolute().parent
            options["flags"] = [word.replace("=files/", f"={beside}/files/") for word in words]
        return Recipe(list(map(Taken.of_entry, steps)), options)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise BadInput(
            f"{file} is not a recipe ({first_line(error)}); give the {RECORD} that `reduce fix` wrote"
        ) from None
