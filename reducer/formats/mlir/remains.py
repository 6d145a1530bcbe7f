"""The text in a printed module that is its author's, and not MLIR's or ours."""

from __future__ import annotations

import re

from reducer.formats.mlir.editor.spelling import PARAMETER

# A string that is followed by a bracket names an op.
_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*)"(\(?)')
_PLAIN = re.compile(
    r"""0x[0-9A-Fa-f]*|parallel|reduction|private|public|cpu|none|p\d+|s\d+|model|main|[fc]\d+|
    |NOTSET|SAME_UPPER|SAME_LOWER|VALID|DCR|CRD|LEFT|RIGHT|constant|reflect|edge|wrap|nearest|linear|cubic|tanh
    |half_pixel|pytorch_half_pixel|align_corners|asymmetric|floor|ceil|round_prefer_(floor|ceil)|stretch
    |forward|reverse|bidirectional|add|mul|max|min|sum|mean|avg|zeros|border""",
    re.VERBOSE,
)


def parameter_names(module: str) -> list[str]:
    """Return the scopes and keys of parameters that stripping would rename."""
    names = (name for found in re.finditer(PARAMETER, module) for name in found.groups()[1:] if name)
    return [name for name in names if not re.fullmatch(r'"(model|[ps]\d+)"', name)]


def has_strings(module: str) -> bool:
    return any(not (bracket or _PLAIN.fullmatch(content)) for content, bracket in _STRING.findall(module))
