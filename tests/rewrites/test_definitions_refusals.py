"""Where its meaning is open to doubt, an op stays as it is, and the rule says why."""

import numpy as np
import pytest
from defining import RULES
from rewriting import check_declines, numbers, one_node

IMAGE = {"x": numbers([1, 1, 4, 4])}
BOXES = {"boxes": np.float32([[0, 0, 2, 2]]), "batch": np.int64([0])}
LOOSE_POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "VALID", "ceil_mode": 1}
SCALES = {"operands": ["x", "", "s"], "coordinate_transformation_mode": "align_corners"}
MANY_BOXES = {"boxes": numbers([1, 9999, 4]), "scores": numbers([1, 1, 9999]), "most": np.int64([9999])}
QUADRATIC = "its cost grows with the square of a size that is large or dynamic"
CASES = [
    ("dropout_as_identity", "Dropout", IMAGE | {"ratio": np.array(0, np.float32), "on": np.array(False)}, {}),
    ("average_pool_as_conv", "AveragePool", IMAGE, LOOSE_POOL),
    ("roi_align_as_gather", "RoiAlign", IMAGE | BOXES, {"mode": "max"}),
    ("resize_as_gather", "Resize", IMAGE | {"s": np.float32([1, 1, 0.6, 0.6])}, SCALES),
    ("gelu_as_arithmetic", "Gelu", IMAGE, {"approximate": "tanh"}),  # the standard's op, of the same name
    ("dft_as_matmul", "DFT", {"x": numbers([1, 8, 1]), "n": np.int64(8)}, {}),
    ("non_max_suppression_as_loop", "NonMaxSuppression", MANY_BOXES, {}),
]
REASONS = {
    "dropout_as_identity": "its operand 'training_mode' is not a constant",
    "average_pool_as_conv": "runtimes differ on ceil_mode with auto_pad VALID",
    "roi_align_as_gather": "runtimes differ on what the mode max means",
    "resize_as_gather": "its scales are not constants",
    "gelu_as_arithmetic": "it is another domain's op of the same name",
    "dft_as_matmul": QUADRATIC,
    "non_max_suppression_as_loop": QUADRATIC,
}


@pytest.mark.parametrize(("rule", "kind", "feeds", "options"), CASES, ids=[case[0] for case in CASES])
def test_a_rule_declines(rule, kind, feeds, options):
    assert check_declines(RULES[rule], one_node(kind, feeds, **options)) == REASONS[rule]
