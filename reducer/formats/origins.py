"""The place in the user's PyTorch code that an op came from. Exporters keep it in every format."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import PureWindowsPath

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
# PyTorch, installed or in a checkout; its exporters; and the code that they generate.
_NOT_THE_USERS = re.compile(
    r"-packages/(torch|onnxscript|torch_mlir|\w+/turbine)/"
    r"|(^|/)torch/(nn|fx|export|onnx|ao|utils|_\w+|functional\.py|overrides\.py|_\w+\.py)(/|$)"
    r"|^<eval_with_key>"
)


def frames_in(stack_trace: str) -> list[tuple[str, str]]:
    """Return the file and the line of each frame of a Python trace, innermost first."""
    return _FRAME.findall(stack_trace)[::-1]


def users_line(module_path: str, frames: Iterable[tuple[str, str]]) -> str:
    """Return words such as `layers.0.self_attn, modeling_llama.py:241`, with no folder in them."""
    paths = ((PureWindowsPath(file), line) for file, line in frames)  # it reads both kinds of slash
    lines = (f"{path.name}:{line}" for path, line in paths if not _NOT_THE_USERS.search(path.as_posix()))
    return ", ".join(filter(None, [module_path, next(lines, "")]))
