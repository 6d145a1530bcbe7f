"""At a later opset a model gives the same outputs, or the upgrade is refused with a reason."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import cli, kinds, program
from rewriting import numbers, one_node, run

from reducer.core.repairs import NotApplicable
from reducer.formats.onnx.load import load_onnx
from reducer.formats.onnx.weights import Extent, Weights

X = numbers((2, 4, 3, 3))
IMAGE, SIGNAL = {"x": X}, {"x": X[..., :1].copy()}
GROUPS = {"scale": np.float32([1, 2]), "bias": np.float32([3, 4])}
GROWING, SHRINKING, MIXED = np.float32([[1, 1, 2, 1.7], [1, 1, 0.7, 0.7], [1, 1, 0.7, 1.7]])
BOXES = {"boxes": np.float32([[0, 0, 2, 2]]), "batch": np.int64([0])}
CHANGED = [
    ("GroupNormalization", 18, IMAGE, GROUPS, {"num_groups": 2}),
    ("GroupNormalization", 18, IMAGE | GROUPS, {}, {"num_groups": 2, "dynamic": {"x": [1]}}),
    *(
        (kind, 11, IMAGE, {}, {"axis": axis})
        for kind in ("Hardmax", "Softmax", "LogSoftmax")
        for axis in (None, 2, 3, -1)
    ),
    *(
        case
        for mode in ({"mode": "nearest"}, {"mode": "linear"})
        for case in [
            ("Upsample", 7, IMAGE, {}, {"scales": GROWING.tolist(), **mode}),
            ("Upsample", 9, IMAGE | {"scales": GROWING}, {}, mode),
            ("Resize", 10, IMAGE | {"scales": MIXED}, {}, mode),
            *(("Resize", 10, IMAGE, {"scales": scales}, mode) for scales in (GROWING, SHRINKING, MIXED)),
        ]
    ),
    ("RoiAlign", 10, IMAGE | BOXES, {}, {}),
    ("GridSample", 16, IMAGE | {"grid": numbers((2, 2, 2, 2))}, {}, {"mode": "bicubic"}),
    ("DFT", 17, SIGNAL, {}, {}),
    ("DFT", 17, SIGNAL, {}, {"axis": 2}),
    ("Clip", 7, IMAGE, {}, {"max": 0.0}),
    ("Pad", 7, IMAGE, {}, {"pads": [0, 0, 1, 1] * 2, "value": 2.0}),
    ("Dropout", 10, IMAGE, {}, {"ratio": 0.3}),
    ("BatchNormalization", 7, IMAGE, {name: np.float32([1, 2, 3, 4]) for name in "sbmv"}, {}),
    ("Slice", 9, IMAGE, {}, {"starts": [1], "ends": [3], "axes": [1]}),
    ("TopK", 9, IMAGE, {}, {"k": 2, "outputs": 2}),
    ("Scatter", 9, IMAGE | {"at": np.zeros((1, 4, 3, 3), np.int64), "new": -X[:1]}, {}, {}),
    ("Split", 11, IMAGE, {}, {"outputs": 2, "axis": 1, "split": [1, 3]}),
    ("Squeeze", 11, SIGNAL, {}, {"axes": [3]}),
    ("ReduceSum", 11, IMAGE, {}, {"axes": [1]}),
    ("ReduceMax", 13, IMAGE, {}, {"axes": [1]}),
]


def upgraded(model, opset):
    onnx.save(model, "old.onnx")
    load_onnx(Path("old.onnx")).upgraded(opset).save(Path("new.onnx"))
    return onnx.load("new.onnx")


def check_same(model, feeds, opset=21):
    result = upgraded(model, opset)
    onnx.checker.check_model(result, full_check=True)
    assert result.opset_import[0].version == opset
    for have, want in zip(run(result, feeds), run(model, feeds), strict=True):
        np.testing.assert_allclose(have, want, atol=1e-5, strict=True)
    return result


@pytest.mark.parametrize(("kind", "old", "feeds", "constants", "more"), CHANGED, ids=[c[0] for c in CHANGED])
def test_an_op_that_changed_keeps_its_outputs(kind, old, feeds, constants, more):
    check_same(one_node(kind, feeds, constants, opset=old, **more), feeds)


def test_an_op_in_a_branch_of_a_function_keeps_its_outputs():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18, "local" : 1]>
        g (float[2,4,3,3] x, bool c) => (float[2,4,3,3] y) <float[2] s = {1, 2}> { y = local.F (x, s, c) }
        <domain: "local", opset_import: ["" : 18]> F (a, s, c) => (b) { b = If (c) <
          then_branch = t () => (float[2,4,3,3] n) { n = GroupNormalization <num_groups = 2> (a, s, s) },
          else_branch = e () => (float[2,4,3,3] m) { m = Neg (a) }> }""")
    assert not check_same(model, IMAGE | {"c": np.array(True)}).functions


