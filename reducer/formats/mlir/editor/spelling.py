"""Read and change the shape and the element type in a type's text."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

Dims = Sequence[int | None]  # None is a dynamic size

_SHAPED = re.compile(
    r"(?:(?<![\w.])(?:tensor|memref)<(?P<builtin>(?:(?:\d+|\?)x)*)"
    r"|!torch\.v?tensor<\[(?P<torch>[\d?, ]*)\], ?)"
    r"(?P<element>complex<\w+>|[a-z]\w*)(?=[,>])"
)
# Its groups are the start, the scope if there is one, and the key.
PARAMETER = r'(\.parameter\.named<)(?:("(?:[^"\\]|\\.)*")::)?("(?:[^"\\]|\\.)*")'


def dims_of(spelling: str) -> Dims | None:
    """Return the sizes of a ranked type, or of the one that it wraps."""
    found = _SHAPED.search(spelling)
    if found is None:
        return None
    sizes = re.findall(r"\d+|\?", found["builtin"] or found["torch"] or "")
    return [None if size == "?" else int(size) for size in sizes]


def with_dims(spelling: str, dims: Dims) -> str:
    found = _SHAPED.search(spelling)
    assert found is not None
    words = ["?" if dim is None else str(dim) for dim in dims]
    if found["torch"] is None:
        return spelling[: found.start("builtin")] + "x".join([*words, spelling[found.end("builtin") :]])
    return spelling[: found.start("torch")] + ",".join(words) + spelling[found.end("torch") :]


def element_in(spelling: str) -> str:
    """Return a ranked type's element type. Any other type is its own."""
    found = _SHAPED.search(spelling)
    return found["element"] if found else spelling


def with_element(spelling: str, old: str, new: str) -> str:
    return re.sub(rf"(?:(?<![\w.])|(?<=[\d?]x)){old}(?!\w)", new, spelling)


def is_tensor(spelling: str) -> bool:
    return bool(_SHAPED.match(spelling)) and not spelling.startswith("memref")


def static_elements(spelling: str) -> int | None:
    dims = dims_of(spelling) if is_tensor(spelling) else None
    return None if dims is None or None in dims else static_product(dims)


def static_product(dims: Dims) -> int:
    return math.prod(dim for dim in dims if dim is not None)
