"""Making arrays smaller and plainer, for constants and input values alike."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reducer.core.program import Array

_GLANCE = 4096  # elements; a pattern for a whole weight takes several times its memory
_COUNT_TO = 9  # one digit each, and exact in every dtype


def is_float(array: Array) -> bool:
    return "float" in array.dtype.name


def is_numeric(array: Array) -> bool:
    return array.dtype.kind not in "OUSc"


def is_nan(array: Array) -> Array:
    return np.asarray(np.isnan(array.astype(np.float64)))


def cropped(array: Array, shape: Sequence[int]) -> Array:
    """The first elements along each axis, repeated where the new shape is larger."""
    array = np.asarray(array[tuple(slice(size) for size in shape)])
    if array.shape != tuple(shape):
        return np.resize(array, shape)
    return array.copy()


def filled(array: Array, pattern: str) -> Array:
    if pattern == "counting":
        plain: Array = (np.arange(array.size) % _COUNT_TO + 1).reshape(array.shape)
    elif pattern == "rounded":
        exact = np.nan_to_num(array.astype(np.float64))
        plain = np.sign(exact) * np.minimum(np.ceil(np.abs(exact)), _COUNT_TO)
    else:
        plain = np.full(array.shape, pattern == "ones")
    return np.asarray(plain).astype(array.dtype)


def is_pattern(array: Array) -> bool:
    """Return whether `filled` would make these numbers from any others."""
    return any(np.array_equal(array, filled(array, name)) for name in ("ones", "zeros", "counting"))


def roughness(array: Array) -> int:
    """How hard the numbers are to read: 0 for all ones, up to 4 for anything else."""
    if not is_numeric(array):
        return 0
    if array.size > _GLANCE and roughness(array.flat[:_GLANCE]) == 4:
        return 4
    patterns = ("ones", "zeros", "counting", "rounded")
    return next((rank for rank, name in enumerate(patterns) if np.array_equal(array, filled(array, name))), 4)
