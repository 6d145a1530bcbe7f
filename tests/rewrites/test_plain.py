"""The rules that write the same graph plainly. The test of a rule is named after it."""

import contextlib

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper
from rewriting import (
    check,
    check_declines,
    evaluate,
    kinds_in,
    model_of,
    numbers,
    one_node,
    parsed,
    rewritten,
    run,
    shapes,
)

import rewrites
from rewrites import general, plain
from rewrites.plain import (
    attributes,
    declarations,
    defaults,
    downgrading,
    functions,
    operands,
    tensors,
    upgrading,
)

few = settings(max_examples=10)
DTYPES = st.sampled_from([np.float32, np.float16, np.float64, np.int32, np.int64, np.uint8, np.bool_])
X = numbers((2, 3, 4))


def test_every_rule_has_a_test(request):
    text = "".join(file.read_text() for file in request.path.parent.glob("test_*.py"))
    names = [rule.name.replace("-", "_") for rule in (*plain.RULES, *general.RULES)]
    assert [name for name in names if f".{name}" not in text] == []
    assert len({rule.name for rule in rewrites.RULES}) == len(rewrites.RULES)


@few
@given(shapes(1), DTYPES, st.booleans())
def test_raw_tensor_data(shape, dtype, is_node):
    x = numbers(shape, dtype)
    listed = helper.make_tensor(
        "w", helper.np_dtype_to_tensor_dtype(x.dtype), shape, numbers(shape, dtype, 1)
    )
    model = one_node("Concat", {"x": x}, {"w": x}, axis=0)
    del model.graph.initializer[:]
    if is_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=listed))
    else:
        model.graph.initializer.append(listed)
    result = check(tensors.raw_tensor_data, model, {"x": x})
    assert (result.graph.node[0].attribute[0].t if is_node else result.graph.initializer[0]).raw_data
    check_declines(tensors.raw_tensor_data, result)


@few
@given(
    st.sampled_from(
        ["value_int = 3", "value_ints = [1, 2, 3, 4]", "value_float = 0.5", "value_floats = [2.0]"]
    ),
    st.sampled_from([tensors.constants_as_tensors, tensors.constants_as_initializers]),
)
def test_forms_of_constants(form, rule):
    model = parsed(f"""g (float[2,3,4] x) => (float[2,3,4] y) {{
        c = Constant <{form}> ()  f = Cast <to = 1> (c)  y = Add (x, f) }}""")
    check_declines(rule, check(rule, model, {"x": X}))


@few
@given(shapes(1), DTYPES)
def test_initializers_as_constants(shape, dtype):
    x = numbers(shape, dtype)
    model = one_node("Concat", {"x": x}, {"w": numbers(shape, dtype, 1)}, axis=0)
    assert not check(tensors.initializers_as_constants, model, {"x": x}).graph.initializer
    model.graph.input.append(onnx.ValueInfoProto(name="w", type=model.graph.input[0].type))
    check_declines(tensors.initializers_as_constants, model)


@few
@given(shapes(1, 3), st.sampled_from(["QLinearAdd", "QLinearMul"]), st.booleans())
def test_declare_types(shape, kind, is_dynamic):
    feeds = {"x": numbers(shape, np.uint8), "z": numbers(shape[-1:], np.uint8)}
    nodes = [
        helper.make_node(kind, ["x", "s", "p", "z", "s", "p", "s", "p"], ["a"], domain="com.microsoft"),
        helper.make_node("DequantizeLinear", ["a", "s", "p"], ["b"]),
        helper.make_node("FastGelu", ["b"], ["c"], domain="com.microsoft"),
        helper.make_node("Neg", ["c"], ["y"]),
    ]
    constants = {"s": np.float32(0.1), "p": np.uint8(128)}
    model = model_of(nodes, feeds, ["y"], constants, dynamic={"x": [0] if is_dynamic else []})
    result = check(declarations.declare_types, model, feeds)
    ranks = {entry.name: len(entry.type.tensor_type.shape.dim) for entry in result.graph.value_info}
    assert [ranks[name] for name in "abc"] == [len(shape)] * 3
    check_declines(declarations.declare_types, result)


@few
@given(shapes(), st.sampled_from([["x", "", ""], ["x", "c", ""], ["x", ""]]))
def test_drop_trailing_empty_inputs(shape, names):
    feeds = {"x": numbers(shape), "c": np.array(0.1, np.float32)}
    result = check(operands.drop_trailing_empty_inputs, one_node("Clip", feeds, operands=names), feeds)
    assert all(result.graph.node[0].input)


@few
@given(shapes(2), st.booleans())
def test_optional_outputs(shape, is_named):
    feeds = {"x": numbers(shape), "scale": numbers(shape[-1:])}
    node = helper.make_node("LayerNormalization", list(feeds), ["y", "mean" if is_named else "", "inverse"])
    if is_named:
        result = check(operands.drop_unused_outputs, model_of([node], feeds, ["y"]), feeds)
        assert result.graph.node[0].output == ["y"]
    else:
        result = check(operands.name_empty_outputs, model_of([node], feeds, ["y", "inverse"]), feeds)
        assert all(result.graph.node[0].output)


