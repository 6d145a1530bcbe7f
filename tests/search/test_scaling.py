"""Ten times the program may cost only a few more probes, whichever pass has the work."""

from pathlib import Path

import pytest
from helpers import chain, fake_compiler, kinds, model, program

import reducer
from reducer.core import edits


def mlir_calls(count):
    """Each function does one thing and calls the next. The last has the bug."""
    functions = []
    for number in range(count):
        rest = f"func.call @f{number + 1}(%0) : (tensor<2xf32>) -> tensor<2xf32>"
        functions.append(
            f"func.func {'private ' if number else ''}@f{number}(%a: tensor<2xf32>) -> tensor<2xf32> {{\n"
            f"  %0 = math.{'absf' if number else 'cos'} %a : tensor<2xf32>\n"
            f"  %1 = {rest if number + 1 < count else 'math.sin %0 : tensor<2xf32>'}\n"
            "  return %1 : tensor<2xf32>\n}\n"
        )
    Path("calls.mlir").write_text("".join(functions))
    return "calls.mlir"


def branches(count):
    steps = "\n".join(
        f"v{n + 1} = If (c) <then_branch = t () => (float[2] a{n}) {{ a{n} = Neg (v{n}) }},"
        f" else_branch = e () => (float[2] b{n}) {{ b{n} = Abs (v{n}) }}>"
        for n in range(count)
    )
    return model(f"g (bool c, float[2] x) => (float[2] y) {{ v0 = Cos (x) {steps} y = Sin (v{count}) }}")


def operands(count):
    inputs = ", ".join(f"float[{n + 2}] x{n}" for n in range(count))
    names = ", ".join(f"x{n}" for n in range(count))
    return model(
        f"g ({inputs}) => (float[?] y) {{ a = Concat <axis = 0> ({names}) b = Cos (a) y = Sin (b) }}"
    )


def outputs(count):
    declared = ", ".join(f"float[2] y{n}" for n in range(count))
    steps = " ".join(f"y{n} = {('Cos', 'Sin', 'Neg')[min(n, 2)]} (x)" for n in range(count))
    return model(f"g (float[2] x) => ({declared}) {{ {steps} }}")


def line(count):
    return chain(count, {1: "Cos", count - 2: "Sin"})


@pytest.mark.parametrize("build", [line, branches, operands, outputs])
def test_an_onnx_model_ten_times_as_large(build):
    def oracle(proto):
        return {"Sin", "Cos"} <= set(kinds(proto))

    small, large = (reducer.reduce(build(count), oracle=oracle, output=f"{count}") for count in (20, 200))
    assert small.after.nodes == large.after.nodes == 2
    assert large.probes <= small.probes + 15


@pytest.mark.long
def test_mlir_calls_are_inlined_in_batches():
    check = fake_compiler(**{"'math.cos.*math.sin' -z": "both"})
    small, large = (reducer.reduce(mlir_calls(n), oracle=check, output=f"{n}", jobs=1) for n in (30, 300))
    assert small.after.nodes == large.after.nodes == 2
    assert large.probes <= small.probes + 15


def test_a_chain_of_shape_arithmetic_takes_its_shortest_form_in_one_step():
    graph = """g (float[n,m] x) => (int64[?] y) <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}> {
        s = Shape (x)  n = Gather (s, zero)  a = Neg (x)  t = Shape (a)  m = Gather (t, one)
        u = Unsqueeze (n, first)  v = Unsqueeze (m, first)  both = Concat <axis = 0> (v, u)
        again = Gather (both, one)  sum = Add (again, zero)  y = Range (zero, sum, one) }"""
    original = program(graph)
    shortest = original.apply(original.simplifications(edits.Rewire))
    assert [op.kind for op in shortest.graph.top] == ["Shape", "Gather", "Range"]
