"""What an issue says that its bug needs, with oracles that are Python functions."""

import re
from pathlib import Path

import onnx
import pytest
from helpers import chain, fake_compiler, feeds, kinds, model, reproducer, script, shapes
from hypothesis import given, settings
from hypothesis import strategies as st

import reducer


def settings_in(proto):
    """The shape of each input, and the numbers of each constant."""
    found = {one.name: shape for one, shape in zip(proto.graph.input, shapes(proto.graph.input), strict=True)}
    return found | {one.name: onnx.numpy_helper.to_array(one).tolist() for one in proto.graph.initializer}


@settings(max_examples=6)
@given(st.integers(2, 5), st.integers(2, 4), st.sampled_from(["Expand (x, s)", "Add (x, w)"]))
def test_a_line_names_all_that_differs_in_its_run(least, rows, call):
    graph = f"""g (float[1,7] x, float[{rows},7] w) => (float[{rows},7] y) <int64[2] s = {{{rows}, 7}}> {{
        y = {call} }}"""
    result = reducer.reduce(model(graph), oracle=lambda proto: shapes(proto.graph.input)[0][-1] >= least)
    line = next(line for line in result.needs if re.match(r"passes with \d+ along", line))
    failing, passing = (
        settings_in(reproducer(result)),
        settings_in(onnx.load(Path(result.bundle, "passing.onnx"))),
    )
    differing = [name for name in failing if failing[name] != passing[name]]
    assert differing and all(re.search(rf"\b{name}\b", line) for name in differing)


def test_an_issue_with_no_finding_says_what_was_tried():
    path = model("g (float16[1] x) => (float16[1] y) { y = Sin (x) }")
    result = reducer.reduce(path, oracle=fake_compiler(Sin="it went wrong"), skip_passes="retype-to-float32")
    assert result.needs == []
    assert "it was also tried:\n- in float32" in Path(result.bundle, "issue.md").read_text()


def test_words_alone_make_no_request_for_support():
    result = reducer.reduce(chain(3, {1: "Sin"}), oracle=fake_compiler(Sin="unknown operand 3"))
    assert result.cause == "bug"


def test_a_constant_that_fails_only_as_it_is_stored_is_a_bug():
    def oracle(proto):
        is_listed = any(not tensor.raw_data for tensor in proto.graph.initializer)
        return "unsupported Where" if is_listed and "Where" in kinds(proto) else None

    graph = "g (float[1] a, float[1] b) => (float[1] y) <bool[1] c = {1}> { y = Where (c, a, b) }"
    result = reducer.reduce(model(graph), oracle=oracle)
    assert result.cause == "bug" and "not stored as raw bytes" in result.title and "bool" in result.needs[0]


def test_a_complaint_of_the_checker_counts_only_if_the_failure_goes_with_it():
    path = model(
        "g (float[2] x) => (float[2] y) { a = Invented (x)  b = Neg (x)  c = Sin (b)  y = Add (a, c) }"
    )
    crash = script("crash.sh", 'if grep -aq Sin "$1"; then kill -SEGV $$; fi')
    assert reducer.check(path, oracle=f"{crash} {{}}").cause == "bug"
    assert reducer.check(path, oracle=fake_compiler(Invented="what is this")).cause == "model"


def test_the_indices_of_a_scatter_shrink_with_its_data():
    graph = """g (float[8,1] x, float[1] u) => (float[8,1] y) <int64[1,2] at = {7, 0}> {
        y = ScatterND (x, at, u) }"""
    result = reducer.reduce(
        model(graph), oracle=lambda proto: "ScatterND" in kinds(proto) and shapes(proto.graph.input)[0][0] > 1
    )
    assert shapes(reproducer(result).graph.input)[0] == [2, 1]


def test_a_request_for_support_does_not_deny_the_use_that_passes():
    def oracle(proto):
        return "unsupported Sin" if "Sin" in kinds(proto) and proto.opset_import[0].version < 17 else None

    result = reducer.reduce(model("g (float[1] x) => (float[1] y) { y = Sin (x) }", opset=13), oracle=oracle)
    assert result.needs == ["passes at opset 17, fails at 13"]
    assert "No simpler use" not in Path(result.bundle, "issue.md").read_text()


@pytest.mark.parametrize(("outputs", "result"), [('y, "", s', "float[1,1] s"), ("y", "float16[1,1] y")])
def test_an_output_that_is_omitted_is_named_beside_other_causes(outputs, result):
    def oracle(proto):
        counts = [
            sum(map(bool, one.output)) for one in proto.graph.node if one.op_type == "LayerNormalization"
        ]
        is_narrow = proto.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
        return is_narrow and counts == [2 if "s" in outputs else 1]

    graph = f"g (float16[1,1] x, float16[1] w) => ({result}) {{ {outputs} = LayerNormalization (x, w) }}"
    title = reducer.reduce(model(graph), oracle=oracle).title
    assert "an omitted optional output" in title and "float16" in title


