"""Edits of ONNX programs keep them fair."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import kinds, model, program, shapes

from reducer.core import edits
from reducer.formats.onnx.load import load_onnx

SHAPES = """g (float[n,6] x) => (float[?,?,?] y)
  <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}> {
  t = Relu (x)
  shape = Shape (t)
  rows = Gather (shape, zero)
  columns = Gather (shape, one)
  half = Div (columns, two)
  target = Concat <axis = 0> (rows, half, two)
  y = Reshape (t, target) }"""


def inputs(edited):
    return [value.name for value in edited.graph.inputs]


def test_a_static_size_of_a_dynamic_tensor_stays_constant():
    edited = program(SHAPES).apply([edits.Keep(frozenset({"target", "y"}))])
    assert inputs(edited) == ["t", "rows"]
    assert edited.constant("half").tolist() == [3]


def test_a_static_shape_that_inference_cannot_see_never_becomes_an_input():
    original = program(
        """g (float[4] x) => (float[?] y) <int64[1] a = {8}, int64[1] two = {2}> {
          n = Div (a, two) r = Reshape (x, n) s = Shape (r) y = Expand (x, s) }"""
    )
    assert kinds(original.apply([edits.Keep(frozenset({"y"}))]).model) == ["Shape", "Expand"]
    observed = load_onnx(Path("model.onnx")).apply(
        [edits.Keep(frozenset({"y"}))], lambda names, brief=False: {"s": np.array([4])}
    )
    assert (inputs(observed), observed.constant("s").tolist()) == (["x"], [4])


def test_what_fed_a_deleted_node_becomes_an_output_unless_it_is_pruned():
    original = program("g (float[2] x) => (float[2] y) { a = Sin (x) b = Neg (a) y = Cos (b) }")
    assert original.apply([edits.Delete("b")]).graph.outputs == ["y", "a"]
    assert kinds(original.apply([edits.Delete("b", prune=True)]).model) == ["Cos"]


def test_sizes_shrink_with_the_constants_and_attributes_that_repeat_them():
    original = program(
        """g (float[1,24] x) => (float[1,4,3] y, float[1,12] b)
          <int64[2] parts = {12, 12}, int64[3] to = {1, 4, 3}> {
          a, b = Split <axis = 1> (x, parts) y = Reshape (a, to) }"""
    )
    edited = original.apply([edits.Resize(((24, 6), (12, 3), (4, 1)))])
    assert edited.problem is None
    assert shapes(edited.model.graph.output) == [[1, 1, 3], [1, 3]]


def test_axes_keep_their_numbers_when_a_size_equals_them():
    original = program(
        "g (float[2,2,2] x) => (float[2,2] y) <int64[1] axes = {2}> { y = ReduceSum <keepdims = 0> (x, "
        "axes) }"
    )
    assert original.apply([edits.Resize(((2, 1),))]).constant("axes").tolist() == [2]


def test_a_tensor_keeps_its_way_of_being_stored():
    original = program(
        "g (float16[2] x) => (float16[2] y) <float16[2] k = {15360, 16384}> { y = Add (x, k) }"
    )
    tensor = original.apply([edits.Resize(((2, 1),)), edits.Rename()]).model.graph.initializer[0]
    assert (list(tensor.int32_data), tensor.raw_data) == ([15360], b"")


def test_int4_weights_survive_a_round_trip(tmp_path):
    path = model("g (float s) => (float[4096] y) { t = DequantizeLinear (w, s) y = Neg (t) }", opset=21)
    proto = onnx.load(path)
    proto.graph.initializer.append(
        onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [4096], [3, -2] * 2048)
    )
    onnx.save(proto, path)
    (tmp_path / "out").mkdir()
    load_onnx(path).apply([edits.Delete("y")]).write(tmp_path / "out")
    assert onnx.load(tmp_path / "out/repro.onnx").graph.initializer[0] == proto.graph.initializer[0]
    assert load_onnx(path).apply([edits.Resize(((4096, 2),))]).constant("w").tolist() == [3, -2]


def test_external_weights_stay_on_disk_and_only_those_in_use_are_written(tmp_path):
    proto = onnx.load(model("g (float[1000] x) => (float[1000] y) { t = Add (x, a) y = Mul (t, b) }"))
    for name, number in (("a", 1), ("b", 2)):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full(1000, number, np.float32), name))
    onnx.save(proto, "big.onnx", save_as_external_data=True, location="big.data")
    original = load_onnx(tmp_path / "big.onnx")
    assert original.model.ByteSize() < 300
    (tmp_path / "out").mkdir()
    original.apply([edits.Delete("t")]).write(tmp_path / "out")
    assert (tmp_path / "out/repro.onnx.data").stat().st_size == 4000
    assert (
        onnx.numpy_helper.to_array(onnx.load(tmp_path / "out/repro.onnx").graph.initializer[0]).tolist()
        == [2] * 1000
    )


@pytest.mark.parametrize("names", [["", ""], ["same", "same"]])
def test_nodes_are_told_apart_whatever_their_names(names):
    proto = onnx.load(model("g (float[2] x) => (float[2] y) { t = Sin (x) y = Cos (t) }"))
    for node, name in zip(proto.graph.node, names, strict=True):
        node.name = name
    onnx.save(proto, "named.onnx")
    assert kinds(load_onnx(Path("named.onnx")).apply([edits.Delete("t")]).model) == ["Cos"]


def test_a_long_list_of_constants_is_broken_into_lines_and_still_parses():
    constants = ", ".join(f"float[2] c{number} = {{1, {number}}}" for number in range(8))
    inputs = ", ".join(f"c{number}" for number in range(8))
    text = program(f"g (float[2] x) => (float[2] y) <{constants}> {{ y = Sum (x, {inputs}) }}").text()
    assert sum("float[2] c" in line for line in text.splitlines()) == 8
    assert len(onnx.parser.parse_model(text).graph.initializer) == 8


def test_a_size_that_is_worked_out_the_long_way_is_read_where_it_first_appears():
    graph = """g (float[n,m] x) => (int64[1] y) <int64[1] zero = {0}, int64[1] one = {1}> {
      shape = Shape (x)  rows = Gather (shape, zero)  columns = Gather (shape, one)
      swapped = Concat <axis = 0> (columns, rows)  again = Gather (swapped, one)
      y = Mul (again, columns) }"""
    assert program(graph).simplifications(edits.Rewire) == [edits.Rewire("again", "rows")]


@pytest.mark.parametrize(("dtype", "bits"), [("float16", 49408), ("bfloat16", 49184)])
def test_the_text_explains_the_bits_of_a_16_bit_float_and_still_parses(dtype, bits):
    text = program(f"g ({dtype}[2] x) => ({dtype}[2] y) <{dtype} c = {{{bits}}}> {{ y = Mul (x, c) }}").text()
    assert text.endswith(f"as their bits: {bits} is -2.5\n")
    assert len(onnx.parser.parse_model(text).graph.node) == 1