def test_an_old_ir_version_and_the_long_name_of_the_standard_domain_are_upgraded_too():
    model = one_node("Pad", IMAGE, opset=7, pads=[0, 0, 1, 1] * 2)
    model.ir_version, model.opset_import[0].domain = 3, "ai.onnx"
    assert [entry.name for entry in check_same(model, IMAGE).graph.input] == ["x"]


@pytest.mark.parametrize("columns", [100, 1000])
def test_weights_stay_in_their_file_unread(columns, monkeypatch):
    weight = numbers((3, columns))
    onnx.save(one_node("MatMul", IMAGE, {"w": weight}, opset=11), "old.onnx", save_as_external_data=True)
    original = load_onnx(Path("old.onnx"))
    with monkeypatch.context() as patch:
        for owner, name in ((Weights, "at"), (Extent, "read")):
            patch.delattr(owner, name)
        result = original.upgraded(21)
    assert isinstance(result.constant("w"), np.memmap)
    np.testing.assert_array_equal(result.constant("w"), weight)


def test_a_weight_in_a_function_stays_in_its_file_when_the_rule_inlines_it():
    weight = numbers((3, 500))
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18, "local" : 1]>
        g (float[2,3] x) => (float[2,500] y) { y = local.F (x) }
        <domain: "local", opset_import: ["" : 18]> F (a) => (b) {
          w = Constant <value = float {0}> () b = MatMul (a, w) }""")
    model.functions[0].node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, "old.onnx", save_as_external_data=True, convert_attribute=True)
    result = load_onnx(Path("old.onnx")).rewritten("inline-functions", None).program
    stored = result.constant(result.model.graph.node[-1].input[1])
    assert (kinds(result.model), result.problem, type(stored)) == (["MatMul"], None, np.memmap)
    np.testing.assert_array_equal(stored, weight)


def test_a_cast_whose_meaning_cannot_be_kept_is_refused():
    cast = program("g (float[2] x) => (float[2] y) { t = Cast <to = 18> (x) y = Cast <to = 1> (t) }")
    assert kinds(cast.upgraded(23).model) == ["Cast", "Cast"]
    with pytest.raises(NotApplicable, match="treats infinities differently"):
        cast.upgraded(24)


def test_a_refusal_of_onnx_has_its_reason_and_not_its_source():
    graph = """g (float[1,2,2] x, float[2,2] s) => (float[1,2,2] y) {
        y = BatchNormalization <spatial = 0> (x, s, s, s, s) }"""
    with pytest.raises(NotApplicable, match=r"refuses the model: Attribute spatial must have value 1$"):
        program(graph, opset=7).upgraded(21)


def test_a_group_normalization_passes_at_a_later_opset():
    onnx.save(one_node("GroupNormalization", IMAGE, GROUPS, opset=18, num_groups=2), "model.onnx")
    ended = cli("check", "model.onnx", "--opset", 21, "--tool", "onnxruntime")
    assert ended.returncode == 0, ended.stdout + ended.stderr
