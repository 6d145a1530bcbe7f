"""MLIR for people to read."""

from __future__ import annotations

import json
import re

import numpy as np

_MOST_ELEMENTS = 64
_BLOB = r'^ *"?{}"?: "0x[0-9A-F]{{8}}([0-9A-F]*)",?\n'  # four bytes of alignment, then the data
_RESOURCE = re.compile(r'dense_resource<"?([^<>"]+)"?>(?= : tensor<((?:\d+x)*)(f|si|ui|i)(1|8|16|32|64)>)')
_KINDS = {"f": "float", "si": "int", "i": "int", "ui": "uint"}


def with_inline_numbers(module: str) -> str:
    """Return a module with its small resources written as numbers where they are used."""
    shown = []

    def inline(found: re.Match[str]) -> str:
        name, sizes, kind, bits = found.groups()
        blob = re.search(_BLOB.format(re.escape(name)), module, re.M)
        try:
            array = np.frombuffer(
                bytes.fromhex(blob[1] if blob else ""), "bool" if bits == "1" else _KINDS[kind] + bits
            )
            array = array.reshape([int(size) for size in sizes.split("x") if size])
        except (ValueError, TypeError):
            return found[0]
        if not 0 < array.size <= _MOST_ELEMENTS or not np.isfinite(array).all():
            return found[0]
        shown.append(name)
        if kind != "f":
            return f"dense<{json.dumps(array.tolist())}>"
        digits = np.vectorize(lambda number: np.format_float_positional(array.dtype.type(number), trim="0"))(
            array
        )
        return "dense<{}>".format(json.dumps(digits.tolist()).replace('"', ""))

    text = _RESOURCE.sub(inline, module)
    for name in (name for name in shown if f"dense_resource<{name}>" not in text):
        text = re.sub(_BLOB.format(re.escape(name)), "", text, flags=re.M)
    return re.sub(r"\n*\{-#\s*dialect_resources: \{\s*builtin: \{\s*\}\s*\}\s*#-\}\s*", "\n", text)