@few
@given(st.sampled_from([("LayerNormalization", 3), ("Unique", 4), ("Dropout", 2)]), shapes(2))
def test_the_last_outputs_are_written_out(op, shape):
    (kind, count), feeds = op, {"x": numbers(shape)}
    feeds |= {"scale": numbers(shape[-1:])} if kind == "LayerNormalization" else {}
    result = check(
        operands.write_out_outputs,
        model_of([helper.make_node(kind, list(feeds), ["y"])], feeds, ["y"]),
        feeds,
    )
    assert len(set(result.graph.node[0].output) - {""}) == count
    check_declines(operands.write_out_outputs, result)


@few
@given(st.sampled_from(["CumSum", "Trilu", "Clip", "QuantizeLinear"]), st.booleans(), shapes(2))
def test_scalar_operands(kind, is_constant, shape):
    one = {"n": np.array([1], np.int64 if kind in ("CumSum", "Trilu") else np.float32)}
    feeds = {"x": numbers(shape)} | ({} if is_constant else one)
    model = one_node(kind, feeds, one if is_constant else None)
    check_declines(operands.scalar_operands, check(operands.scalar_operands, model, feeds))


@few
@given(st.integers(1, 3), st.integers(1, 4), st.integers(0, 1))
def test_signal_of_rank_3(batch, step, onesided):
    feeds = {"x": numbers((batch, 16))}
    model = parsed(f"""g (float[N,16] x) => (float[N,?,?,2] y)
        <int64 step = {{{step}}}, int64 size = {{8}}> {{
        y = STFT <onesided = {onesided}> (x, step, , size) }}""")
    constants = {"step": step, "size": 8}
    legal = one_node(
        "STFT", {"x": feeds["x"][..., None]}, constants, ["x", "step", "", "size"], onesided=onesided
    )
    check(
        operands.signal_of_rank_3, model, feeds, reference=lambda *_: run(legal, {"x": feeds["x"][..., None]})
    )


SPARING = [
    ("Clip", {"x": X}, {}),
    ("Conv", {"x": X}, {"w": numbers((5, 3, 2))}),
    ("Gemm", {"x": X[0]}, {"w": numbers((4, 2))}),
    ("LayerNormalization", {"x": X}, {"scale": numbers(4)}),
    ("Pad", {"x": X}, {"pads": [0, 1, 0, 2, 0, 1]}),
    ("Slice", {"x": X}, {"starts": [1, -2], "ends": [2, 9]}),
    ("Squeeze", {"x": X[:1, :, :1]}, {}),
    ("Trilu", {"x": X}, {}),
    ("QuantizeLinear", {"x": X}, {"scale": np.float32([0.1, 0.2, 0.3])}),
    ("DequantizeLinear", {"x": numbers((2, 3), np.int8)}, {"scale": np.float32(0.1)}),
    ("MatMulInteger", {"x": numbers((2, 3), np.uint8)}, {"w": numbers((3, 2), np.uint8)}),
    ("ConvInteger", {"x": numbers((1, 1, 3, 3), np.uint8)}, {"w": numbers((1, 1, 2, 2), np.uint8)}),
]


@pytest.mark.parametrize(("kind", "feeds", "constants"), SPARING, ids=[case[0] for case in SPARING])
def test_write_out_operands(kind, feeds, constants):
    rule = defaults.write_out_operands
    check_declines(rule, check(rule, one_node(kind, feeds, constants), feeds))


@few
@given(st.sampled_from(["Transpose", "Softmax", "Elu", "ArgMax", "Flatten", "Conv"]), st.integers(13, 23))
def test_write_out_attributes(kind, opset):
    model = one_node(kind, {"x": X}, {"w": numbers((2, 3, 2))} if kind == "Conv" else {}, opset=opset)
    check_declines(defaults.write_out_attributes, check(defaults.write_out_attributes, model, {"x": X}))


@given(st.data(), shapes(1), st.sampled_from([13, 18]))
def test_positive_axes(data, shape, opset):
    axis, feeds = data.draw(st.integers(-len(shape), -1)), {"x": numbers(shape)}
    kind, constants, given = data.draw(
        st.sampled_from([
            ("Softmax", {}, {"axis": axis}),
            ("Flatten", {}, {"axis": axis}),
            ("Gather", {"i": [0, 0]}, {"axis": axis}),
            ("OneHot", {"depth": 3, "values": np.float32([0, 1])}, {"axis": axis}),
            ("Unsqueeze", {"axes": [axis - 1]}, {}),
            ("CumSum", {"axis": np.int32(axis)}, {}),
            ("Slice", {"starts": [0], "ends": [1], "axes": [axis]}, {}),
            ("ReduceMax", {"axes": [axis]}, {}) if opset == 18 else ("ReduceMax", {}, {"axes": [axis]}),
        ])
    )  # fmt: skip
    model = one_node(kind, feeds, constants, opset=opset, **given)
    check_declines(attributes.positive_axes, check(attributes.positive_axes, model, feeds))


