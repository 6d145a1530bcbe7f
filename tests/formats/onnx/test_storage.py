"""A tool is given a model as its file had it, also after edits, and a repair can change just that."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import CASES, model, reproducer

import reducer
from reducer.core import edits
from reducer.formats.onnx.load import load_onnx

BRANCHES = """g (bool c, float[2] x) => (float[2] y) { secret = Neg (x)  y = If (c) <
    then_branch = a () => (float[2] p) { twin = Sin (secret)  p = Abs (twin) },
    else_branch = b () => (float[2] q) { twin = Cos (secret)  q = Abs (twin) }> }"""


def shares_a_name(proto):
    bodies = [one.g for node in proto.graph.node for one in node.attribute if one.HasField("g")]
    names = [name for body in bodies for node in body.node for name in node.output]
    return len(names) > len(set(names))


def written(program):
    program.save(Path("written.onnx"))
    return onnx.load("written.onnx", load_external_data=False)


def with_raw_name():
    path = model("g (float[2] x) => (float[2] y) { QQQQ = Neg (x)  t = Sin (QQQQ)  y = Abs (t) }")
    path.write_bytes(path.read_bytes().replace(b"QQQQ", b"a\xff\xfeb"))
    return path


def with_external_shape():
    proto = onnx.load(model("g (float[4] x) => (float[2,2] y) { t = Neg (x)  y = Reshape (t, s) }"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([2, 2]), "s"))
    onnx.save(proto, "model.onnx", save_as_external_data=True, size_threshold=0, location="data.bin")
    return Path("model.onnx")


def test_the_reproducer_of_a_bug_in_shared_names_has_them_and_none_of_the_users():
    result = reducer.reduce(model(BRANCHES), oracle=lambda proto: shares_a_name(proto) and "a name twice")
    found = reproducer(result)
    assert result.verified and shares_a_name(found) and b"twin" not in found.SerializeToString()
    assert result.title.endswith("a name twice") and "one name for two values" in result.title


def test_the_reproducer_of_a_bug_in_shared_names_gains_no_second_bug_behind_it():
    def oracle(proto):
        if shares_a_name(proto):
            return "error: failed to legalize operation"
        return b"Neg" not in proto.SerializeToString() and "a second bug"

    result = reducer.reduce(model(BRANCHES), oracle=oracle)
    assert "one name for two values" in result.title and b"Neg" in reproducer(result).SerializeToString()


def test_the_unused_results_of_an_if_go_with_the_outputs():
    graph = """g (bool c, float[2] x) => (float[2] y, float[2] z) { y, z = If (c) <
        then_branch = a () => (float[2] p, float[2] r) { p = Sin (x)  r = Tan (x) },
        else_branch = b () => (float[2] q, float[2] s) { q = Cos (x)  s = Tan (x) }> }"""
    result = reducer.reduce(
        model(graph),
        oracle=lambda proto: b"Tan" in proto.SerializeToString() and "no",
        passes=["drop-outputs"],
    )
    assert b"Sin" not in reproducer(result).SerializeToString()


def test_the_reproducer_of_another_bug_has_unique_names():
    def oracle(proto):
        return all(kind in proto.SerializeToString() for kind in (b"Sin", b"Cos")) and "both"

    assert not shares_a_name(reproducer(reducer.reduce(model(BRANCHES), oracle=oracle)))


def test_renaming_is_a_step_and_changes_nothing_else():
    result = reducer.fix(model(BRANCHES), oracle=lambda one: shares_a_name(one) and "twice", no_bundles=True)
    assert (result.status, [step["rule"] for step in result.steps]) == ("fixed", ["unique-names"])
    text = onnx.printer.to_text(onnx.load(Path(result.folder, "model.onnx")))
    assert text.replace("twin_1", "twin") == onnx.printer.to_text(onnx.load("model.onnx"))


def test_another_rewrite_keeps_the_shared_names():
    assert shares_a_name(written(load_onnx(model(BRANCHES)).rewritten("opset-21", None).program))


def test_a_name_that_hides_an_outer_one_is_written_back_and_the_checker_sees_it():
    path = model(
        BRANCHES.replace("twin = Sin (secret)  p = Abs (twin)", "secret = Sin (x)  p = Abs (secret)")
    )
    program = load_onnx(path)
    assert written(program) == onnx.load(path) and "single static assignment" in program.problem
    assert program.rewritten("unique-names", None).program.problem is None


def test_a_cut_in_a_branch_stays_legal_where_the_branches_name_their_results_as_the_if_does():
    path = model(
        BRANCHES.replace("] p)", "] y)")
        .replace("] q)", "] y)")
        .replace("p = ", "y = ")
        .replace("q = ", "y = ")
    )
    program = load_onnx(path)
    assert written(program) == onnx.load(path)
    cut = written(program.apply([edits.Delete("twin")]))
    assert "twin" in [value.name for value in cut.graph.input]
    onnx.checker.check_model(cut)


def test_a_name_that_is_not_utf_8_survives_edits_until_its_step():
    program = load_onnx(with_raw_name()).apply([edits.Delete("y")])
    assert b"a\xff\xfeb" in written(program).SerializeToString()
    assert b"\xff\xfe" not in written(program.rewritten("readable-names", None).program).SerializeToString()


@pytest.mark.parametrize(
    ("make", "rule"), [(with_external_shape, "inline-small-tensors"), (with_raw_name, "readable-names")]
)
def test_a_file_that_onnx_runtime_refuses_for_how_it_is_stored_does_not_pass(make, rule):
    path = make()
    refuses_raw_bytes = {"oracle": lambda proto: b"\xff\xfe" in proto.SerializeToString() and "bad bytes"}
    tool = refuses_raw_bytes if rule == "readable-names" else {"tool": "onnxruntime"}
    result = reducer.fix(path, no_bundles=True, **tool)
    assert (result.status, [step["rule"] for step in result.steps]) == ("fixed", [rule])


@pytest.mark.long
def test_iree_fails_on_shared_names_and_the_search_keeps_to_that():
    found = reducer.reduce(CASES / "if_same_names.onnx", no_pass_test=True)
    assert shares_a_name(reproducer(found)) and "one name for two values" in found.title
    fixed = reducer.fix(CASES / "if_same_names.onnx", no_bundles=True)
    assert (fixed.status, [step["rule"] for step in fixed.steps]) == ("fixed", ["unique-names"])
