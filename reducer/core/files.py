"""The files of a case, as every toolchain's commands and every bundle name them."""

from __future__ import annotations

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from reducer.core import arrays
from reducer.core.case import Case
from reducer.core.program import Array, Program
from reducer.system import folders


def fed_inputs(case: Case) -> dict[str, Array]:
    """Return the values that a run is given, in the order of the program's inputs."""
    if not case.needs_execution:
        return {}
    return {value.name: case.inputs[value.name] for value in case.graph.inputs if value.name in case.inputs}


def input_paths(case: Case) -> list[tuple[str, Array]]:
    return _numbered("inputs/input", list(fed_inputs(case).values()))


def expected_paths(expected: Sequence[Array]) -> list[tuple[str, Array]]:
    return _numbered("expected/output", expected)


def _numbered(stem: str, tensors: Sequence[Array]) -> list[tuple[str, Array]]:
    return [(f"{stem}_{number}{suffix_for(array.dtype.name)}", array) for number, array in enumerate(tensors)]


def suffix_for(dtype: str) -> str:
    """Return .npy, or .bin for the dtypes that .npy has no name for."""
    return ".npy" if re.fullmatch(r"bool|(u?int|float|complex)(8|16|32|64|128)", dtype) else ".bin"


def save_array(array: Array, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        if path.suffix == ".npy":
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
            np.lib.format.write_array_header_1_0(file, header)
        arrays.write(array, file)


def write_case(case: Case, folder: Path, scripts: Mapping[str, str], expected: Sequence[Array] = ()) -> None:
    """Write the program, its inputs, the files that its flags name, and a toolchain's scripts."""
    case.program.write(folder)
    for path, array in input_paths(case) + expected_paths(expected):
        save_array(array, folder / path)
    for name, content in scripts.items():
        (folder / name).write_text(content, encoding="utf-8", newline="\n")
    for flag in case.flags:
        for path, source in flag.files:
            (folder / path).parent.mkdir(exist_ok=True)
            shutil.copyfile(source, folder / path)


def name_for(program: Program, role: str) -> str:
    """Return the file name of a program that a bundle holds beside its reproducer."""
    return program.filename.replace("repro", role)


def content_of(program: Program) -> bytes:
    with folders.scratch() as folder:
        program.write(folder)
        return (folder / program.filename).read_bytes()
