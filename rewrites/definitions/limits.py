"""Keep definitions that compare everything with everything to sizes at which that is cheap."""

import math

from ..builder import require

_MOST_PAIRS = 2**24  # 64 MiB of float32


def require_affordable(*dims: int | None) -> None:
    """Refuse a temporary tensor of these sizes if the static ones alone make it too large."""
    require(math.prod(dim for dim in dims if dim is not None) <= _MOST_PAIRS, "its operands are too large")
