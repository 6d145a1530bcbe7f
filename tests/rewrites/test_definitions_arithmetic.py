"""Elementwise ops, reductions, products, normalisations and quantisation."""

import numpy as np
from defining import constant, property_of
from hypothesis import assume
from rewriting import evaluate

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.5, 0.5, 1.5, -2.5, 0.49999997, 8388609, 3e38])
INTEGERS = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64)


@property_of("comparison_as_or")
def test_comparison(t):
    t.check(t.choose("GreaterOrEqual", "LessOrEqual"), SPECIAL[:, None], SPECIAL, opset=t.choose(13, 21))


@property_of("where_as_logic")
def test_where(t):
    dtype = t.choose(bool, np.int32, np.int64)
    operands = t.numbers([3, 1], bool), t.numbers([4], dtype), t.numbers([3, 4], dtype)
    t.check("Where", *operands, reference=evaluate)


@property_of("logic_as_counting")
def test_logic(t):
    t.check(t.choose("And", "Or", "Xor"), np.array([[True], [False]]), t.sized(t.numbers([5], bool)))
    t.check("Not", t.numbers([5], bool))


@property_of("sum_as_additions")
def test_sum_of_several(t):
    operands = [t.numbers(t.choose([3], [2, 1], [])) for _ in range(t.integer(1, 4))]
    t.check(t.choose("Sum", "Mean"), *operands)


@property_of("sign_as_comparisons")
def test_sign(t):
    t.check("Sign", t.choose(SPECIAL[1:], t.between(-2, 2, [9], np.int32)))


@property_of("mod_as_division")
def test_mod(t):
    dtype = t.choose(*INTEGERS)
    divisor = t.numbers([30], dtype) >> t.integer(0, 5) | 1
    t.check("Mod", t.numbers([30], dtype), divisor, fmod=t.flag(), reference=evaluate)


@property_of("bit_shift_as_arithmetic")
def test_bit_shift(t):
    dtype = t.choose(*INTEGERS[:-1])
    operands = t.numbers([30], dtype), t.between(-2, 34, [30], dtype)
    t.check("BitShift", *operands, direction=t.choose("LEFT", "RIGHT"), opset=28, reference=evaluate)


@property_of("pow_of_one_type")
def test_pow_of_mixed_types(t):
    t.check("Pow", t.numbers([9]), t.between(-3, 3, [9], t.choose(np.int32, np.int64)), stays=True)


@property_of("pow_as_products")
def test_pow_with_a_constant(t):
    t.check("Pow", t.numbers([9]), constant(t.integer(1, 8), t.choose(np.float32, np.int64)))


@property_of("integer_pow_by_squaring")
def test_pow_of_integers(t):
    t.check("Pow", t.between(-5, 5, [30], t.choose(np.int32, np.int64)), t.between(0, 9, [30]))


@property_of("special_value_as_comparison")
def test_special_values(t):
    t.check("IsNaN", SPECIAL)
    t.check("IsInf", SPECIAL, detect_negative=t.flag(), detect_positive=t.flag())


@property_of("round_as_floor")
def test_round(t):
    t.check("Round", np.concatenate([SPECIAL, t.between(-20, 20, [20], np.float32) / 4]), tolerance=0)


def check_reduction(t, kind, data, shape, **options):
    axes = t.maybe([t.axis(shape)])
    if t.flag() and kind != "ReduceSum":
        t.check(kind, data, axes=axes, keepdims=t.flag(), opset=13, **options)
    else:
        t.check(kind, data, axes and constant(axes), keepdims=t.flag(), **options)


@property_of("empty_reduction_as_constant")
def test_empty_reduction(t):
    kind = "Reduce" + t.choose(*"Sum SumSquare L1 L2 Max Min Prod LogSum LogSumExp".split())
    t.check(kind, t.numbers([2, 0, 3]), constant(t.choose([1], [0, 1], [-2])), keepdims=t.flag())


@property_of("reduction_over_no_axes_as_identity")
def test_reduction_over_no_axes(t):
    kind = "Reduce" + t.choose("Sum", "Mean", "Prod", "Max", "Min")
    t.check(kind, t.numbers(t.shape()), t.maybe(t.either([], np.int64)), noop_with_empty_axes=1)


@property_of("boolean_reduction_as_count")
def test_boolean_reduction(t):
    shape = t.shape()
    data, axes = t.sized(t.numbers(shape, bool)), t.maybe(constant([t.axis(shape)]))
    t.check(t.choose("ReduceMax", "ReduceMin"), data, axes, keepdims=t.flag())


@property_of("reduction_as_sum")
def test_reduction(t):
    shape, kind = t.shape(), "Reduce" + t.choose("Mean", "SumSquare", "L1", "L2", "LogSum", "LogSumExp")
    check_reduction(t, kind, t.sized(t.numbers(shape) * 99), shape)


