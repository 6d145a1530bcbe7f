"""The issue says why a program fails and whose bug that is, on the real compiler."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import CASES, cli, kinds, model, replay, reproducer

import reducer

QUICK = {"target": "x86-64-v3", "no_pass_test": True}


def issue(result):
    return Path(result.bundle, "issue.md").read_text()


@pytest.mark.long
def test_branches_of_different_ranks():
    result = reducer.reduce(CASES / "if_squeeze.onnx", stage="compilation", dims={"T": 1}, **QUICK)
    assert result.cause == "bug" and "branches of different ranks" in result.title
    assert "names" not in result.remains


@pytest.mark.long
def test_a_dynamic_dim_that_is_broadcast_has_the_users_name_and_is_the_lowerings():
    graph = "g (bool[rows] c, float[2] a, float[2] b) => (float[2] y) { y = Where (c, a, b) }"
    result = reducer.reduce(model(graph.replace("[2]", "[n]")), dims={"rows": 1, "n": 2}, **QUICK)
    assert any("when rows is static" in line and "is broadcast" in line for line in result.needs)
    assert (result.repository, result.title[0]) == ("llvm/torch-mlir", "W")
    assert "same wrong result on `llvm-cpu` and on `vmvx`" in issue(result)
    assert "--expected_rtol" not in " ".join(result.commands) and replay(result.bundle).returncode == 1


@pytest.mark.long
def test_an_mlir_op_needs_its_dtype_and_its_padding():
    result = reducer.reduce(CASES / "complex_conv.mlir", stage="compilation", **QUICK)
    assert "complex64" in result.title and "padding" in result.title


@pytest.mark.long
def test_a_tool_that_prints_nothing():
    graph = """g (float[batch,8,1] x) => (float[batch,?,?,2] y) <int64 s = {2}, int64 n = {4}> {
        y = STFT (x, s, "", n) }"""
    result = reducer.reduce(model(graph), stage="compilation", **QUICK)
    assert result.title.endswith("prints nothing")
    assert "q=is%3Aissue+STFT" in cli("issue", result.bundle).stdout


@pytest.mark.long
def test_an_op_that_passes_in_another_form_is_a_bug_and_the_checker_does_not_blame_the_model():
    proto = onnx.load(CASES / "llama_int4.onnx")
    node = next(node for node in proto.graph.node if node.op_type == "GroupQueryAttention")
    inputs = [
        name for name in node.input if name and name not in {one.name for one in proto.graph.initializer}
    ]
    alone = onnx.utils.Extractor(proto).extract_model(inputs, list(node.output))
    alone.graph.input[-1].type.tensor_type.shape.SetInParent()  # a scalar
    onnx.save(alone, "attention.onnx")
    result = reducer.reduce("attention.onnx", stage="compilation", **QUICK)
    assert result.cause == "bug" and "packed" in result.title
    checked = reducer.check(CASES / "llama_int4.onnx", stage="import_model")
    assert (checked.status, checked.cause != "model") == ("fails", True)


def test_a_chain_that_only_hides_a_rank_becomes_one_op():
    steps = "\n".join(f"v{n + 1} = {('Neg', 'Abs')[n % 2]} (v{n})" for n in range(6))
    graph = f"""g (float[a,b,c] x, int64[1] count) => (float[?,?] y) <int64[1] zero = {{0}}> {{
        s = Shape (x)  t = Slice (s, zero, count)  r = ReduceSum <keepdims = 0> (x, count)
        v0 = Reshape (r, t)  {steps}  y = Softmax <axis = 1> (v6) }}"""

    def oracle(proto):
        known = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
        ranked = {
            one.name for one in (*known.input, *known.value_info) if one.type.tensor_type.HasField("shape")
        }
        return any(node.op_type == "Softmax" and node.input[0] not in ranked for node in proto.graph.node)

    result = reducer.reduce(model(graph), oracle=oracle)
    assert kinds(reproducer(result)) == ["Reshape", "Softmax"]
    onnx.checker.check_model(reproducer(result), full_check=True)


@pytest.mark.parametrize(
    ("dtype", "op", "flag"),
    [
        ("i64", "addi", "--iree-input-demote-i64-to-i32"),
        ("f32", "addf", "--iree-input-demote-f32-to-f16"),
        ("bf16", "addf", "--iree-input-promote-bf16-to-f32"),
    ],
)
@pytest.mark.long
def test_a_flag_that_changes_the_signature_is_no_bug(dtype, op, flag):
    Path("add.mlir").write_text(
        f"func.func @main(%a: tensor<3x{dtype}>) -> tensor<3x{dtype}> {{\n"
        f"  %0 = arith.{op} %a, %a : tensor<3x{dtype}>\n  return %0 : tensor<3x{dtype}>\n}}\n"
    )
    options = {"target": "x86-64-v3", "inputs": {"0": [1, 2, 3]}, "flags": [flag]}
    assert reducer.check("add.mlir", expected={"0": [2, 4, 6]}, **options).status == "passes"
    if dtype == "f32":
        wrong = reducer.reduce("add.mlir", expected={"0": [2, 4, 9]}, **options)
        assert (wrong.stage, wrong.verified) == ("numerics", True)


@pytest.mark.long
def test_the_ties_of_an_op_that_rounds_to_int8_are_noise():
    name = CASES / "nbits_int8_activations"
    result = reducer.check(f"{name}.onnx", inputs=dict(np.load(f"{name}.npz")), target="x86-64-v3")
    assert result.status == "passes" and result.compared[0]["figures"]["noise"] > 0


def test_external_data_needs_no_length():
    proto = onnx.load(model("g (float[400] x) => (float[400] y) { a = Add (x, u)  y = Mul (a, w) }"))
    Path("data.bin").write_bytes(np.arange(800, dtype=np.float32).tobytes())
    for name, offset in (("u", "0"), ("w", "1600")):
        tensor = proto.graph.initializer.add(name=name, dims=[400], data_type=1, data_location=1)
        tensor.external_data.add(key="location", value="data.bin")
        tensor.external_data.add(key="offset", value=offset)
    onnx.save(proto, "model.onnx")
    assert reducer.check("model.onnx", tool="onnxruntime").status == "passes"


def test_an_opset_that_is_too_new_is_no_request_for_an_op():
    path = model(
        "g (float[2] x) => (float[2] y) { y = Add (x, x) }", opset=onnx.defs.onnx_opset_version() + 1
    )
    with pytest.raises(reducer.BadInput, match=re.escape("reads no model of this version")):
        reducer.reduce(path, tool="onnxruntime")
