"""How IREE's commands look in a log."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reducer.core import Flag
from reducer.core.flags import Kind
from reducer.core.logs import LogReader
from reducer.toolchains.iree import tensors

_OURS = re.compile(r"--(module|function|entry_function|input|expected_\w+|benchmark_\w+|time_unit)")


class IreeLogs(LogReader):
    programs: Mapping[str, Kind] = {
        "iree-compile": "compile",
        "iree-import-onnx": "import",
        "iree.compiler.tools.import_onnx": "import",
        "iree-run-module": "run",
        "iree-benchmark-module": "run",
    }
    artefacts = (".vmfb",)
    adding_up = ("--device",)

    def is_ours(self, flag: Flag) -> bool:
        return bool(_OURS.fullmatch(flag.name))

    def tensor_option(self, flag: Flag) -> str | None:
        return {"--input": "inputs", "--expected_output": "expected"}.get(flag.name)

    def read_tensor(self, flag: Flag, folders: Sequence[Path]) -> object | None:
        return tensors.read_argument(flag.value, folders)

    def as_option(self, flag: Flag) -> dict[str, Any]:
        if flag.name == "--opset-version" and flag.value.isdigit():
            return {"opset": int(flag.value)}
        return {"device": flag.value} if flag.name == "--device" else {}
