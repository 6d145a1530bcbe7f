"""Every edit that a strategy offers gives a legal program or none, from any number of threads."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest
from helpers import kinds, model, reproducer
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import reducer
from reducer.core import Case, Chunks, Hint, edits
from reducer.experiments.neighbours import neighbours
from reducer.formats.onnx.load import load_onnx
from reducer.inputs import legality
from reducer.passes import strategies

# Each takes the float[n,6] values `a` and `b`, and gives another as `r`.
BLOCKS = (
    "{r} = Add ({a}, {b})",
    "{r} = Mul ({a}, row)",
    "{r}k = Add (row, row) {r}j = Neg ({r}k) {r} = Sub ({a}, {r}j)",
    "{r}s = Shape ({a}) {r}f = Reshape ({b}, flat) {r} = Reshape ({r}f, {r}s)",
    "{r}m = ReduceMax <keepdims = 1> ({a}, last) {r} = Sub ({b}, {r}m)",
    "{r}h = Cast <to = 10> ({a}) {r} = Cast <to = 1> ({r}h)",
    "{r}p, {r}q = Split <axis = 1> ({a}, parts) {r} = Concat <axis = 1> ({r}q, {r}p)",
    "{r} = Gather <axis = 1> ({a}, order)",
    "{r} = MatMul ({a}, weight)",
    """{r} = If (c) <then_branch = t () => (float[n,6] {r}t) {{ {r}u = Sin ({a}) {r}t = Add ({r}u, row) }},
                     else_branch = e () => (float[n,6] {r}e) {{ {r}e = Abs ({b}) }}>""",
    """{r} = Loop (trips, c, {a}) <body = l (int64 {r}i, bool {r}c, float[n,6] {r}v)
         => (bool {r}d, float[n,6] {r}w) {{ {r}d = Identity ({r}c) {r}w = Add ({r}v, {b}) }}>""",
)
CONSTANTS = f"""float[6] row = {{1, 2, 3, 4, 5, 6}}, int64[1] flat = {{-1}}, int64[1] last = {{1}},
  int64[2] parts = {{2, 4}}, int64[6] order = {{5, 4, 3, 2, 1, 0}}, int64 trips = {{2}},
  float[6,6] weight = {{{", ".join(map(str, range(36)))}}}"""


@st.composite
def graphs(draw):
    lines = []
    for index in range(draw(st.integers(1, 4))):
        a, b = (draw(st.integers(0, index)) for _ in range(2))
        lines.append(draw(st.sampled_from(BLOCKS)).format(r=f"v{index + 1}", a=f"v{a}", b=f"v{b}"))
    text = f"g (float[n,6] v0, bool c) => (float[n,6] v{len(lines)}) <{CONSTANTS}> {{ {' '.join(lines)} }}"
    return text.replace("[n,", draw(st.sampled_from(["[n,", "[3,"])))


def offered(case):
    passes = dict.fromkeys(one for phase in strategies.EVERYTHING for one in phase.passes)
    for strategy, hint in itertools.product(passes, (None, Hint(kind=case.graph.top[-1].kind))):
        for plan in strategy(case, hint):
            yield from [tuple(plan.edits), *zip(plan.edits)] if isinstance(plan, Chunks) else plan.steps
    yield from (tuple(change.edits) for change in neighbours(case) if change.edits)


@pytest.fixture
def restless_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.long
@settings(phases=[Phase.generate], max_examples=60)
@given(graphs())
def test_an_offered_edit_gives_a_legal_program_or_none_from_any_thread(restless_threads, text):
    path = model(text)
    case, shared = Case(load_onnx(path)), Case(load_onnx(path))
    assert case.program.problem is None
    steps = list(dict.fromkeys(offered(case)))
    alone = [case.apply(step) for step in steps]
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(shared.apply, steps))
    assert [one and one.digest for one in alone] == [one and one.digest for one in together]
    for step, candidate in zip(steps, alone, strict=True):
        if candidate is not None and legality.is_well_formed(candidate, case):
            candidate.program.write(Path())
            onnx.checker.check_model("repro.onnx", full_check=True)
            assert candidate.size
        elif candidate is not None:  # only an edit that changes types can leave ops that no longer fit
            assert not all(
                isinstance(edit, edits.Delete | edits.Keep | edits.Lift | edits.Tidy) for edit in step
            ), (step, candidate.program.problem, candidate.program.text())


def test_two_threads_fold_a_chain_of_constants_alike(restless_threads):
    lines = " ".join(f"k{n + 1} = Neg (k{n})" for n in range(40))
    path = model(f"g (float[1] x) => (float[1] y) <float[1] k0 = {{2}}> {{ {lines} y = Add (x, k40) }}")
    for _ in range(10):
        with ThreadPoolExecutor(2) as pool:
            results = pool.map(load_onnx(path).apply, [[edits.Keep(frozenset({"y"}))]] * 2)
            assert [result.nodes for result in results] == [1, 1]


@pytest.mark.parametrize("words", [[f"word{n}".encode() for n in range(200)], [b"\xff\xfe", b"ok"]])
def test_a_needed_constant_of_strings_is_no_obstacle(words):
    proto = onnx.load(
        model("g (int64[2] i) => (string[2] y) { j = Abs (i) w = Identity (v) y = Gather (w, j) }")
    )
    proto.graph.initializer.add(
        name="v", data_type=onnx.TensorProto.STRING, dims=[len(words)], string_data=words
    )
    onnx.save(proto, "model.onnx")

    def oracle(candidate):
        return "Gather" in kinds(candidate) and any(
            t.string_data == words for t in candidate.graph.initializer
        )

    result = reducer.reduce("model.onnx", oracle=oracle)
    assert (result.verified, kinds(reproducer(result))[-1]) == (True, "Gather")


@pytest.mark.parametrize("word", [b"mmmm", b"nnnn", b"dddd", b"gggg", b"pppp"])
def test_a_name_that_is_not_utf_8_is_no_obstacle(word):
    proto = onnx.load(
        model('gggg (float[dddd] x) => (float[dddd] y) { ["nnnn"] mmmm = Neg (x) y = Sin (mmmm) }')
    )
    proto.producer_name = "pppp"
    Path("model.onnx").write_bytes(proto.SerializeToString().replace(word, b"a\xff\xfeb"))
    result = reducer.reduce("model.onnx", oracle=lambda candidate: "Neg" in kinds(candidate))
    assert (result.verified, kinds(reproducer(result))) == (True, ["Neg"])
