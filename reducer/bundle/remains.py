"""What of the user's is still in a bundle."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from reducer.bundle.finding import Finding
from reducer.bundle.published import portable_options
from reducer.core import Array, Case, Flag, Value, arrays, edits, files
from reducer.core.flags import group_words, variables_of
from reducer.core.harmless import SWITCH_OR_NUMBER
from reducer.explain.needs import original_dims
from reducer.options import DECLARED
from reducer.system.text import counted, human_bytes
from reducer.toolchains.safety import Guard

WEIGHTS, DATA, SECRETS = "weights", "input data", "possible secrets"
_WARNINGS = {
    WEIGHTS: "weights of the model",
    DATA: "numbers from your own inputs",
    SECRETS: "text from your commands that may be secret",
}
_OF_THE_CASE = ("flags", "import_flags", "run_flags", "env")  # the options that have become its flags
_LARGE = 1 << 20  # elements; nobody has checked whether so many are plain


def warning(kinds: Collection[str]) -> str:
    """Return what a user has to think about before publishing, if anything."""
    return " and ".join(words for kind, words in _WARNINGS.items() if kind in kinds)


def remains_of(finding: Finding, options: Mapping[str, Any]) -> dict[str, str]:
    """Return a few words for each kind. `options` are those that the bundle stores."""
    found = _numbers(finding.case)
    for kind, words in finding.case.program.remains().items():
        found[kind] = f"{found[kind]}; {words}" if kind in found else words
    if not finding.job.options.anonymous and (labels := {*finding.origin, *finding.places}):
        found["node names"] = f"{counted(len(labels), 'name')} in the issue; --anonymous leaves them out"
    told = " ".join([*(fact.sentence for fact in finding.facts), *finding.tried])
    dims = [name for dim, name in original_dims(finding.session).items() if name != dim and name in told]
    if dims and not finding.job.options.anonymous:
        found["dim names"] = f"{', '.join(dims)}, in the issue; --anonymous leaves them out"
    return found | _in_commands(finding, portable_options(dict(options)))


def _numbers(case: Case) -> dict[str, str]:
    program, found = case.program, {}
    heavy = {edit.value for edit in program.simplifications(edits.Splat)}

    def is_own(value: Value) -> bool:
        if program.is_shape_operand(value.name):
            return False
        if (array := program.constant(value.name)) is not None:
            return _is_own(array)
        return value.name in heavy or (value.type is not None and value.type.elements != 1)

    constants = {
        value.name: value.type and value.type.elements for value in case.graph.constants if is_own(value)
    }
    fed = {name: array for name, array in files.fed_inputs(case).items() if _is_own(array)}
    sizes = constants | {name: array.size for name, array in fed.items()}
    for kind, names in ((WEIGHTS, case.from_weights), (DATA, case.from_data)):
        if held := [size or 0 for name, size in sizes.items() if name in names]:
            found[kind] = f"{counted(len(held), 'tensor')} with {counted(sum(held), 'number')}"
    if case.needs_execution and case.expected and case.from_data:
        found[DATA] = ", and ".join(filter(None, [found.get(DATA), "the outputs for your inputs"]))
    told = case.from_weights | case.from_data
    if small := [name for name in constants if name not in told]:
        found["small constants"] = ", ".join(small[:8]) + (", ..." if small[8:] else "")
    if recorded := [array for name, array in fed.items() if name not in told]:
        size = human_bytes(sum(array.nbytes for array in recorded))
        found["recorded values"] = f"{counted(len(recorded), 'input')} ({size}), and the outputs for them"
    return found


def _is_own(array: Array) -> bool:
    """Numbers are the user's unless they are one of the patterns that we write without looking at them."""
    if not arrays.is_numeric(array):
        return array.dtype.kind == "c"
    return array.size > _LARGE or not arrays.is_pattern(array)


def _in_commands(finding: Finding, options: Mapping[str, Any]) -> dict[str, str]:
    recipe, flags = finding.replay.recipe, list(finding.case.flags)
    flags += group_words("compile", options.get("reference_flags", ()))
    of_baseline = recipe.check.values.get("side_variables")
    if isinstance(of_baseline, Mapping):
        flags += (Flag("env", (f"{name}={value}",)) for name, value in of_baseline.items())
    listed = {
        name: value if isinstance(value, str) else " ".join(value)
        for name, value in options.items()
        if DECLARED[name].visibility == "listed" and name not in _OF_THE_CASE
    }
    commands = " ".join([*recipe.lines(), *variables_of(flags).values(), *listed.values()])
    found = {
        "flags": [str(flag) for flag in finding.case.flags if flag.kind != "env"],
        "variables": [f"{name}={value}" for name, value in variables_of(flags).items()],
        "options": [f"{DECLARED[name].names[0]} {shlex.quote(value)}" for name, value in listed.items()],
        "files": [path for flag in flags for path, _ in flag.files],
        "paths": re.findall(r"""(?:^|[\s="',])((?:[A-Za-z]:\\|/)[^\s"']+)""", commands),
        SECRETS: list(_possible_secrets(Guard(type(finding.job.toolchain)), flags, listed)),
    }
    return {kind: ", ".join(dict.fromkeys(items)) for kind, items in found.items() if items}


def _possible_secrets(guard: Guard, flags: Sequence[Flag], options: Mapping[str, str]) -> Iterator[str]:
    """Yield the names of all that holds free text. What a stranger may give us is no secret either."""
    for flag in flags:
        has_text = flag.kind == "env" or SWITCH_OR_NUMBER.objection(flag)
        if flag.files or (has_text and guard.objection(flag)):
            yield flag.name
    for name in ("oracle", "run_prefix"):
        arguments = shlex.split(options.get(name, ""))[1:]
        if not all(re.fullmatch(r"\{\}|--?[a-z][a-z-]*|\d{1,3}", word) for word in arguments):
            yield f"the arguments in {DECLARED[name].names[0]}"
