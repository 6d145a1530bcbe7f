"""Weights that a module names and does not hold: find them in archives, and write those that a case needs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from reducer.core import Array, Case, Program, arrays
from reducer.core.program import ExternalWeight
from reducer.errors import BadInput, first_line
from reducer.formats.mlir.parameters import RepeatedBytes, Stored
from reducer.formats.mlir.program import MlirProgram
from reducer.system import text

FLAG = "--parameters"
_SUFFIXES = (".irpa", ".safetensors", ".gguf")
_ALIGNMENT = 64  # IREE maps what is aligned so, and copies the rest
_SAFETENSORS_DTYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}

Archive = Mapping[str, Stored]


def attached(case: Case, model: Path, given: Sequence[str]) -> tuple[Case, list[str]]:
    """Return the case with the numbers of its parameters, and a note on each archive that we chose.

    `given` are the user's, as FILE or SCOPE=FILE. The runtime's own flags count as more of them.
    """
    program = case.program
    if not isinstance(program, MlirProgram) or not program.external_weights:
        if given:
            raise BadInput(f"{model} needs no parameter archive; leave out {FLAG}")
        return case, [
            "the weights are kept outside the MLIR, as parameters"
        ] if program.external_weights else []
    flags = [flag for flag in case.flags if (flag.kind, flag.name) == ("run", FLAG) and flag.files]
    named = [_scope_and_file(word) for word in given]
    named += ((flag.value.partition("files/")[0].rstrip("="), Path(flag.files[0][1])) for flag in flags)
    found: dict[tuple[str, str], Stored] = {}
    files, notes = [file for _, file in named], []
    for scope in dict.fromkeys(weight.scope for weight in program.external_weights):
        wanted = [weight for weight in program.external_weights if weight.scope == scope]
        if named:
            # IREE looks only in those of the scope. One that has no scope serves for what they lack.
            in_turn = [file for one in dict.fromkeys([scope, ""]) for its, file in named if its == one]
            archive = _given_archive(in_turn, wanted)
        else:
            file, archive = next(_archives_beside(model, wanted), (None, {}))
            if file:
                files.append(file)
                notes.append(f"using the parameters in {file.name} from beside the model")
        found |= {(scope, key): data for key, data in archive.items()}
    program = program.with_parameters(found, [file.absolute() for file in files])
    return replace(case, program=program, flags=tuple(f for f in case.flags if f not in flags)), notes


def _scope_and_file(word: str) -> tuple[str, Path]:
    scope, _, file = word.partition("=")
    return (scope, Path(file)) if file and not Path(word).exists() else ("", Path(word))


def _given_archive(files: Sequence[Path], wanted: Sequence[ExternalWeight]) -> Archive:
    """A key that is in several has the numbers of the first, as in IREE."""
    archive = {key: data for file in reversed(files) for key, data in read(file).items()}
    if lack := _lack(archive, wanted):
        raise BadInput(f"{FLAG} {lack}; give the archives that were exported with this module")
    return archive


def _archives_beside(model: Path, wanted: Sequence[ExternalWeight]) -> Iterator[tuple[Path, Archive]]:
    """Yield those that have all that is wanted. The ones named like the model and the scope come first."""
    files = sorted(file for file in model.parent.iterdir() if file.suffix.lower() in _SUFFIXES)
    stems = (f"{model.stem}.{_as_name(wanted[0].scope)}", model.stem)
    files.sort(
        key=lambda file: [*(file.stem != stem for stem in stems), not file.stem.startswith(model.stem)]
    )
    for file in files:
        try:
            archive = read(file)
        except BadInput:
            continue
        if not _lack(archive, wanted):
            yield file, archive


def _lack(archive: Archive, wanted: Sequence[ExternalWeight]) -> str | None:
    for weight in wanted:
        if weight.key not in archive:
            return f"has no {weight.key!r} for scope {weight.scope!r}"
        if weight.bytes not in (None, archive[weight.key].size):
            return f"has {archive[weight.key].size} bytes for {weight.key!r}, which needs {weight.bytes}"
    return None


def read(file: Path) -> Archive:
    """The numbers are mapped, and so take memory only when they are used."""
    from iree.runtime import ParameterIndex  # it takes a tenth of a second

    text.require_file(file, "parameter archive")
    index = ParameterIndex()
    try:
        index.load(str(file), format=file.suffix.lower().lstrip("."))
    except (ValueError, RuntimeError, IndexError) as error:
        reason = first_line(str(error).rpartition("; ")[2])
        raise BadInput(
            f"{file} is no parameter archive ({reason}); give a whole {' or '.join(_SUFFIXES)} file"
        ) from None
    archive: dict[str, Stored] = {}
    for key, entry in reversed(index.items()):  # of a key that is there twice, IREE takes the first
        if entry.is_splat:
            archive[key] = RepeatedBytes(entry.splat_pattern or b"\0", entry.length)
        else:
            archive[key] = np.frombuffer(entry.file_view, np.uint8)
    return archive


def files_of(program: Program) -> dict[str, str]:
    """Return the name of each scope's archive in a case's folder."""
    scopes = dict.fromkeys(weight.scope for weight in program.external_weights if weight.read)
    if len(scopes) == 1:
        return dict.fromkeys(scopes, "repro.safetensors")
    return {scope: f"repro.{_as_name(scope)}.safetensors" for scope in scopes}


def _as_name(scope: str) -> str:
    return re.sub(r"\W", "_", scope)


def flags_of(program: Program) -> list[str]:
    return [
        f"{FLAG}={scope}={name}" if scope else f"{FLAG}={name}" for scope, name in files_of(program).items()
    ]


def write(program: Program, folder: Path) -> None:
    for scope, name in files_of(program).items():
        weights = {weight.key: weight for weight in program.external_weights if weight.scope == scope}
        write_safetensors(weights, folder / name)


def write_safetensors(weights: Mapping[str, ExternalWeight], path: Path) -> None:
    """The libraries hold all tensors in memory at once; this holds a piece of one."""
    header, end = {}, 0
    for key, array in _arrays(weights):
        dtype = _SAFETENSORS_DTYPES.get(array.dtype.name)
        shape = array.shape if dtype else [array.nbytes]
        header[key] = {"dtype": dtype or "U8", "shape": shape, "data_offsets": [end, end + array.nbytes]}
        end += array.nbytes
    listing = json.dumps(header).encode()
    listing += b" " * (-(8 + len(listing)) % _ALIGNMENT)
    with path.open("wb") as file:
        file.write(len(listing).to_bytes(8, "little") + listing)
        for _, array in _arrays(weights):
            arrays.write(array, file)


def _arrays(weights: Mapping[str, ExternalWeight]) -> Iterator[tuple[str, Array]]:
    return ((key, weight.read()) for key, weight in weights.items() if weight.read)
