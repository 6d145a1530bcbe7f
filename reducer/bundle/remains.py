"""What of the user's is still in a bundle, and the part of its result that is published."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from reducer.bundle.result import Flags, Result, Variables
from reducer.bundle.script import portable_command
from reducer.core import Array, Case, arrays, edits, files
from reducer.core.flags import variables_of
from reducer.system.text import counted, human_bytes

WEIGHTS = "weights"
_ROUGH = 4  # as arrays.roughness calls numbers that follow no pattern
_LARGE = 1 << 20  # elements; nobody has checked whether so many are plain


def remains_of(case: Case, commands: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """Return a few words for each kind. `labels` are the original's node names that the issue shows."""
    program, found = case.program, {}
    constants = {value: program.constant(value.name) for value in case.graph.constants}
    heavy = {edit.value for edit in program.simplifications(edits.Splat) if isinstance(edit, edits.Splat)}
    own = [
        value
        for value, array in constants.items()
        if (
            _is_own(array)
            if array is not None
            else value.name in heavy or (value.type and value.type.elements != 1)
        )
        and not program.is_shape_operand(value.name)
    ]
    fed = {name: array for name, array in files.fed_inputs(case).items() if _is_own(array)}
    weights = [value.type.elements or 0 for value in own if value.is_weight and value.type]
    weights += (array.size for name, array in fed.items() if name in case.weights)
    if weights:
        found[WEIGHTS] = f"{counted(len(weights), 'tensor')} with {counted(sum(weights), 'number')}"
    if small := [value for value in own if not value.is_weight]:
        found["small constants"] = ", ".join(value.name for value in small[:8]) + (
            ", ..." if small[8:] else ""
        )
    if recorded := [array for name, array in fed.items() if name not in case.weights]:
        size = human_bytes(sum(array.nbytes for array in recorded))
        found["recorded values"] = f"{counted(len(recorded), 'input')} ({size}), and the outputs for them"
    for kind, words in program.remains().items():
        found[kind] = f"{found[kind]}; {words}" if kind in found else words
    if labels:
        found["node names"] = f"{counted(len(labels), 'name')} in the issue; --anonymous leaves them out"
    if variables := variables_of(case.flags):
        found["variables"] = f"{', '.join(variables)}, with their values"
    if named := [path for flag in case.flags for path, _ in flag.files]:
        found["files"] = ", ".join(named)
    if paths := re.findall(r"""(?:^|[\s="'])((?:[A-Za-z]:\\|/)[^\s"']+)""", " ".join(commands)):
        found["paths"] = ", ".join(dict.fromkeys(paths))
    return found


def _is_own(array: Array) -> bool:
    if not arrays.is_numeric(array):
        return array.dtype.kind == "c"
    return array.size > _LARGE or arrays.roughness(array) == _ROUGH


def published(result: Result) -> Result:
    """Return the result as it goes into the zip: what the issue says, and what a replay needs."""
    is_anonymous = result.replay.get("anonymous")
    return replace(
        result,
        flags=Flags(result.flags.kept),
        env=Variables(result.env.kept),
        dims={},
        notes=[],
        others=[],
        origin=[] if is_anonymous else result.origin,
        places=[],
        blockers=[{key: value for key, value in one.items() if key != "places"} for one in result.blockers],
        model={},
        replay=result.replay | {"options": portable_options(result.replay.get("options", {}))},
    )


def portable_options(options: dict[str, object]) -> dict[str, object]:
    commands = {name: options[name] for name in ("oracle", "run_prefix") if name in options}
    return options | {name: portable_command(str(command)) for name, command in commands.items()}
