"""The general rules about control flow, sequences and optionals."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import check, check_declines, kinds_in, numbers, parsed

from rewrites.definitions import control
from rewrites.general import branches, containers, expansion, loops, widening

few = settings(max_examples=10)
X = numbers((3, 4))
ROWS = st.sampled_from(["3", "N"])


def loop(count, condition="yes", going_on="Identity (on)", rows="3", inputs=""):
    return parsed(f"""g (float[{rows},4] x {inputs}) => (float[{rows},4] y, float[?,4] sums)
        <int64 count = {{{count}}}, bool yes = {{1}}, int64 two = {{2}}, int64[1] first = {{0}}> {{
        y, sums = Loop ({"n" if inputs else "count"}, {condition}, x) <body =
            b (int64 i, bool on, float[{rows},4] v) => (bool next, float[{rows},4] w, float[4] sum) {{
            next = {going_on}
            turn = Cast <to = 1> (i)
            scaled = Mul (v, turn)
            is_early = Less (i, two)
            w = If (is_early) <then_branch = t () => (float[{rows},4] a) {{ a = Add (scaled, x) }},
                               else_branch = e () => (float[{rows},4] b) {{ b = Neg (scaled) }}>
            sum = ReduceSum <keepdims = 0> (w, first)
        }}> }}""")


@few
@given(st.integers(1, 4), st.sampled_from(["yes", ""]), ROWS)
def test_unroll_loop(count, condition, rows):
    assert not {"Loop", "If"} & kinds_in(
        check(loops.unroll_loop, loop(count, condition, rows=rows), {"x": X})
    )


def test_a_loop_that_is_long_or_may_stop_is_not_unrolled():
    check_declines(loops.unroll_loop, loop(10**6))
    check_declines(loops.unroll_loop, loop(4, going_on="Less (i, two)"))
    check_declines(loops.unroll_loop, loop(4, inputs=", int64 count, int64 n"))


@few
@given(st.integers(1, 5), st.sampled_from(["Identity (on)", "Less (i, two)"]), ROWS)
def test_carry_scan_outputs(count, going_on, rows):
    model = loop(1, going_on=going_on, rows=rows, inputs=", int64 n")
    check_declines(
        loops.carry_scan_outputs, check(loops.carry_scan_outputs, model, {"x": X, "n": np.array(count)})
    )


@few
@given(st.sampled_from([0, 1, 5, 2**62]), st.integers(0, 9), st.booleans(), ROWS)
def test_loop_without_early_exit(limit, last, starts, rows):
    model = parsed(f"""g (float[{rows},4] x, int64 n, bool c, int64 last) => (float[{rows},4] y) {{
        y = Loop (n, c, x) <body =
            b (int64 i, bool on, float[{rows},4] v) => (bool next, float[{rows},4] w) {{
            next = Less (i, last)  turn = Cast <to = 1> (i)  w = Add (v, turn) }}> }}""")
    feeds = {"x": X, "n": np.array(limit), "c": np.array(starts), "last": np.array(last)}
    assert "If" in kinds_in(check(control.loop_without_early_exit, model, feeds))


@few
@given(st.integers(-2, 1), st.integers(-2, 1), st.integers(0, 1), st.integers(0, 1))
def test_unroll_scan(axis, output_axis, direction, output_direction):
    model = parsed(f"""g (float[3] s, float[3,3] x) => (float[3] y, float[3,3] all) {{
        y, all = Scan (s, x) <num_scan_inputs = 1,
            scan_input_axes = [{axis}], scan_output_axes = [{output_axis}],
            scan_input_directions = [{direction}], scan_output_directions = [{output_direction}],
            body = b (float[3] v, float[3] e) => (float[3] w, float[3] o) {{
                w = Sub (e, v)  o = Mul (w, s) }}> }}""")
    assert "Scan" not in kinds_in(check(loops.unroll_scan, model, {"s": X[:, 3], "x": X[:, :3]}))


def branching(rows, inputs="", constants="", op="Mul (x, x)", dtype="float"):
    return parsed(f"""g ({dtype}[{rows},4] x {inputs}) => ({dtype}[{rows},4] y) {constants} {{
        y = If (c) <then_branch = t () => ({dtype}[{rows},4] a) {{ a = {op} }},
                    else_branch = e () => ({dtype}[{rows},4] b) <{dtype} k = {{2}}> {{
                        b = Add (x, k) }}> }}""")


@few
@given(ROWS, st.integers(0, 1))
def test_inline_constant_if(rows, truth):
    constant = f"<bool c = {{{truth}}}>"
    assert "If" not in kinds_in(check(branches.inline_constant_if, branching(rows, "", constant), {"x": X}))
    check_declines(branches.inline_constant_if, branching(rows, ", bool c", constant))


@few
@given(ROWS, st.booleans(), st.sampled_from([(), (1,)]))
def test_if_as_where(rows, truth, shape):
    model = branching(rows, ", bool[1] c" if shape else ", bool c")
    assert "If" not in kinds_in(check(branches.if_as_where, model, {"x": X, "c": np.full(shape, truth)}))


def test_a_branch_that_may_fail_is_not_computed_in_vain():
    check_declines(branches.if_as_where, branching("3", ", bool c", op="Div (x, x)", dtype="int32"))
    check_declines(branches.if_as_where, branching("N", ", bool c, float[M,4] z", op="Add (x, z)"))


def test_rules_reach_into_bodies():
    check(
        expansion.expand_function, branching("N", ", bool c", op="Softmax (x)"), {"x": X, "c": np.array(True)}
    )
    halves = branching("N", ", bool c", dtype="float16")
    check(widening.wider_floats, halves, {"x": X.astype(np.float16), "c": np.array(True)})


SOURCES = [
    "s = SplitToSequence <axis = 1> (x)",
    "s = SplitToSequence <axis = -1> (x, three)",
    "s = SplitToSequence <axis = 1> (x, parts)",
    "n = Neg (x)  s = SequenceConstruct (x, n)",
    "e = SequenceEmpty ()  n = Neg (x)  f = SequenceInsert (e, x)  s = SequenceInsert (f, n, at)",
    "t = SplitToSequence <axis = 1> (x)  s = SequenceErase (t, at)",
    """t = SplitToSequence <axis = 1> (x)
       s = SequenceMap (t, x) <body = b (float[?,1] p, float[?,4] q) => (float[?,4] r) { r = Sub (p, q) }>""",
]


@given(st.sampled_from(SOURCES), st.integers(-1, 1), ROWS)
def test_sequences_as_tensors(source, position, rows):
    model = parsed(f"""g (float[{rows},4] x) => (float[?,?] one, float[?,?] all, int64 length)
        <int64 at = {{{position}}}, int64 three = {{3}}, int64[2] parts = {{1, 3}}> {{
        {source}  one = SequenceAt (s, at)  all = ConcatFromSequence <axis = 1> (s)
        length = SequenceLength (s) }}""")
    assert not any(
        "Sequence" in kind for kind in kinds_in(check(containers.sequences_as_tensors, model, {"x": X}))
    )


@few
@given(st.integers(0, 1), st.integers(-2, 1))
def test_sequences_are_stacked(axis, new_axis):
    model = parsed(f"""g (float[3,4] x) => (float[?,?] y) {{
        s = SplitToSequence <axis = {axis}, keepdims = 0> (x)
        y = ConcatFromSequence <axis = {new_axis}, new_axis = 1> (s) }}""")
    check(containers.sequences_as_tensors, model, {"x": X})


@few
@given(ROWS, st.sampled_from(["o", "x"]))
def test_optionals_as_tensors(rows, source):
    model = parsed(f"""g (float[{rows},4] x) => (float[{rows},4] y, bool full, bool empty) {{
        o = Optional (x)  y = OptionalGetElement ({source})
        full = OptionalHasElement ({source})  empty = OptionalHasElement () }}""")
    assert kinds_in(check(containers.optionals_as_tensors, model, {"x": X})) == {"Identity", "Constant"}
