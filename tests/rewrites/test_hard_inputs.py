"""Rewrites on the inputs that once made them wrong, and the check that finds such inputs."""

import numpy as np
import pytest
from rewriting import check, check_declines, on_hard_inputs, one_node, parsed, rewritten, run

import rewrites
from rewrites.general import expansion

RULES = {rule.name: rule for rule in rewrites.RULES}
X = np.linspace(-1, 1, 32, dtype=np.float32).reshape(2, 4, 2, 2)
HEADS = np.random.default_rng(0).standard_normal((2, 5, 8), np.float32)
ATTENTION = {"domain": "com.microsoft", "num_heads": 2}
EVERY_AXIS = {"x": range(4)}
NODES = {
    "layer-norm-as-arithmetic": ("LayerNormalization", {"x": X, "scale": X[0, 0, 0]}, {}),
    "group-norm-as-arithmetic": (
        "GroupNormalization",
        {"x": X, "scale": X[0, :, 0, 0], "bias": X[1, :, 0, 0]},
        {"num_groups": 2},
    ),
    "mean-variance-norm-as-arithmetic": ("MeanVarianceNormalization", {"x": X}, {}),
    "softplus-without-overflow": ("Softplus", {"x": X}, {}),
    "reduction-as-sum": ("ReduceLogSumExp", {"x": X}, {}),
}


def is_right(rule, kind, feeds, **options):
    model = one_node(kind, feeds, **options)
    record = on_hard_inputs(model, check(RULES[rule], model, feeds), feeds)
    return (record.compared, record.objection) == (1, None)


@pytest.mark.parametrize("rule", NODES)
def test_an_op_with_a_naive_body_gets_our_definition(rule):
    kind, feeds, options = NODES[rule]
    check_declines(expansion.expand_function, one_node(kind, feeds, **options))
    assert is_right(rule, kind, feeds, **options)
    assert rewrites.RULES.index(RULES[rule]) < rewrites.RULES.index(expansion.expand_function)


@pytest.mark.parametrize(
    "rule", ["layer-norm-as-arithmetic", "softplus-without-overflow", "reduction-as-sum"]
)
def test_the_check_finds_a_naive_body(rule, monkeypatch):
    monkeypatch.setattr(expansion, "_UNSTABLE", set())
    kind, feeds, options = NODES[rule]
    model = one_node(kind, feeds, **options)
    assert on_hard_inputs(model, rewritten(expansion.expand_function, model), feeds).objection


@pytest.mark.parametrize(
    ("right", "wrong", "found_on"),
    [
        ("y = Identity (x)", "z = Sub (x, x) y = Add (x, z)", "-inf"),
        ("y = Gather (x, i)", "a = Abs (i) y = Gather (x, a)", "negative integers"),
        ("y = Concat <axis = 0> (x, x)", "g = Gather (x, zero) t = Concat <axis = 0> (x, x) u = Max (t, t) "
         "m = Min (g, g) s = Shape (m) y = Expand (u, s)", "the shapes [0]"),
    ],
)  # fmt: skip
def test_the_check_tries_masks_negative_indices_and_empty_tensors(right, wrong, found_on):
    ends = "g (float[n] x, int64[2] i) => (float[?] y) <int64[1] zero = {0}>"
    feeds = {"x": np.arange(16, dtype=np.float32), "i": np.int64([1, 2])}
    record = on_hard_inputs(parsed(f"{ends} {{ {right} }}"), parsed(f"{ends} {{ {wrong} }}"), feeds)
    assert found_on in record.objection


@pytest.mark.parametrize("queries", [1, 2, 5])
def test_causal_attention_with_fewer_queries_than_keys(queries):
    feeds = {"q": HEADS[:, :queries], "k": HEADS, "v": -HEADS}
    assert is_right(
        "multi-head-attention-as-matmul", "MultiHeadAttention", feeds, **ATTENTION, unidirectional=1
    )


def test_attention_that_masks_with_minus_infinity():
    feeds = {"q": HEADS, "k": HEADS, "v": HEADS, "mask": np.int32([[1, 1, 0, 1, 0]] * 2)}
    options = {"operands": ["q", "k", "v", "", "mask"], "mask_filter_value": -np.inf, **ATTENTION}
    check(RULES["multi-head-attention-as-matmul"], one_node("MultiHeadAttention", feeds, **options), feeds)