@property_of("product_by_halving")
def test_product(t):
    shape = t.integers(2, 1, 7)
    check_reduction(t, "ReduceProd", t.numbers(shape), shape)


@property_of("running_total_by_doubling", "running_sum_as_masked_sum")
def test_running_total(t):
    shape = t.integers(t.integer(1, 3), 1, 6)
    kind, data = t.choose("CumSum", "CumProd"), t.between(-2, 2, shape, t.choose(np.float32, np.int64))
    if t.rule.name == "running-sum-as-masked-sum":
        kind = "CumSum"
    else:
        data = t.sized(data)
    t.check(kind, data, constant(t.axis(shape), np.int32), exclusive=t.flag(), reverse=t.flag(), opset=26)


@property_of("range_as_arithmetic")
def test_range(t):
    dtype, step = t.choose(np.float32, np.int32, np.int64), t.choose(-3, -1, 1, 2)
    t.check("Range", dtype(t.integer(-5, 5)), t.either(t.integer(-5, 5), dtype), dtype(step), stays=True)


@property_of("gemm_as_matmul")
def test_gemm(t):
    flips = {"transA": t.flag(), "transB": t.flag()}
    left, right = (
        t.numbers([3, 2] if flips["transA"] else [2, 3]),
        t.numbers([4, 3] if flips["transB"] else [3, 4]),
    )
    bias = t.maybe(t.numbers(t.choose([], [4], [2, 1])))
    t.check("Gemm", t.sized(left), right, bias, alpha=t.maybe(0.5), beta=t.choose(0.0, 1.0, 2.0), **flips)


@property_of("det_by_permutations")
def test_det(t):
    t.check("Det", t.numbers([*t.shape(0, 2), *[t.integer(1, 4)] * 2]))


@property_of("einsum_as_matmul")
def test_einsum(t):
    sizes = dict(zip("abcd", t.integers(4, 1, 3), strict=True))
    terms = ["".join(t.choose(*sizes) for _ in range(t.integer(0, 3))) for _ in range(t.integer(1, 3))]
    wanted = "".join(label for label in t.random.permutation(sorted(set("".join(terms)))) if t.flag())
    dots, batch = ("...", [2]) if t.flag() else ("", [])
    equation = ",".join(dots + term for term in terms) + t.choose("", f"->{dots}{wanted}")
    operands = [t.sized(t.numbers([*batch, *(sizes[label] for label in term)])) for term in terms]
    assume(equation)
    t.check("Einsum", *operands, equation=equation, reference=evaluate)


@property_of("instance_norm_as_arithmetic")
def test_instance_norm(t):
    shape, dtype = t.shape(3, 5), t.choose(np.float32, np.float16)
    operands = t.sized(t.numbers(shape, dtype)), *t.numbers([2, shape[1]], dtype)
    t.check("InstanceNormalization", *operands, epsilon=0.01)


@property_of("group_norm_as_arithmetic")
def test_group_norm(t):
    groups, data = t.choose(1, 2, 4), t.sized(t.numbers([2, 4, *t.shape(1, 2)]))
    t.check("GroupNormalization", data, *t.numbers([2, 4]), num_groups=groups, epsilon=0.01)


@property_of("batch_norm_as_arithmetic")
def test_batch_norm(t):
    shape, is_training = t.shape(2, 4), t.flag()
    operands = t.sized(t.numbers(shape)), *np.abs(t.numbers([4, shape[1]]))
    options = {"training_mode": is_training, "outputs": 1 + 2 * is_training, "momentum": t.maybe(0.7)}
    t.check("BatchNormalization", *operands, epsilon=0.01, **options)


@property_of("layer_norm_as_arithmetic")
def test_layer_norm(t):
    shape = t.shape()
    axis = t.axis(shape)
    operands = t.sized(t.numbers(shape)), t.numbers(shape[axis:]), t.maybe(t.numbers(shape[axis:]))
    t.check("LayerNormalization", *operands, axis=axis, epsilon=0.01, outputs=t.integer(1, 3))


@property_of("rms_norm_as_arithmetic")
def test_rms_norm(t):
    shape, kind = t.shape(), t.choose("RMSNormalization", "SimplifiedLayerNormalization")
    axis, opset = t.axis(shape), 23 if kind == "RMSNormalization" else 21
    t.check(
        kind, t.sized(t.numbers(shape)), t.numbers(shape[axis:]), axis=axis, epsilon=t.maybe(0.1), opset=opset
    )


@property_of("lp_norm_as_arithmetic")
def test_lp_norm(t):
    shape = t.shape()
    t.check(
        "LpNormalization", t.sized(t.between(-1, 2, shape, np.float32)), axis=t.axis(shape), p=t.integer(1, 2)
    )


