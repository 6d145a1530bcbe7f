"""The com.microsoft ops."""

import math

import numpy as np
from defining import constant, property_of

MS = {"domain": "com.microsoft"}


@property_of("matmul_nbits_as_matmul", "matmul_nbits_at_full_accuracy")
def test_matmul_nbits(t):
    bits, block, depth, width = t.choose(4, 8, 2), t.choose(16, 32), t.choose(16, 40, 96), t.integer(1, 5)
    blocks = math.ceil(depth / block)
    packed, scales = t.numbers([width, blocks, block * bits // 8], np.uint8), t.numbers([width * blocks]) / 16
    zero_points = t.maybe(t.numbers([width * math.ceil(blocks * bits / 8)], np.uint8))
    if bits == 4 and t.flag():
        zero_points = t.numbers([width * blocks])
    operands = t.sized(t.numbers([2, 3, depth]), 0, 1), t.either(packed), scales, zero_points, None
    attributes = {"K": depth, "N": width, "bits": bits, "block_size": block, "accuracy_level": 1}
    stays = t.rule.name.endswith("accuracy")
    t.check(
        "MatMulNBits", *operands, t.maybe(t.numbers([width])), stays=stays, tolerance=1e-3, **attributes, **MS
    )


@property_of("matmul_nbits_with_int8_input")
def test_matmul_nbits_with_int8_input(t):
    block, depth, width = t.choose(32, 64), t.choose(64, 96), t.integer(1, 5)
    blocks = math.ceil(depth / block)
    packed, scales = t.numbers([width, blocks, block // 2], np.uint8), t.numbers([width * blocks]) / 16
    # Whether ONNX Runtime rounds depends on the processor, so these numbers are exact in int8.
    data = t.between(-127, 127, [2, 3, depth], np.float32)
    data[..., ::block] = 127
    attributes = {"K": depth, "N": width, "bits": 4, "block_size": block, "accuracy_level": 4}
    t.check("MatMulNBits", t.sized(data / 64, 0, 1), constant(packed), constant(scales), **attributes, **MS)


@property_of("gather_block_quantized_as_gather")
def test_gather_block_quantized(t):
    bits, blocks = t.choose(4, 8), t.integer(1, 3)
    data, scales = t.numbers([5, blocks * 2 * bits], np.uint8), t.numbers([5, blocks])
    zero_points = t.maybe(t.numbers([5, math.ceil(blocks * bits / 8)], np.uint8))
    indices = t.sized(t.between(-5, 4, t.shape(1, 2)))
    t.check(
        "GatherBlockQuantized", t.either(data), indices, scales, zero_points, bits=bits, block_size=16, **MS
    )


def parameters(t, dtype, least=0.01):
    """Return a scale and a zero point. The scale is no round number, so that no result is a tie."""
    return t.either(t.random.uniform(least, 2 * least), np.float32), t.either(t.between(0, 99, [], dtype))


def quantized(t, shape, dtype):
    return t.sized(t.numbers(shape, dtype)), *parameters(t, dtype)


@property_of("qlinear_arithmetic_in_floats")
def test_qlinear_arithmetic(t):
    dtype, kind = t.choose(np.uint8, np.int8), t.choose("QLinearAdd", "QLinearMul")
    t.check(kind, *quantized(t, [2, 3], dtype), *quantized(t, [3], dtype), *parameters(t, dtype), **MS)


@property_of("qlinear_arithmetic_in_floats")
def test_qlinear_add_with_ties(t):
    scale, zero_point = np.float32(t.random.uniform(0.01, 0.1)), t.between(100, 150, [], np.uint8)
    left, right = t.numbers([2, 40], np.uint8)
    t.check("QLinearAdd", left, scale, zero_point, right, scale, zero_point, scale * 2, zero_point, **MS)


@property_of("qlinear_activation_in_floats")
def test_qlinear_activation(t):
    dtype = t.choose(np.uint8, np.int8)
    operands = *quantized(t, [2, 3, 2], dtype), *parameters(t, dtype)
    t.check("QLinearSigmoid", *operands, **MS)
    t.check("QLinearLeakyRelu", *operands, alpha=t.maybe(0.3), **MS)


@property_of("qlinear_activation_in_floats")
def test_qlinear_softmax(t):
    operands = *quantized(t, [2, 3, 2], np.uint8), constant(1 / 256, np.float32), constant(0, np.uint8)
    t.check("QLinearSoftmax", *operands, axis=t.integer(-2, 2), attributes={"opset": t.choose(11, 13)}, **MS)


@property_of("qlinear_pool_in_floats")
def test_qlinear_pool(t):
    dtype = t.choose(np.uint8, np.int8)
    operands = *quantized(t, [2, 3, 4, 3], dtype), *parameters(t, dtype)
    t.check("QLinearGlobalAveragePool", *operands, channels_last=t.flag(), **MS)
    window = {"kernel_shape": [2, 2], "pads": t.integers(4, 0, 1), "count_include_pad": t.flag()}
    t.check("QLinearAveragePool", *operands, channels_last=t.flag(), **window, **MS)


@property_of("qlinear_concat_in_floats")
def test_qlinear_concat(t):
    pieces = *quantized(t, [2, 3], np.uint8), *quantized(t, [2, 3], np.uint8)
    t.check("QLinearConcat", *parameters(t, np.uint8), *pieces, axis=t.integer(-1, 1), **MS)


@property_of("qlinear_where_in_floats")
def test_qlinear_where(t):
    # ONNX Runtime crashes on this op unless the scales and zero points are constants.
    first, second, result = ([constant(each.array) for each in parameters(t, np.uint8)] for _ in range(3))
    chosen, otherwise = t.numbers([2, 2, 3], np.uint8)
    t.check(
        "QLinearWhere", t.numbers([2, 3], bool), t.sized(chosen), *first, otherwise, *second, *result, **MS
    )


@property_of("qgemm_as_matmul")
def test_qgemm(t):
    columns, bias = t.choose([], [3]), t.maybe(t.between(-999, 999, [3], np.int32))
    right = t.numbers([3, 3], np.uint8), np.abs(t.numbers(columns)) / 99, t.numbers(columns, np.uint8)
    result = t.maybe(parameters(t, np.uint8, 0.1)) or ()
    attributes = {"transA": t.flag(), "transB": t.flag(), "alpha": t.maybe(0.5)}
    t.check("QGemm", *quantized(t, [3, 3], np.uint8), *right, bias, *result, **attributes, **MS)


@property_of("matmul_integer_to_float_as_matmul", "dynamic_quantize_matmul_as_matmul")
def test_matmul_of_integers_to_float(t):
    columns, bias = t.choose([1], [4]), t.maybe(t.numbers([4]))
    right, scale = t.numbers([3, 4], np.uint8), t.numbers(columns) / 99
    zero_point = t.maybe(t.numbers(columns, np.uint8))
    if t.rule.name.startswith("dynamic"):
        t.check("DynamicQuantizeMatMul", t.sized(t.numbers([2, 2, 3])), right, scale, zero_point, bias, **MS)
    else:
        left, left_scale, left_zero = quantized(t, [2, 2, 3], np.uint8)
        t.check("MatMulIntegerToFloat", left, right, left_scale, scale, left_zero, zero_point, bias, **MS)


@property_of("fused_conv_as_conv")
def test_fused_conv(t):
    kind, values = t.choose(
        ("Relu", None), ("LeakyRelu", [0.2]), ("Clip", [-1.0, 0.5]), ("HardSigmoid", [0.3, 0.4])
    )
    operands = t.sized(t.numbers([1, 2, 4, 4])), t.numbers([3, 2, 2, 2]), t.maybe(t.numbers([3]))
    addend = t.maybe(t.numbers([1, 3, 2, 2]))
    t.check("FusedConv", *operands, addend, strides=[2, 2], activation=kind, activation_params=values, **MS)


@property_of("fused_gemm_as_gemm")
def test_fused_gemm(t):
    kind, alpha = t.choose(("Relu", None), ("Tanh", None), ("LeakyRelu", 0.2))
    operands = t.sized(t.numbers([3, 3])), t.numbers([3, 3]), t.numbers([3])
    t.check("FusedGemm", *operands, transB=t.flag(), beta=0.5, activation=kind, activation_alpha=alpha, **MS)


@property_of("fused_matmul_as_matmul")
def test_fused_matmul(t):
    flips = {name: t.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    t.check("FusedMatMul", t.sized(t.numbers([2] * 4)), t.numbers([2] * 4), alpha=t.maybe(0.5), **flips, **MS)


@property_of("gelu_as_arithmetic")
def test_gelu(t):
    data, bias = t.sized(t.numbers([2, 5]) * 3), t.numbers([5])
    t.check("Gelu", data, **MS)
    t.check("BiasGelu", data, bias, **MS)
    t.check("FastGelu", data, t.maybe(bias), **MS)
    t.check("QuickGelu", data, alpha=t.maybe(1.0), **MS)


@property_of("skip_norm_as_arithmetic")
def test_skip_norm(t):
    kind, count = t.choose(("SkipLayerNormalization", 2), ("SkipSimplifiedLayerNormalization", 1))
    operands = t.sized(t.numbers([2, 3, 4])), t.numbers(t.choose([2, 3, 4], [3, 4])), t.numbers([4])
    biases = [t.maybe(t.numbers([4])) for _ in range(count)]
    t.check(kind, *operands, *biases, epsilon=t.maybe(0.1), outputs=["y", "", "", "sum"], **MS)


@property_of("embed_norm_as_gather")
def test_embed_norm(t):
    tokens, segments = t.sized(t.between(0, 4, [2, 3], np.int32)), t.maybe(t.between(0, 1, [2, 3], np.int32))
    tables = t.numbers([5, 4]), t.numbers([5, 4]), None if segments is None else t.numbers([2, 4])
    mask, positions = t.maybe(np.int32([[1, 1, 0], [1, 0, 0]])), t.maybe(t.between(0, 4, [2, 3], np.int32))
    t.check(
        "EmbedLayerNormalization",
        tokens,
        segments,
        *tables,
        *t.numbers([2, 4]),
        mask,
        positions,
        outputs=3,
        **MS,
    )


@property_of("rotary_embedding_as_arithmetic")
def test_rotary_embedding(t):
    data = t.choose(t.sized(t.numbers([2, 3, 16]), 0, 1), t.sized(t.numbers([2, 2, 3, 8]), 0, 2))
    positions, turned = t.between(0, 4, t.choose([1], [2, 3])), t.maybe(4)
    tables = t.numbers([2, 8, (turned or 8) // 2])
    attributes = {"interleaved": t.flag(), "rotary_embedding_dim": turned, "num_heads": turned and 2}
    t.check("RotaryEmbedding", data, positions, *tables, **attributes, **MS)


def attention_options(t, length, total):
    """Return a mask, a bias and attributes. Every query sees the first key."""
    mask = t.between(0, 1, t.choose([2, total], [2, length, total]), np.int32)
    mask[..., 0] = 1
    mask = t.choose(None, mask, t.between(1, total, [2], np.int32))
    bias = t.maybe(t.numbers([t.integer(1, 2), 2, length, total]))
    return mask, bias, {"num_heads": 2, "scale": t.maybe(0.3), "unidirectional": t.flag(), **MS}


@property_of("multi_head_attention_as_matmul")
def test_multi_head_attention(t):
    length, past = t.integer(1, 3), t.integer(0, 2)
    mask, bias, options = attention_options(t, length, length + past)
    operands = [t.sized(each, 0, 1) for each in t.numbers([3, 2, length, 8])]
    cache = [t.sized(each, 0, 2) for each in t.numbers([2, 2, 2, past, 4])] if past else []
    operands += [t.maybe(t.numbers([24])), mask, bias, *cache]
    t.check("MultiHeadAttention", *operands, outputs=3 if past else 1, **options)


@property_of("attention_as_matmul")
def test_attention(t):
    length, past = t.integer(1, 3), t.integer(0, 2)
    mask, bias, options = attention_options(t, length, length + past)
    operands = [t.sized(t.numbers([2, length, 5]), 0, 1), t.numbers([5, 24]), t.numbers([24]), mask]
    if past:
        t.check("Attention", *operands, t.numbers([2, 2, 2, past, 4]), outputs=2, **options)
    else:
        t.check("Attention", *operands, None, bias, qkv_hidden_sizes=t.maybe([6, 6, 12]), **options)


@property_of("group_query_attention_as_matmul", "group_query_attention_unpacked")
def test_group_query_attention(t):
    stays = t.rule.name.endswith("unpacked")
    batch, length, past = t.choose((2, 3, 0), (2, 1, 3), (1, 3, 2))  # a prompt, a token, a further prompt
    total, shared = past + length, t.choose(1, 2, 4)
    window = t.maybe(2)
    # ONNX Runtime's kernels differ on what a window shows to a prompt's padding.
    ends = np.int32([total, total if window and not past else total - t.flag()][:batch])
    query, key, value = (t.numbers([batch, length, 16 * heads]) for heads in (4, shared, shared))
    operands = [t.sized(each, 0, 1) for each in (query, key, value)]
    if stays or t.flag():
        operands = [t.sized(np.concatenate([query, key, value], 2), 0, 1), None, None]
    room = past + t.choose(0, length + 2)
    operands += [t.sized(each, 0, 2) for each in t.numbers([2, batch, shared, room, 16])]
    operands += [t.sized(ends - 1), np.int32(total)]
    rotates = t.flag()
    operands += [*t.numbers([2, 9, 8]), t.maybe(t.between(0, 4, [batch, length]))] if rotates else [None] * 3
    operands += [t.maybe(t.numbers([batch, 1, length, total])), t.maybe(t.numbers([4]))]
    attributes = {
        "num_heads": 4,
        "kv_num_heads": shared,
        "do_rotary": rotates,
        "rotary_interleaved": t.flag(),
        "scale": t.maybe(0.1),
        "softcap": t.maybe(2.0),
        "local_window_size": window,
        "smooth_softmax": t.maybe(1),
    }
    t.check("GroupQueryAttention", *operands, outputs=3, stays=stays, **attributes, **MS)
