"""Rules that are about the last digit or the last bit."""

import ml_dtypes
import numpy as np
from defining import constant, property_of
from onnx import helper
from rewriting import evaluate, rewritten

FLOAT8 = (
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
)
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-30, -1e-30, 1e30, -1e30]


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def outputs(t, kind, *operands, **options):
    """Return the output after the rule and before it, both from onnx's evaluator."""
    model, feeds = t.model(kind, *operands, **options)
    return evaluate(rewritten(t.rule, model), feeds)[0], evaluate(model, feeds)[0]


def assert_same(have, want):
    """Even the signs of zeros agree."""
    assert have.dtype == want.dtype
    if want.dtype.kind not in "iu":
        have, want = have.astype(np.float64), want.astype(np.float64)
        np.testing.assert_array_equal(np.signbit(have[want == 0]), np.signbit(want[want == 0]))
    np.testing.assert_array_equal(have, want)


@property_of("quantization_as_arithmetic")
def test_quantization_to_float8(t):
    zero_point = constant(0, t.choose(*FLOAT8))
    assert_same(*outputs(t, "QuantizeLinear", t.numbers([99]) * 300, np.float32(0.5), zero_point, opset=25))


@property_of("bit_cast_as_cast")
def test_bit_cast_of_integers(t):
    bits = t.choose(8, 16, 32, 64)
    source, target = t.random.permutation([f"int{bits}", f"uint{bits}"])
    assert_same(*outputs(t, "BitCast", t.numbers([30], source), to=code_of(target), opset=26))


@property_of("bit_cast_as_arithmetic")
def test_bit_cast_of_floats(t):
    bits = t.choose(16, 32, 64)
    real, whole = np.dtype(f"float{bits}"), np.dtype(t.choose("int", "uint") + str(bits))
    with np.errstate(all="ignore"):
        data = np.concatenate([t.numbers([200], whole), t.between(0, 99, [9], whole)]).view(real)
        data = np.append(data[~np.isnan(data)], np.array(SPECIAL).astype(real))
    assert_same(*outputs(t, "BitCast", data, to=code_of(whole), opset=26))
    assert_same(*outputs(t, "BitCast", data.view(whole), to=code_of(real), opset=26))


@property_of("expm1_or_log1p_as_series")
def test_expm1_and_log1p(t):
    dtype = t.choose(np.float32, np.float64)
    data = np.append(t.numbers([99]) * 10.0 ** t.between(-9, 0, [99]), [*SPECIAL, -1, -0.499, 0.499]).astype(
        dtype
    )
    have, want = outputs(t, t.choose("Expm1", "Log1p"), data, opset=29)
    np.testing.assert_allclose(have, want, rtol=4 * np.finfo(dtype).eps)