def test_two_forms_that_pass_only_together_are_both_named_and_no_third():
    def oracle(proto):
        nodes = [node for node in proto.graph.node if node.op_type == "LayerNormalization"]
        given = [{one.name for one in node.attribute} for node in nodes]
        is_spelt_out = all("epsilon" in names for names in given) and all(len(n.input) == 3 for n in nodes)
        return None if is_spelt_out else "it went wrong"

    graph = "g (float[1] x, float[1] w) => (float[1] y) { y = LayerNormalization (x, w) }"
    [line] = reducer.reduce(model(graph), oracle=oracle).needs
    assert line.count("write out") == 2 and "attributes" in line and "operands" in line


def test_an_inner_value_that_has_to_be_an_output_is_named():
    def oracle(proto):
        return feeds(proto.graph, "Sin", "Cos") and len(proto.graph.output) == 2

    graph = "g (float[1] x) => (float[1] a, float[1] b) { a = Sin (x)  b = Cos (a) }"
    assert "an inner value that is also an output" in reducer.reduce(model(graph), oracle=oracle).title


def test_a_value_without_a_type_has_a_workaround_that_the_issue_shows():
    def oracle(proto):
        typed = {one.name for one in (*proto.graph.input, *proto.graph.value_info)}
        is_untyped = any(node.op_type == "Sin" and node.input[0] not in typed for node in proto.graph.node)
        return is_untyped and "Gelu" in kinds(proto)

    graph = "g (float[1] x) => (float[1] y) { a = com.microsoft.Gelu (x)  y = Sin (a) }"
    result = reducer.reduce(model(graph, domains=', "com.microsoft" : 1'), oracle=oracle, workarounds=True)
    assert result.workarounds == ["declare the type and shape of values that have none"]
    assert onnx.load(Path(result.bundle, "workaround.onnx")).graph.value_info


def test_an_issue_neither_counts_nor_names_the_flags_that_were_dropped():
    result = reducer.reduce(chain(1, {0: "Sin"}), oracle=fake_compiler(Sin="no sine"), flags=["--idle"])
    text = Path(result.bundle, "issue.md").read_text()
    assert result.flags.removed == ["--idle"] and "idle" not in text and "does not need" not in text


def test_a_bundle_that_is_written_on_the_way_says_that_the_search_goes_on():
    issues = []

    def watch(progress):
        issues.extend(file.read_text() for file in Path().glob("out/issue.md"))

    options = {"oracle": fake_compiler(Sin="no sine"), "budget": 100, "output": "out", "progress": watch}
    reducer.reduce(chain(3, {1: "Sin"}), **options)
    assert "while the search was still running" in issues[0] and "had not finished" in issues[0]
    assert not any("time budget" in text or "small program" in text for text in issues)


def test_a_form_that_only_turns_a_crash_into_an_error_is_named_as_that():
    body = 'grep -aq Unique "$1" || exit 0; grep -aq _unused_ "$1" || kill -SEGV $$; echo "error: no"; exit 1'
    path = model("g (float[1] x) => (float[?] y) { y = Unique (x) }")
    result = reducer.reduce(path, oracle=str(script("crash.sh", body)))
    assert result.title.startswith("Unique with an omitted optional output")
    assert result.needs[0].startswith("gives an error in place of the crash in an equivalent form: write out")


def test_one_of_two_like_ops_passes_alone():
    graph = "g (float[3] x) => (float[3] a, float[3] b) { t = Neg (x)  a = Sin (t)  b = Sin (x) }"
    result = reducer.reduce(model(graph), oracle=lambda proto: kinds(proto).count("Sin") == 2)
    assert result.needs[-1] == "passes with only one of the two Sin ops, fails with both"
    assert "with two Sin ops" in result.title


def test_attributes_that_matter_together_share_a_line_and_sizes_come_last():
    def oracle(proto):
        names = {one.name for node in proto.graph.node for one in node.attribute}
        is_wide = proto.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.DOUBLE
        return {"alpha", "beta"} <= names and is_wide and shapes(proto.graph.input)[0][-1] > 2

    graph = "g (double[5] x) => (double[5] y) { y = HardSigmoid <alpha = 0.5, beta = 0.25> (x) }"
    first, second, last = reducer.reduce(model(graph), oracle=oracle).needs
    assert (
        first
        == "fails only with alpha=0.5 and beta=0.25 together on HardSigmoid: passes without any one of them"
    )
    assert (second, last) == (
        "passes in float32, fails in float64",
        "passes with 2 along axis 0 of x0, fails with 3",
    )
