"""Keep definitions that compare everything with everything to sizes at which that is cheap."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..builder import require
from .tensor import Size

_MOST_PAIRS = 2**24  # 64 MiB of float32


def is_affordable(paired: Sequence[Size | None], others: Sequence[int | None] = ()) -> bool:
    """Return whether a temporary tensor may have the `paired` sizes, and the `others` too.

    A paired size that is dynamic may be any. With another dynamic one, it only grows as its operand does.
    """
    static = [size for size in paired if isinstance(size, int)]
    return len(static) == len(paired) and math.prod([*static, *filter(None, others)]) <= _MOST_PAIRS


def require_affordable(paired: Sequence[Size | None], others: Sequence[int | None] = ()) -> None:
    require(
        is_affordable(paired, others), "its cost grows with the square of a size that is large or dynamic"
    )
