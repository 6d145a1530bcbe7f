"""Wrong numbers are held to what cures the original, on a toy tool with two miscompiles."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from helpers import kinds, model, reproducer
from hypothesis import given
from hypothesis import strategies as st
from toy import Toy, plant_fixture, swapping  # noqa: F401

import reducer
from reducer.cli.commands import cli
from reducer.core import Case
from reducer.core.repairs import Switch
from reducer.experiments import switching
from reducer.experiments.bench import Trial
from reducer.oracle.oracle import Answer
from reducer.search import curing
from reducer.workflows.triage import run
from reducer.workflows.triage.pools import InlinePool

SERIAL = "TOY_SERIAL=1"
# Beside an Atan, a Cosh is wrong only in parallel. With no Atan it is wrong in any case.
TWO_BUGS = (
    f'if b"Atan" not in content or not __import__("os").getenv("TOY_SERIAL"): {swapping("Cosh", "Sinh")}'
)
BESIDE_ATAN = "g (float[4] x) => (float[4] y) { a = Neg (x)  b = Atan (a)  c = Cosh (b)  y = Abs (c) }"


@pytest.fixture
def two_bugs(plant, monkeypatch):
    switches = [Switch("env", f"TOY_{name}=1", name.lower()) for name in ("A", "B", "SERIAL", "C")]
    monkeypatch.setattr(Toy, "switches", lambda self, case, stage, context: switches)
    plant(on_load=TWO_BUGS)


def test_the_reproducer_keeps_what_its_cure_acts_on(two_bugs):
    result = reducer.reduce(model(BESIDE_ATAN), tool="toy")
    assert (kinds(reproducer(result)), result.cure) == (["Atan", "Cosh"], [SERIAL])
    assert result.needs[0] == f"passes with {SERIAL}" and "with serial" in result.title
    assert result.probes <= 60


def test_a_case_that_drifted_while_it_was_too_large_to_ask_is_stepped_back_from(two_bugs, monkeypatch):
    monkeypatch.setattr(curing, "_MOST_NODES", 3)
    graph = BESIDE_ATAN.replace("a = Neg (x)", "n = Relu (x)  a = Neg (n)")
    result = reducer.reduce(
        model(graph), tool="toy", skip_passes="keep-suspects,keep-culprit-cone,cut-upstream"
    )
    assert (kinds(reproducer(result)), result.cure) == (["Atan", "Cosh"], [SERIAL])


@pytest.mark.parametrize(
    ("without_crash", "cure"), [("outputs", [SERIAL]), ("[one + 1 for one in outputs]", [])]
)
def test_a_crash_is_cured_only_by_a_switch_that_gives_the_right_numbers(two_bugs, plant, without_crash, cure):
    end = f'{without_crash} if os.getenv("TOY_SERIAL") else os.abort()'
    plant(on_run=f'import os; outputs = ({end}) if b"Cosh" in content else outputs')
    result = reducer.reduce(model("g (float[1] x) => (float[1] y) { y = Cosh (x) }"), tool="toy")
    assert (result.stage, result.cure) == ("compiled_inference", cure)


def test_a_backend_on_which_the_original_is_right_is_a_cure_too(plant, monkeypatch):
    monkeypatch.setattr(Toy.backends, "on_the_cpu", ("cpu", "other"))
    plant(on_load=swapping("Cosh", "Sinh"))
    plant("other", on_run='if b"Atan" not in content: sys.exit("error: out of bounds")')
    result = reducer.reduce(model(BESIDE_ATAN), tool="toy")
    assert (kinds(reproducer(result)), result.cure) == (["Atan", "Cosh"], None)


@pytest.mark.parametrize("cheaper", ["cured", "uncured"])
def test_triage_tells_two_bugs_of_the_same_ops_by_their_cures(two_bugs, plant, monkeypatch, cheaper):
    """Whichever is reduced first has the pattern of the other, and cutting that out ends its failure."""
    monkeypatch.setattr(run, "_local_pool", lambda request: InlinePool())
    serial = '__import__("os").getenv("TOY_SERIAL")'
    is_other = 'b"Atan" in content'
    plant(on_load=f"if not ({serial} and ({is_other}) == {cheaper == 'uncured'}): {swapping('Cosh', 'Sinh')}")
    model("g (float[4] x) => (float[4] y) { y = Cosh (x) }", "zoo/small.onnx")
    model(BESIDE_ATAN, "zoo/large.onnx")
    done = CliRunner().invoke(
        cli, ["triage", "zoo", "--tool", "toy", "--json"], obj=(), standalone_mode=False
    )
    searches = json.loads(done.stdout)["searches"]
    cures = [json.loads(file.read_text())["cure"] for file in Path().glob("*/bugs/*/result.json")]
    assert searches == 2 and (cheaper == "cured" or sorted(cures) == [[], [SERIAL]])


def test_sizes_shrink_beside_a_weight_that_has_to_stay_a_constant(plant):
    is_constant = "len(session.get_inputs()) == 1"
    plant(on_run=f'if b"MatMul" in content and {is_constant}: outputs = [one + 1 for one in outputs]')
    weight = ", ".join(str(n / 7) for n in range(72))
    graph = f"g (float[3,8] x) => (float[3,9] y) <float[8,9] w = {{{weight}}}> {{ y = MatMul (x, w) }}"
    path = model(graph)
    result = reducer.reduce(path, tool="toy", skip_passes="weights-to-splats,simplify-values")
    assert set(reproducer(result).graph.initializer[0].dims) == {1}


class Switched:
    """A bench on which a case passes once all the switches of some cure are given."""

    def __init__(self, cures):
        self.cures, self.asked = cures, set()

    def run(self, change, case):
        given = frozenset(int(step.add[2:]) for step in change.steps)
        self.asked.add(given)
        return Trial(
            change, answer=Answer.PASSES if any(cure <= given for cure in self.cures) else Answer.SAME
        )


@given(st.permutations(range(32)), st.lists(st.integers(1, 2), max_size=3))
def test_each_cure_is_found_in_a_few_probes_and_none_in_one(order, sizes):
    planted = [frozenset(order[2 * at : 2 * at + size]) for at, size in enumerate(sizes)]
    bench, switches = Switched(planted), [Switch("compile", f"--{number}") for number in range(32)]
    found = [
        frozenset(int(one.word[2:]) for one in cure) for cure in switching.cures(bench, switches, Case(None))
    ]
    assert found == sorted(planted, key=max)
    assert len(bench.asked) <= 1 + 8 * sum(sizes)