def test_a_determinant_of_large_and_nearly_equal_entries():
    feeds = {"x": 100 + np.random.default_rng(0).uniform(-1, 1, (8, 4, 4)).astype(np.float32)}
    feeds["x"][0, :, 0], feeds["x"][1] = 0, np.eye(4)[::-1]
    check(RULES["det-by-permutations"], one_node("Det", feeds), feeds, tolerance=1e-2)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("rule", ["scatter-by-comparison", "scatter-flattened"])
def test_a_scatter_of_nothing(rule, reduction):
    feeds = {"x": X[0], "i": np.int64([[0, 1], [3, 0]]), "u": X[1, 0]}
    model = one_node("ScatterND", feeds, dynamic={"i": [0], "u": [0]}, reduction=reduction)
    check(RULES[rule], model, feeds | {"i": feeds["i"][:0], "u": feeds["u"][:0]})


def test_empty_tensors():
    assert is_right("non-zero-by-counting", "NonZero", {"x": X}, dynamic=EVERY_AXIS)
    assert is_right("depth-to-space-as-transpose", "DepthToSpace", {"x": X}, dynamic=EVERY_AXIS, blocksize=2)
    pads = {"pads": np.int64([0, 1, 0, 2, 1, 0, 0, 1])}
    assert is_right("pad-as-gather", "Pad", {"x": X}, constants=pads, dynamic=EVERY_AXIS)


def test_before_opset_14_only_a_size_that_keeps_its_axis_may_be_zero():
    options = {"opset": 13, "blocksize": 2}
    assert is_right("depth-to-space-as-transpose", "DepthToSpace", {"x": X}, dynamic={"x": [0]}, **options)
    model = one_node("DepthToSpace", {"x": X}, dynamic=EVERY_AXIS, **options)
    check_declines(RULES["depth-to-space-as-transpose"], model)


def test_the_largest_elements_beside_a_nan():
    feeds = {"x": np.float32([1, np.nan, np.nan, 5, 4, 3])}
    model = one_node("TopK", feeds, {"k": np.int64([6])}, outputs=2)
    assert sorted(run(rewritten(RULES["top-k-by-comparison"], model), feeds)[1]) == list(range(6))


def test_attention_is_not_refused_for_rows_in_which_rounding_chooses_the_key():
    random = np.random.default_rng(0)
    feeds = {
        name: random.standard_normal((1, 12, width), np.float32)
        for name, width in (("q", 576), ("k", 192), ("v", 192))
    }
    feeds |= {name: np.zeros((1, 3, 0, 64), np.float32) for name in ("keys", "values")}
    feeds |= {"lengths": np.int32([11]), "total": np.array(12, np.int32)}
    feeds |= {name: random.random((64, 32), np.float32) for name in ("cosines", "sines")}
    options = {"domain": "com.microsoft", "num_heads": 9, "kv_num_heads": 3, "do_rotary": 1, "outputs": 3}
    assert is_right("group-query-attention-as-matmul", "GroupQueryAttention", feeds, **options)


@pytest.mark.parametrize(
    ("rule", "kind", "feeds", "outputs"),
    [
        ("top-k-by-comparison", "TopK", {"x": HEADS.ravel().repeat(500), "k": np.int64([9])}, 2),
        ("unique-by-comparison", "Unique", {"x": HEADS.ravel().repeat(500)}, 4),
        (
            "scatter-by-comparison",
            "ScatterND",
            {
                "x": np.zeros(40_000, np.float32),
                "i": np.arange(40_000)[::-1, None],
                "u": HEADS.ravel().repeat(500),
            },
            1,
        ),
    ],
)
def test_a_rule_that_sorts_takes_sizes_whose_square_would_not_fit_in_memory(rule, kind, feeds, outputs):
    model = one_node(kind, feeds, outputs=outputs)
    for got, want in zip(run(rewritten(RULES[rule], model), feeds), run(model, feeds), strict=True):
        np.testing.assert_array_equal(got, want)
