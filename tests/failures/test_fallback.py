"""An accelerator that leaves some ops to the CPU, on a tool whose refusals and bugs a test plants."""

import re
from collections import Counter
from types import SimpleNamespace

import onnx
import pytest
from helpers import chain, kinds, model, program, reproducer
from hypothesis import given
from hypothesis import strategies as st
from toy import Toy, plant_fixture  # noqa: F401

import reducer
from reducer.core.diagnostics import Diagnostics
from reducer.core.placement import Placement, parts
from reducer.formats.onnx.load import load_onnx
from reducer.toolchains import registry

PRINTING = """import onnx
    nodes = onnx.load(path).graph.node
    print(*(f"left {{node.op_type}}." for node in nodes if node.op_type in {declined}))"""
NPU = {"tool": "npu", "backend": "npu"}
SIGNS = "g (float[8] x) => (float[8] y) { a = Sin (x) b = Sign (a) c = Mul (b, x) d = Erf (c) y = Neg (d) }"


class _Diagnostics(Diagnostics):
    def left_to_cpu(self, kind):
        return re.escape(f"left {kind}.")


class Npu(Toy):
    name = "npu"
    diagnostics = _Diagnostics()
    declined = ()

    def __init__(self, setup):
        super().__init__(setup)
        if self.backend == "npu":
            self.further_stages, self.cpu_options = ("fallback",), {"backend": None}

    def placement(self, folder):
        nodes = [node for node in onnx.load(folder / "repro.onnx").graph.node if node.op_type != "Constant"]
        left = tuple((node.op_type, node.name) for node in nodes if node.op_type in self.declined)
        taken = Counter(node.op_type for node in nodes if node.op_type not in self.declined)
        return Placement("npu", dict(taken), left) if self.backend == "npu" else None


@pytest.fixture
def decline(plant, monkeypatch):
    entries = registry._entries() | {"npu": SimpleNamespace(load=lambda: Npu)}
    monkeypatch.setattr(registry, "_entries", lambda: entries)
    return lambda *declined: monkeypatch.setattr(Npu, "declined", declined)


def test_a_fallback_reduces_to_the_first_op_that_is_declined(decline, plant):
    decline("Sin", "Cos")
    plant("npu", on_load=PRINTING.format(declined=("Sin", "Cos")))
    result = reducer.reduce(chain(40, {9: "Cos", 30: "Sin"}), stage="fallback", **NPU)
    assert (result.verified, kinds(reproducer(result)), result.probes < 20) == (True, ["Cos"], True)
    assert result.title == "[npu] Support request: Cos falls back to the CPU"


def test_a_model_that_is_all_on_the_cpu_shows_nothing_and_is_not_fixed(decline):
    decline("Erf")
    assert reducer.check(chain(1, {0: "Erf"}), **NPU).status == "inconclusive"
    assert reducer.check("chain.onnx", stage="compilation", **NPU).status == "inconclusive"
    fix = reducer.fix("chain.onnx", no_bundles=True, **NPU)
    assert (fix.status, fix.blockers[0]["stage"], fix.model) == ("unfixed", "fallback", None)


def test_arithmetic_on_sizes_is_no_fallback(decline):
    decline("Concat")
    path = model("""g (float[n] x) => (float[?,?] y) <int64[1] one = {1}> {
        s = Shape (x) shape = Concat <axis = 0> (s, one) y = Reshape (x, shape) }""")
    result = reducer.check(path, stage="fallback", **NPU)
    assert (result.status, result.placement["CPU"]) == ("passes", {"Concat": 1})


@pytest.mark.parametrize(("stage", "status"), [(None, "fixed"), ("fallback", "partial")])
def test_fix_goes_on_past_an_op_that_it_cannot_move(decline, stage, status):
    decline("Sin", "Sign")
    fix = reducer.fix(model(SIGNS), stage=stage, no_bundles=True, **NPU)
    assert (fix.status, [step["rule"] for step in fix.steps]) == (status, ["sign-as-comparisons"])
    assert "Sin" in (fix.blockers[0]["title"] if stage else fix.message)


def test_an_op_is_not_moved_to_where_it_goes_wrong(decline, plant):
    decline("Sign")
    plant("npu", on_run='if b"Greater" in content or b"Less" in content: outputs[0] += 1')
    fix = reducer.fix(model(SIGNS), no_bundles=True, **NPU)
    assert (fix.status, fix.steps) == ("passes", [])


def test_a_reproducer_keeps_an_op_on_the_accelerator(decline, plant):
    decline("Sin")
    plant("npu", on_run='if b"Sin" in content: sys.exit("error: copy failed")')
    result = reducer.reduce(chain(4, {1: "Sin"}), passes=["delete-nodes"], **NPU)
    assert (result.verified, result.after.nodes) == (True, 2)


def test_a_failure_that_needs_no_accelerator_is_the_cpus(decline, plant):
    decline("Sin")
    for backend in ("npu", "cpu"):
        plant(backend, on_run='if b"Sin" in content: sys.exit("error: no sine")')
    result = reducer.reduce(chain(4, {1: "Sin"}), passes=["delete-nodes"], **NPU)
    assert (result.title.startswith("[cpu]"), kinds(reproducer(result))) == (True, ["Sin"])


@pytest.mark.parametrize(("declined", "cures"), [("Less", 0), ("Cos", 1)])
def test_a_change_that_moves_work_to_the_cpu_is_no_cure(decline, plant, declined, cures):
    decline(declined)
    plant("npu", on_run='if b"Sign" in content: sys.exit("error: no signs")')
    needs = reducer.reduce(chain(1, {0: "Sign"}), passes=["delete-nodes"], **NPU).needs
    assert sum("Sign as comparisons" in line for line in needs) == cures


@given(st.lists(st.booleans(), min_size=1, max_size=8))
def test_a_line_of_ops_has_a_part_for_each_change_of_side(sides):
    graph = load_onnx(chain(len(sides))).graph
    changes = sum(one != other for one, other in zip(sides, sides[1:], strict=False))  # noqa: RUF007
    assert parts(graph, [op.id for op, on_cpu in zip(graph.top, sides, strict=True) if on_cpu]) == changes + 1


def test_branches_side_by_side_share_their_parts():
    graph = program(
        "g (float[2] x) => (float[2] y) { n = Neg (x) a = Sin (n) b = Cos (n) y = Add (a, b) }"
    ).graph
    assert parts(graph, ["a", "b"]) == 3


def test_the_ops_of_a_branch_have_parts_of_their_own():
    graph = program("""g (float[2] x, bool k) => (float[2] y) { y = If (k) <
        then_branch = t () => (float[2] c) { a = Sin (x) b = Cos (a) c = Sin (b) },
        else_branch = e () => (float[2] d) { d = Neg (x) }> }""").graph
    assert parts(graph, ["b"]) == 3


def test_an_op_in_a_function_is_moved_too(decline):
    decline("Sign", "F")  # the tool does not look inside functions
    graph = """g (float[4] x) => (float[4] y) { t = Sin (x) u = my.F (t) y = Mul (u, x) }
        <domain: "my", opset_import: ["" : 19]> F (v) => (b) { b = Sign (v) }"""
    fix = reducer.fix(model(graph, domains=', "my" : 1'), stage="fallback", no_bundles=True, **NPU)
    assert (fix.status, fix.steps[-1]["rule"]) == ("fixed", "sign-as-comparisons")
