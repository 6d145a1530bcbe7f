"""The files of a case, as every toolchain's commands and every bundle name them."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from reducer.case import Array, Case
from reducer.case.input_files import save_array, suffix_for
from reducer.toolchains.base import Toolchain


def input_paths(case: Case) -> list[tuple[str, Array]]:
    arrays = (
        [case.inputs[value.name] for value in case.graph.inputs if value.name in case.inputs]
        if case.live
        else []
    )
    return [(f"inputs/input_{number}{suffix_for(array)}", array) for number, array in enumerate(arrays)]


def expected_paths(expected: Sequence[Array]) -> list[tuple[str, Array]]:
    return [(f"expected/output_{number}{suffix_for(array)}", array) for number, array in enumerate(expected)]


def write_case(toolchain: Toolchain, case: Case, folder: Path, expected: Sequence[Array] = ()) -> None:
    case.program.write(folder)
    for path, array in input_paths(case) + expected_paths(expected):
        save_array(array, (folder / path).with_suffix(""))
    for name, content in toolchain.files(case).items():
        (folder / name).write_text(content, encoding="utf-8", newline="\n")
    for path, source in (pair for flag in case.flags for pair in flag.files):
        (folder / path).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, folder / path)