@given(
    st.sampled_from(["Conv", "MaxPool", "AveragePool"]),
    st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID"]),
    shapes(1, 2, 4, 8),
    st.integers(1, 4),
    st.integers(1, 3),
)
def test_explicit_pads(kind, mode, sizes, kernel, stride):
    assume(kernel >= stride)
    feeds, kernels = {"x": numbers((1, 2, *sizes))}, [kernel] * len(sizes)
    weights = {"w": numbers((3, 2, *kernels))} if kind == "Conv" else {}
    given = {"auto_pad": mode, "kernel_shape": kernels, "strides": [stride] * len(sizes)}
    model = one_node(kind, feeds, weights, dynamic={"x": [2] if stride == 1 else [0]}, **given)
    check(attributes.explicit_pads, model, feeds)


@few
@given(shapes(), st.floats(0, 1, width=16))
def test_inline_functions(shape, slope):
    feeds = {"x": numbers(shape)}
    model = one_node("LeakyRelu", feeds, alpha=slope)
    model.graph.node[0].op_type, model.graph.node[0].domain = "Twice", "local"
    model.opset_import.append(helper.make_opsetid("local", 1))
    text = """<domain: "local", opset_import: ["" : 21]> Twice <alpha> (a) => (c) {
        b = LeakyRelu <alpha: float = @alpha> (a)  c = Add (b, b) }"""
    model.functions.append(onnx.parser.parse_function(text))
    assert not check(functions.inline_functions, model, feeds).functions
    model.functions[0].opset_import[0].version = 19
    assert check_declines(functions.inline_functions, model) == "a function has another opset than the model"


@few
@given(
    st.sampled_from([upgrading.opset_17, upgrading.opset_18, upgrading.opset_21, upgrading.opset_23]),
    st.integers(9, 12),
    st.integers(0, 2),
)
def test_newer_opsets(rule, opset, axis):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("ReduceMean", ["a"], ["b"], axes=[axis]),
        helper.make_node("Softmax", ["b"], ["c"], axis=axis),
        helper.make_node("Unsqueeze", ["c"], ["y"], axes=[axis]),
    ]
    model = model_of(nodes, {"x": X}, ["y"], {"w": numbers((4, 300))}, opset, {"x": [0]})
    check_declines(rule, check(rule, model, {"x": X}))


@few
@given(
    st.sampled_from([downgrading.older_opset, downgrading.back_to_opset_17]),
    st.sampled_from([("Cast", {"to": TensorProto.INT32, "saturate": 1}), ("Transpose", {}), ("Elu", {})]),
    st.integers(22, 26),
)
def test_older_opsets(rule, node, opset):
    model = one_node(node[0], {"x": X}, opset=opset, **node[1])
    check_declines(rule, check(rule, model, {"x": X}))


def test_what_came_later_keeps_its_opset():
    wrapping = one_node("Pad", {"x": X}, {"pads": [0, 0, 1, 0, 0, 1]}, mode="wrap")
    check_declines(downgrading.back_to_opset_17, wrapping)
    check_declines(downgrading.back_to_opset_17, one_node("ReduceMax", {"x": X}, {"axes": [0]}))
    check_declines(downgrading.older_opset, one_node("Mod", {"x": X, "z": X}, opset=28))
    result = check(
        downgrading.older_opset, one_node("Swish", {"x": X}, opset=26), {"x": X}, reference=evaluate
    )
    assert result.opset_import[0].version == 24


@few
@given(st.integers(13, 20), DTYPES)
def test_older_ir_version(opset, dtype):
    feeds = {"x": numbers((2, 3), dtype)}
    assert (
        check(downgrading.older_ir_version, one_node("Transpose", feeds, opset=opset), feeds).ir_version < 10
    )


@pytest.mark.parametrize("opset", [13, 22])
def test_no_rule_reads_or_copies_a_weight(opset):
    original = one_node("MatMul", {"x": X}, {"w": numbers((4, 2**15))}, opset=opset)
    for rule in (*plain.RULES, *general.RULES):
        model = ir.from_proto(original)
        shape = ir.Shape([4, 2**15])
        missing = ir.ExternalTensor("missing.bin", 0, 2**19, ir.DataType.FLOAT, shape=shape, name="w")
        model.graph.initializers["w"].const_value = missing
        with contextlib.suppress(rewrites.DoesNotApply):
            rule.apply(model, None)
        rewrites.tidy(model)
        assert model.graph.initializers["w"].const_value is missing, rule.name


def test_tidying_removes_only_what_is_unused():
    model = parsed("""g (float[N] x, float[1] unread) => (float[?] y)
        <float[1] w = {1}, float[1] unread = {2}> {
        dead = Add (x, w)  a = Clip (x, , )  y = Neg (a) }""")
    result = rewritten(rewrites.Rule("nothing", "", lambda *_: ["here"]), model)
    assert kinds_in(result) == {"Clip", "Neg"}
    assert result.graph.node[0].input == ["x", ""]
    assert [tensor.name for tensor in result.graph.initializer] == ["unread"]
