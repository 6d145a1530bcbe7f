"""What each strategy offers, without any search."""

from helpers import chain, program

from reducer.core import Case, Flag, Hint, edits
from reducer.formats.onnx.load import load_onnx
from reducer.passes import strategies as s

RESIDUAL = """g (float[n,8] x) => (float[n,8] y, float[n,8] side) <float[8] k = {1, 2, 3, 4, 5, 6, 7, 8}> {
  a = Relu (x) b = Mul (a, k) c = Add (a, b) side = Relu (x) y = Sin (c) }"""


def plans(strategy, case, hint=None):
    return {
        plan.key: list(getattr(plan, "edits", None) or getattr(plan, "steps", ()))
        for plan in strategy(case, hint)
    }


def test_suspects_start_with_the_named_op_alone_and_grow():
    case = Case(load_onnx(chain(60, {30: "Sin"})))
    regions = [step[0].ops for step in plans(s.keep_suspects, case, Hint(kind="Sin"))["focus"]]
    assert regions[0] == {"v31"}
    assert regions[0] < regions[1] < regions[2]


def test_all_busy_kernels_are_tried_together_after_the_slowest_alone():
    case = Case(load_onnx(chain(60, {10: "Cos", 30: "Sin"})))
    sin, cos = Hint(kind="Sin"), Hint(kind="Cos")
    steps = plans(s.keep_suspects, case, Hint(fused=(sin,), busy=(cos, sin)))["focus"]
    assert [step[0].ops for step in steps[:3]] == [{"v31"}, {"v30", "v31"}, {"v10", "v11", "v30", "v31"}]


def test_a_region_is_also_tried_with_the_values_that_others_read_as_outputs():
    graph = Case(program(RESIDUAL)).graph
    assert s.suspects.shared_values(graph, frozenset({"a", "b"})) == [edits.Expose("a")]
    assert s.suspects.shared_values(graph, frozenset({"a", "b", "c"})) == []


def test_the_cone_leaves_out_what_does_not_feed_the_culprit():
    [(keep,)] = plans(s.keep_culprit_cone, Case(program(RESIDUAL)), Hint(kind="Add"))["cone"]
    assert keep.ops == {"a", "b", "c"}


def test_a_residual_sum_is_bypassed_through_its_earlier_input():
    assert edits.Rewire("c", "a") in plans(s.bypass_nodes, Case(program(RESIDUAL)))["bypass"]


def test_a_size_is_never_subtracted_from_itself():
    case = Case(program("g (int64[1] a) => (int64[1] y) { b = Abs (a) y = Sub (a, b) }"))
    assert edits.Rewire("b", "a") not in plans(s.bypass_nodes, case)["bypass"]


def test_only_the_later_of_two_equal_ops_is_merged():
    assert plans(s.merge_duplicates, Case(program(RESIDUAL))) == {"duplicates": [edits.Rewire("side", "a")]}


def test_sizes_go_by_powers_of_two_and_then_exactly():
    found = plans(s.shrink_dims, Case(program(RESIDUAL)))
    assert [[step[0].sizes[0][1] for step in found[key]] for key in ("8", "8 exactly")] == [
        [1, 2, 4],
        [5, 6, 7],
    ]


def test_a_dynamic_dim_gets_its_usual_size():
    assert plans(s.make_dims_static, Case(program(RESIDUAL))) == {"static": [edits.MakeStatic("n", 1)]}


def test_known_ops_are_folded_and_shape_operands_keep_their_dtype():
    case = Case(
        program(
            "g (float16[4] x, int64[1] t) => (float16[?] y, int64[1] n) { n = Shape (x) y = Reshape (x, t) }"
        )
    )
    assert plans(s.fold_constants, case) == {"fold": [edits.Delete("n")]}
    assert plans(s.retype_to_float32, case) == {"float32": [edits.Retype("float16", "float32")]}


def test_a_tuning_flag_goes_first_and_list_items_last():
    flags = (Flag("compile", ("--ops=a,b",), 0), Flag("compile", ("--exhaustive-tune",), 1))
    found = plans(s.drop_flags, Case(program(RESIDUAL), flags))
    assert (next(iter(found.values())), found["items 0"]) == (
        [edits.DropFlag(1)],
        [edits.DropItem(0, "a"), edits.DropItem(0, "b")],
    )
