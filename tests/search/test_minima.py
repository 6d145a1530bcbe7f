"""The search against fake oracles: the exact minimum, and a ceiling on probes."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import chain, fake_compiler, feeds, kinds, model, reproducer, shapes
from hypothesis import given
from hypothesis import strategies as st

import reducer


def has(*wanted):
    return lambda proto: set(wanted) <= set(kinds(proto))


def test_one_node_among_a_thousand():
    result = reducer.reduce(chain(1000, {617: "Sin", 100: "Sin", 800: "Sin"}), oracle=has("Sin"))
    assert (result.status, result.verified, kinds(reproducer(result))) == ("reduced", True, ["Sin"])
    assert (result.before.nodes, result.after.nodes) == (1000, 1)
    assert result.probes <= 25


def test_the_node_that_the_error_names_is_tried_first():
    def oracle(proto):
        names = [node.name for node in proto.graph.node]
        return "cannot lower node 'node300'" if "node300" in names else None

    result = reducer.reduce(chain(600), oracle=oracle)
    assert result.origin == ["node300"]
    assert result.probes <= 9


def test_two_distant_nodes_that_fail_only_together():
    result = reducer.reduce(chain(400, {20: "Sin", 380: "Cos"}), oracle=has("Sin", "Cos"))
    assert sorted(kinds(reproducer(result))) == ["Cos", "Sin"]
    assert result.probes <= 15


def test_a_long_way_between_connected_nodes_is_bypassed():
    def oracle(proto):
        reached = set()
        for node in proto.graph.node:
            if node.op_type == "Cos" and reached.intersection(node.input):
                return True
            if node.op_type == "Sin" or reached.intersection(node.input):
                reached.update(node.output)
        return False

    result = reducer.reduce(chain(300, {10: "Sin", 290: "Cos"}), oracle=oracle)
    assert kinds(reproducer(result)) == ["Sin", "Cos"]
    assert feeds(reproducer(result), "Sin", "Cos")
    assert result.probes <= 75


def test_a_long_stem_behind_the_named_node_goes_in_one_cut():
    def oracle(proto):
        names = {node.name for node in proto.graph.node}
        return "cannot lower node 'node19'" if {f"node{at}" for at in range(8, 20)} <= names else None

    result = reducer.reduce(chain(20), oracle=oracle)
    assert result.origin == [f"node{at}" for at in range(8, 20)]
    assert result.probes <= 90


def test_the_branches_that_join_a_needed_stem_go_at_once():
    lines = []
    for at in range(8):
        lines += (f"b{at}_{step} = Neg ({f'b{at}_{step - 1}' if step else 'x'})" for step in range(6))
        lines.append(f"s{at + 1} = Add (s{at}, b{at}_5)")
    path = model(f"g (float[1] s0, float[1] x) => (float[1] y) {{ {' '.join(lines)} y = Sin (s8) }}")

    def oracle(proto):
        made = {node.output[0]: node for node in proto.graph.node}
        node, length = next((node for node in made.values() if node.op_type == "Sin"), None), 0
        name = node and node.output[0]
        while node and (node := made.get(node.input[0])) and node.op_type == "Add":
            length += 1
        return f"cannot lower '{name}'" if length == 8 else None

    passes = ["cut-upstream", "delete-nodes"]
    result = reducer.reduce(path, oracle=oracle, passes=passes)
    assert kinds(reproducer(result)) == ["Add"] * 8 + ["Sin"]
    cuts = result.statistics["cut-upstream"]
    assert (cuts["nodes_removed"] >= 42, cuts["accepted"] <= 2) == (True, True)


def test_a_refused_step_is_tried_again_once_the_case_has_changed():
    def oracle(proto):
        is_narrow = shapes(proto.graph.input)[0] == [1, 1]
        return "Sin" in kinds(proto) and (is_narrow or "Cos" in kinds(proto))

    result = reducer.reduce(chain(2, {0: "Sin", 1: "Cos"}), oracle=oracle)
    assert kinds(reproducer(result)) == ["Sin"]
    assert result.probes <= 10


def test_the_search_does_not_drift_to_an_easier_failure():
    def oracle(proto):
        return "bad pair" if feeds(proto, "Sin", "Cos") else "lone cosine" if "Cos" in kinds(proto) else None

    result = reducer.reduce(chain(60, {30: "Sin", 31: "Cos"}), oracle=oracle)
    assert (result.signature, kinds(reproducer(result))) == ("bad pair", ["Sin", "Cos"])
    assert [other["signature"] for other in result.others] == ["lone cosine"]
    assert kinds(onnx.load(Path(result.bundle, "others/1/repro.onnx"))) == ["Cos"]


def test_a_size_shrinks_to_its_exact_threshold_and_the_issue_says_so():
    result = reducer.reduce(
        chain(5, shape=(100, 64)), oracle=lambda proto: shapes(proto.graph.input)[0][0] >= 17
    )
    assert shapes(reproducer(result).graph.input) == [[17, 1]]
    assert result.needs == ["passes with 16 along axis 0 of x0, fails with 17"]
    assert shapes(onnx.load(Path(result.bundle, "passing.onnx")).graph.input) == [[16, 1]]
    assert result.probes <= 30


def test_a_lone_op_that_fails_in_any_form_loses_its_details_in_one_probe():
    path = model("g (float16[6,40,8] x, float16[6,40,8] w) => (float16[6,40,8] y) { y = Div (x, w) }")
    result = reducer.reduce(path, oracle=has("Div"))
    graph = reproducer(result).graph
    assert (shapes(graph.input), [value.name for value in graph.input]) == ([[1], [1]], ["x0", "x1"])
    assert graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    assert result.probes <= 2


def test_shrinking_never_leaves_an_op_with_an_empty_result():
    path = model(
        """g (float[2,16] x) => (float[2,4] y) <float[2] scales = {1, 0.25}> { y = Resize (x, "", scales) }"""
    )
    result = reducer.reduce(path, oracle=has("Resize"))
    assert shapes(reproducer(result).graph.input) == [[1, 4]]
    assert shapes(reproducer(result).graph.output) == [[1, 1]]


def test_a_needed_dynamic_dim_and_dtype_stay_and_are_explained():
    def oracle(proto):
        first = proto.graph.input[0].type.tensor_type
        return first.elem_type == onnx.TensorProto.FLOAT16 and bool(first.shape.dim[1].dim_param)

    path = model("g (float16[batch,seq,8] x) => (float16[batch,seq,8] y) { t = Neg (x) y = Abs (t) }")
    result = reducer.reduce(path, oracle=oracle)
    assert shapes(reproducer(result).graph.input) == [[1, "N", 1]]
    assert result.needs[:2] == [
        "passes when seq is static (1); in the reproducer, seq is N",
        "passes in float32, fails in float16",
    ]


def test_a_weight_that_must_be_constant_becomes_a_splat():
    path = model("g (float[4,600] x) => (float[4,600] y) { y = Add (x, w) }")
    proto = onnx.load(path)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(600, dtype=np.float32), "w"))
    onnx.save(proto, path)

    def oracle(candidate):
        types = onnx.shape_inference.infer_shapes(candidate).graph
        wide = [list(tensor.dims) for tensor in types.initializer] + shapes(types.value_info)
        return "Add" in kinds(candidate) and [600] in wide

    result = reducer.reduce(path, oracle=oracle)
    assert kinds(reproducer(result)) == ["ConstantOfShape", "Add"]
    assert result.after.bytes < 250


def test_two_models_with_one_bug_give_one_reproducer():
    first = reducer.reduce(chain(40, {7: "Sin"}, "a.onnx", (4, 9)), oracle=has("Sin"))
    other = model(
        "other (float[n,5] left) => (float[n,5] out) { mid = Exp (left) out = Sin (mid) }", "b.onnx"
    )
    proto = onnx.load(other)
    proto.ir_version, proto.producer_name = 9, "another exporter"
    onnx.save(proto, other)
    assert reproducer(first) == reproducer(reducer.reduce(other, oracle=has("Sin")))


@pytest.mark.parametrize(
    "needs",
    [
        lambda graph: [one.name for one in graph.input] == graph.node[0].input[::-1],
        lambda graph: graph.output[0].type.tensor_type.shape.dim[0].dim_param,
    ],
    ids=["order of the inputs", "name of a dim"],
)
def test_names_go_even_if_the_failure_needs_what_is_tidied_with_them(needs):
    path = model(
        """secret (int64[1] secret_a, float[2] secret_b) => (float[secret_n] secret_y) {
          secret_y = Expand (secret_b, secret_a) }"""
    )
    result = reducer.reduce(path, oracle=lambda proto: bool(needs(proto.graph)), passes=["strip-names"])
    assert b"secret" not in Path(result.bundle, "repro.onnx").read_bytes()
    assert "names" not in result.remains


def test_the_reproducer_is_the_same_at_any_number_of_jobs():
    path, oracle = (
        chain(90, dict.fromkeys((5, 40, 41, 77), "Sin") | {3: "Cos", 60: "Cos", 61: "Cos"}),
        fake_compiler(Sin="no sine"),
    )
    results = [reducer.reduce(path, oracle=oracle, jobs=jobs, output=f"j{jobs}") for jobs in (1, 4)]
    assert reproducer(results[0]) == reproducer(results[1])
    assert results[0].origin == results[1].origin


def test_a_result_that_does_not_replay_is_not_called_verified():
    calls = []

    def oracle(proto):
        calls.append(proto)
        return len(calls) <= 6

    result = reducer.reduce(chain(3), oracle=oracle)
    assert not result.verified
    assert json.loads(Path(result.bundle, "result.json").read_text())["verified"] is False
    assert "not been verified" in Path(result.bundle, "issue.md").read_text()


@pytest.mark.parametrize(
    "graph",
    [
        """g (bool c, float[3] x) => (float[3] y) {
          y = If (c) <then_branch = a () => (float[3] r) { t = Neg (x) r = Sin (t) },
                      else_branch = b () => (float[3] r) { t = Abs (x) r = Exp (t) }> }""",
        """g (int64 n, bool c, float[3] x) => (float[3] y, float[?,3] all) {
          y, all = Loop (n, c, x)
          <body = b (int64 i, bool k, float[3] v) => (bool j, float[3] w, float[3] s) {
            j = Identity (k) t = Sin (v) w = Add (t, x) s = Neg (w) }> }""",
        """g (float[3] s0, float[5,3] xs) => (float[3] s, float[5,3] ys) {
          s, ys = Scan (s0, xs)
          <num_scan_inputs = 1, body = b (float[3] p, float[3] x) => (float[3] q, float[3] y) {
            q = Add (p, x) y = Sin (q) }> }""",
        """g (float[3] x) => (float[3] y) { t = local.f (x) y = local.f (t) }
          <domain: "local", opset_import: ["" : 19]> f (a) => (b) { t = Neg (a) b = Sin (t) }""",
        """g (float[6] x) => (float[?] y) <int64 i = {0}> {
          parts = SplitToSequence (x) one = SequenceAt (parts, i) y = Sin (one) }""",
        "g (float[4] x) => (float[?] y) { t = custom.Mystery (x) u = Sin (t) y = custom.Mystery (u) }",
        """g (float[4] x) => (float[2] y) <float hi = {1.0}> {
          t = Clip (x, , hi) a, b = Split <num_outputs = 2> (t) u, mask = Dropout (b) y = Sin (u) }""",
        "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { t = Add (x, w) y = Sin (t) }",
        "g (float8e4m3fn[4] x) => (bfloat16[4] y) { t = Cast <to = 1> (x) u = Sin (t) y = Cast <to = 16> "
        "(u) }",
    ],
    ids=["if", "loop", "scan", "function", "sequence", "custom", "optional", "initializer-input", "narrow"],
)
def test_a_node_comes_out_of_any_surroundings(graph):
    path = model(graph, domains=', "local" : 1, "custom" : 1')
    result = reducer.reduce(path, oracle=lambda proto: b"Sin" in proto.SerializeToString())
    onnx.checker.check_model(reproducer(result), full_check=True)
    assert kinds(reproducer(result)) == ["Sin"]
    assert not reproducer(result).functions
    assert [entry.domain for entry in reproducer(result).opset_import] == [""]


def test_a_body_that_is_needed_is_reduced_inside():
    path = model(
        """g (bool c, float[3] x) => (float[3] y) { p = Exp (x)
          y = If (c) <then_branch = a () => (float[3] r) { t = Neg (p) u = Sin (t) r = Abs (u) },
                      else_branch = b () => (float[3] r) { t = Abs (p) r = Exp (t) }> }"""
    )
    result = reducer.reduce(path, oracle=has("If", "Sin"))
    assert sorted(kinds(reproducer(result))) == ["If", "Sin"]


def test_a_model_that_the_checker_refuses_is_reported_and_still_reduced():
    path = model("g (float[2] x, float[3] z) => (float[2] y) { t = Sin (x) u = Neg (t) y = Add (u, z) }")
    result = reducer.reduce(path, oracle=has("Sin"))
    assert kinds(reproducer(result)) == ["Sin"]
    assert "fails the ONNX checker" in result.notes[0]


@given(st.data())
def test_any_set_of_needed_nodes_in_any_graph_is_found_exactly(tmp_path, data):
    size = data.draw(st.integers(2, 30))
    needed = data.draw(st.sets(st.integers(0, size - 1), min_size=1, max_size=3))
    marks = dict(zip(sorted(needed), ("Max", "Min", "Sub"), strict=False))
    reads = [(data.draw(st.integers(0, index)), data.draw(st.integers(0, index))) for index in range(size)]
    lines = (f"v{index + 1} = {marks.get(index, 'Add')} (v{a}, v{b})" for index, (a, b) in enumerate(reads))
    path = model(f"g (float[2] v0) => (float[2] v{size}) {{ {' '.join(lines)} }}")

    def oracle(proto):
        onnx.checker.check_model(proto, full_check=True)  # would show as another failure
        return set(marks.values()) <= set(kinds(proto))

    result = reducer.reduce(path, oracle=oracle)
    assert sorted(kinds(reproducer(result))) == sorted(marks.values())
    assert result.others == []