@property_of("lrn_as_gather")
def test_lrn(t):
    data = t.sized(t.numbers(t.shape(4, 4)))
    t.check("LRN", data, size=t.choose(1, 3, 5), alpha=0.3, beta=t.maybe(0.5), bias=t.maybe(2.0))


@property_of("softmax_as_arithmetic")
def test_softmax(t):
    shape = t.shape()
    data = t.sized(t.numbers(shape) * t.choose(1, 999))
    t.check(t.choose("Softmax", "LogSoftmax"), data, axis=t.axis(shape), opset=t.choose(13, 21))


@property_of("quantization_as_arithmetic")
def test_quantization(t):
    shape, dtype = t.integers(t.integer(2, 3), 3, 5), t.choose(*INTEGERS[:4])
    axis = t.axis(shape)
    blocks = shape.copy()
    blocks[axis] = (shape[axis] + 1) // 2
    parameters, block = t.choose(([], None), ([shape[axis]], None), (blocks, 2))
    scale, zero_point = (
        t.either(t.between(1, 4, parameters, np.float32) / 4),
        t.between(0, 99, parameters, dtype),
    )
    options = {"axis": axis, "block_size": block}
    if block is None and t.flag():
        options["domain"] = "com.microsoft"
    t.check(
        "QuantizeLinear", t.sized(t.between(-999, 999, shape, np.float32) / 8), scale, zero_point, **options
    )
    t.check("DequantizeLinear", t.sized(t.numbers(shape, dtype)), scale, t.maybe(zero_point), **options)


@property_of("matmul_integer_as_matmul", "matmul_integer_in_floats")
def test_matmul_integer(t):
    left, right = t.numbers([*t.shape(1, 2), 3], np.uint8), t.numbers([3, 4], np.uint8)
    zero_points = t.maybe(t.numbers([], np.uint8)), t.maybe(t.numbers(t.choose([], [4]), np.uint8))
    t.check("MatMulInteger", t.sized(left), right, *zero_points)


@property_of("matmul_integer_in_floats")
def test_matmul_integer_is_exact_where_its_sums_are_beyond_float32(t):
    depth = t.choose(258, 259, 700, 1543)
    left, right = t.between(250, 255, [2, depth], np.uint8), t.between(250, 255, [depth, 3], np.uint8)
    t.check("MatMulInteger", t.sized(left, 0), t.either(right))


@property_of("matmul_with_aligned_weights")
def test_matmul_with_aligned_weights(t):
    weights = constant(t.numbers([3, t.choose(65, 127, 200)]))
    t.check("MatMul", t.sized(t.numbers([*t.shape(0, 2), 3])), weights, stays=True)


@property_of("qlinear_matmul_as_matmul")
def test_qlinear_matmul(t):
    dtype, columns = t.choose(np.uint8, np.int8), t.choose([], [1], [4])
    left = t.sized(t.numbers([*t.shape(1, 2), 3], dtype)), np.float32(0.25), dtype(9)
    right = t.numbers([3, 4], dtype), t.between(1, 4, columns, np.float32) / 64, t.numbers(columns, dtype)
    t.check("QLinearMatMul", *left, *right, np.float32(2), dtype(20))


@property_of("loss_as_masked_sum")
def test_loss(t):
    kind, outputs = t.choose(("NegativeLogLikelihoodLoss", 1), ("SoftmaxCrossEntropyLoss", 2))
    image, ignored = t.shape(0, 2), t.choose(None, -1, 2)
    targets = t.between(0, 3, [3, *image])
    targets[0], targets[1] = 0, ignored or 1
    operands = t.sized(t.numbers([3, 4, *image])), t.sized(targets), t.maybe(np.abs(t.numbers([4])))
    options = {"reduction": t.choose("none", "sum", "mean"), "ignore_index": ignored}
    t.check(kind, *operands, outputs=outputs, reference=evaluate, **options)


@property_of("loss_by_lookup")
def test_loss_with_a_table(t):
    kind, ignored = (
        t.choose("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
        t.choose(None, -100, -1, 2, 9),
    )
    targets = t.between(0, 3, [6])
    targets[0], targets[1] = 3, ignored or 1
    options = {"reduction": t.choose("none", "sum", "mean"), "ignore_index": ignored}
    t.check(kind, t.numbers([6, 4]), targets, t.maybe(np.abs(t.numbers([4]))), reference=evaluate, **options)


@property_of("dropout_as_identity")
def test_dropout(t):
    operands = t.sized(t.numbers(t.shape())), t.either(0.5, np.float32), t.maybe(constant(False))
    t.check("Dropout", *operands, outputs=t.integer(1, 2))
