"""Inputs that suit the model, and the legality of candidates."""

import numpy as np
import onnx
import pytest
from helpers import kinds, model, program, reproducer

import reducer
from reducer.core import Case, sizes_of
from reducer.formats.onnx.load import load_onnx
from reducer.formats.onnx.reference import PlainRuntime
from reducer.inputs.guessing import guess_inputs
from reducer.inputs.provider import InputProvider
from reducer.system.process import Cancel, Limits


def guess(graph, **more):
    return guess_inputs(Case(program(graph, **more)), PlainRuntime(Limits()), {}, 0, Cancel())


@pytest.mark.parametrize(
    ("graph", "sizes"),
    [
        (
            "g (float[past] a, float[seq] b, float[all] c) => (float[?] y) "
            "{ t = Concat <axis = 0> (a, b) y = Add (t, c) }",
            {"past": 4, "seq": 16, "all": 20},
        ),
        (
            "g (float[1,1,n] x, float[1,1,400] w) => (float[1,1,?] y) { y = Conv <strides = [320]> (x, w) }",
            {"n": 512},
        ),
        (
            "g (float[1,1,n] x) => (float[1,1,?] y) { y = MaxPool <kernel_shape = [17], strides = [4]> (x) }",
            {"n": 64},
        ),
        ("g (float[b,k] x, float[77,2] w) => (float[b,2] y) { y = MatMul (x, w) }", {"b": 1, "k": 77}),
    ],
)
def test_sizes_are_found(graph, sizes):
    found = guess(graph)
    assert (found.rejection, sizes_of(found.case.graph, found.case.inputs)) == (None, sizes)


def test_a_dim_that_is_named_by_a_formula_follows_it():
    graph = program(
        'g (float[past] a, float[seq] b, float["past + seq"] c) => (float[?] y) { y = Neg (c) }'
    ).graph
    assert sizes_of(graph, {}, {"past": 5, "seq": 3})["past + seq"] == 8


@pytest.mark.parametrize(
    "graph",
    [
        "g (int64 a, int64 b, int64 c) => (int64[7] y) { y = Range (a, b, c) }",
        "g (float[3,9] x, int64[1] k) => (float[3,4] y, int64[3,4] i) { y, i = TopK (x, k) }",
        "g (float[6] x, int64[2] s) => (float[2] y, float[4] z) { y, z = Split (x, s) }",
        "g (float[2,3] x, int64[4] p) => (float[5,4] y) { y = Pad (x, p) }",
        "g (float[2,3] x, int64[2] a) => (float[1,2,3,1] y) { y = Unsqueeze (x, a) }",
        "g (float[2,3,4] x, int64[1] a) => (float[2,3] y) { y = ReduceSum <keepdims = 0> (x, a) }",
        "g (float[9,8] x, int64[1] s, int64[1] e, int64[1] a) => (float[9,3] y) { y = Slice (x, s, e, a) }",
        "g (float[1,1,2,2] x, float[4] s) => (float[1,1,4,6] y) { y = Resize (x, , s) }",
    ],
)
def test_small_operands_give_the_declared_shapes(graph):
    assert guess(graph).rejection is None


@pytest.mark.parametrize(
    ("op", "opset"), [("LpPool", 19), ("AveragePool", 19), ("LpPool", onnx.defs.onnx_opset_version())]
)
def test_a_pool_keeps_room_for_its_window(op, opset):
    path = model(
        f"g (float[1,3,32,32] x) => (float[1,3,?,?] y) "
        f"{{ y = {op} <kernel_shape = [3, 3], strides = [3, 3]> (x) }}",
        opset=opset,
    )
    result = reducer.reduce(path, oracle=lambda proto: op in kinds(proto))
    proto = reproducer(result)
    kernel = next(
        attribute.ints for attribute in proto.graph.node[0].attribute if attribute.name == "kernel_shape"
    )
    sizes = [dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim[2:]]
    assert sizes == list(kernel)


def test_external_data_in_an_attribute_is_read(tmp_path):
    proto = onnx.load(
        model("g (int64[1] s) => (float[?] y) { y = ConstantOfShape <value = float[1] {7}> (s) }")
    )
    proto.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32([7]), "v"))
    onnx.save(proto, "ext.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    (tmp_path / "out").mkdir()
    load_onnx(tmp_path / "ext.onnx").write(tmp_path / "out")
    assert onnx.numpy_helper.to_array(onnx.load("out/repro.onnx").graph.node[0].attribute[0].t).tolist() == [
        7
    ]


def test_an_output_keeps_its_rank_when_an_attribute_that_sets_it_is_dropped():
    path = model("g (float[2,3] x, int64[1] a) => (float[?] y) { y = ReduceSum <keepdims = 0> (x, a) }")
    proto = reproducer(reducer.reduce(path, oracle=lambda proto: len(proto.graph.input) == 2))
    ranks = [len(entry.type.tensor_type.shape.dim) for entry in (proto.graph.input[0], proto.graph.output[0])]
    assert ranks[0] - ranks[1] == len(proto.graph.node[0].attribute)


def test_a_value_that_is_always_empty_starts_no_search_for_sizes():
    graph = """g (float[n] x) => (float[n] y, float[0] none) <int64[1] zero = {0}> {
      y = Neg (x) none = Slice (x, zero, zero) }"""
    assert len(guess(graph).tried) == 1


def test_a_candidate_is_checked_even_with_an_embedding_table_among_its_inputs():
    text = "g (float[50000,512] table) => (float[1,512] y) <int64[1] i = {%d}> { y = Gather (table, i) }"
    legal, illegal = (Case(program(text % row, name=f"{row}.onnx")) for row in (1, 60000))
    inputs = InputProvider([PlainRuntime(Limits())], legal, 0, {})
    assert inputs.validate(illegal, legal, Cancel()) is None


@pytest.mark.parametrize(("row", "is_taken"), [(0, False), (9, True)])
def test_a_case_that_broke_while_it_was_too_large_to_check_can_still_shrink(row, is_taken):
    def case(length, row):
        line = " ".join(f"v{index + 1} = Neg (v{index})" for index in range(length))
        text = (
            f"g (float[2] v0) => (float[1] y) <int64[1] i = {{{row}}}> {{ {line} y = Gather (v{length}, i) }}"
        )
        return Case(program(text, name=f"{length}-{row}.onnx"))

    inputs = InputProvider([PlainRuntime(Limits())], case(700, 0), 0, {})
    assert bool(inputs.validate(case(290, 9), case(310, row), Cancel())) == is_taken
