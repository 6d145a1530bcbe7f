"""Large inputs reach the reference through a file that is written once."""

from pathlib import Path

import numpy as np
from helpers import model

import reducer
from reducer.formats.onnx.packing import Packer


def test_the_file_lasts_as_long_as_the_array():
    packer, feeds = Packer(), [{"x": np.arange(3 << 20, dtype=np.float32).reshape(3, -1).T}]
    [first], [second] = (packer.pack(feeds, frozenset("x")) for _ in range(2))
    path = Path(first["x"][2])
    assert first == second and path.read_bytes() == feeds[0]["x"].tobytes()
    del feeds
    assert not path.exists()


def test_a_second_job_sees_numbers_that_were_changed_in_place():
    path = model("g (float[3000000] x) => (float[1] y) { y = ReduceMax (x) }")
    numbers, statuses = np.zeros(3_000_000, np.float32), []
    for most in (1, 5):
        numbers[-1] = most
        statuses.append(reducer.check(path, inputs={"x": numbers}, backend="vmvx").status)
    assert statuses == ["passes", "passes"]
