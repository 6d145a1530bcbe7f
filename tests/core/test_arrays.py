"""A few numbers that stand for many are not expanded, and give what the expanded array does."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reducer.core import arrays, files

SHAPES = st.lists(st.integers(0, 5), max_size=3).map(tuple)


@given(SHAPES, SHAPES)
def test_numbers_are_repeated_as_numpy_does_it(old, new):
    array = np.random.default_rng(0).random(old)
    assert np.array_equal(arrays.repeated(array, new), np.resize(array, new))


def test_one_number_grows_in_the_memory_of_the_result():
    tracemalloc.start()
    grown = arrays.cropped(np.ones(1, np.int8), [1 << 20])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (grown.sum(), peak < 2 * grown.nbytes) == (1 << 20, True)


@pytest.mark.parametrize("row", [[0.0], [1.0], [-0.0], [3.0], [0.5], range(1, 10), [1] * 8 + [0.5]])
def test_a_broadcast_gives_what_its_copy_does(row):
    broadcast = np.broadcast_to(np.array(row, np.float32), (2, 130_000, 9))
    copy = broadcast.copy()
    assert arrays.roughness(broadcast) == arrays.roughness(copy)
    assert b"".join(arrays.pieces(broadcast)) == copy.tobytes()
    for pattern in ("ones", "zeros", "counting", "rounded"):
        assert np.array_equal(arrays.filled(broadcast, pattern), arrays.filled(copy, pattern))
    for shape in [(1, 9000, 4), (3, 9000, 4)]:
        assert np.array_equal(arrays.cropped(broadcast, shape), arrays.cropped(copy, shape))
    files.save_array(broadcast.T, Path("x.npy"))
    assert np.load("x.npy").tobytes() == copy.T.tobytes()
