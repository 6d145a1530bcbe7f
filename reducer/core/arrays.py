"""Making arrays smaller and plainer, for constants and input values alike.

An array may be a broadcast: a few numbers that stand for gigabytes, as a splat does. It stays one here.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from reducer.core.program import Array

_GLANCE = 4096  # elements; a pattern for a whole weight takes several times its memory
_COUNT_TO = 9  # one digit each, and exact in every dtype
_PIECE_BYTES = 1 << 22


def is_float(array: Array) -> bool:
    return "float" in array.dtype.name


def is_numeric(array: Array) -> bool:
    return array.dtype.kind not in "OUSc"


def is_nan(array: Array) -> Array:
    return np.asarray(np.isnan(array.astype(np.float64)))


def _stored(array: Array) -> Array:
    """Return the numbers that are in memory: one along each axis that a broadcast repeats."""
    return np.asarray(array[(*(slice(None if stride else 1) for stride in array.strides), ...)])


def is_large_splat(array: Array) -> bool:
    """Return whether one number in memory stands for thousands."""
    return array.size > _GLANCE and _stored(array).size == 1


def mapped(array: Array, function: Callable[[Array], Array]) -> Array:
    """Return what a function of each single element gives. A large broadcast is not expanded for it."""
    if array.size <= _GLANCE or 0 not in array.strides:
        return np.asarray(function(array))
    result = function(_stored(array))
    return result if result.shape == array.shape else np.broadcast_to(result, array.shape)


def repeated(array: Array, shape: Sequence[int]) -> Array:
    """Return what np.resize does. That takes up to 40 times the memory when there are few numbers."""
    size = math.prod(shape)
    if not array.size:
        return np.zeros(shape, array.dtype)
    return np.tile(array.ravel(), -(-size // array.size))[:size].reshape(shape)


def cropped(array: Array, shape: Sequence[int]) -> Array:
    """The first elements along each axis, repeated where the new shape is larger."""
    array = np.asarray(array[tuple(slice(size) for size in shape)])
    if array.shape == tuple(shape):
        return mapped(array, lambda numbers: numbers.copy())
    if is_large_splat(array):
        return np.broadcast_to(_stored(array).reshape(()), shape)
    return repeated(array, shape)


def filled(array: Array, pattern: str) -> Array:
    if pattern == "counting":
        return repeated(np.arange(1, _COUNT_TO + 1).astype(array.dtype), array.shape)
    if pattern == "rounded":
        return mapped(array, _rounded)
    return mapped(array, lambda numbers: np.full(numbers.shape, pattern == "ones").astype(numbers.dtype))


def _rounded(array: Array) -> Array:
    exact = np.nan_to_num(array.astype(np.float64))
    return np.asarray(np.sign(exact) * np.minimum(np.ceil(np.abs(exact)), _COUNT_TO)).astype(array.dtype)


def _follows(array: Array, pattern: str) -> bool:
    if array.size > _GLANCE and not _follows(array.flat[:_GLANCE], pattern):
        return False
    numbers = array if pattern == "counting" else _stored(array)
    return np.array_equal(numbers, filled(numbers, pattern))


def is_pattern(array: Array) -> bool:
    """Return whether `filled` would make these numbers from any others."""
    return any(_follows(array, name) for name in ("ones", "zeros", "counting"))


def roughness(array: Array) -> int:
    """How hard the numbers are to read: 0 for all ones, up to 4 for anything else."""
    if not is_numeric(array):
        return 0
    patterns = ("ones", "zeros", "counting", "rounded")
    return next((rank for rank, name in enumerate(patterns) if _follows(array, name)), 4)


def pieces(array: Array) -> Iterator[bytes]:
    """Yield what `tobytes` returns, a few megabytes at a time."""
    if array.nbytes <= _PIECE_BYTES or array.size == 1:
        yield np.ascontiguousarray(array).tobytes()
    elif len(array) == 1:
        yield from pieces(array[0])
    else:
        rows = max(1, len(array) * _PIECE_BYTES // array.nbytes)
        for start in range(0, len(array), rows):
            yield from pieces(array[start : start + rows])


def write(array: Array, file: BinaryIO) -> None:
    """Append the array's bytes. Long runs of zeros become holes, which take no room on the disk."""
    for piece in pieces(array):
        if piece == bytes(len(piece)):
            file.seek(len(piece), os.SEEK_CUR)
        else:
            file.write(piece)
    file.truncate()  # a hole at the end counts only once the file is made that long
