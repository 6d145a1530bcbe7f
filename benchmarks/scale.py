"""How cost grows with nodes, with models and with bytes. docs/benchmarks.md gives the method."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from onnx import TensorProto, helper

import reducer
from reducer.options import Options
from reducer.workflows.triage.run import Request, triage

WIDTH = 8192  # a float32 matrix of this width is 268 MB


def chain(path: Path, kinds: list[str]) -> None:
    nodes = [helper.make_node(kind, [f"v{i}"], [f"v{i + 1}"]) for i, kind in enumerate(kinds)]
    ends = [[helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, [2])] for i in (0, len(kinds))]
    graph = helper.make_graph(nodes, "chain", *ends)
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)]), path)


def sine_then_cosine(model: onnx.ModelProto) -> bool:
    sines = {node.output[0] for node in model.graph.node if node.op_type == "Sin"}
    return any(node.op_type == "Cos" and node.input[0] in sines for node in model.graph.node)


def nodes(folder: Path, count: int) -> str:
    kinds = [("Neg", "Sin", "Abs", "Cos")[i % 4] for i in range(count)]  # so that no kind stands out
    kinds[count * 2 // 3 : count * 2 // 3 + 2] = ["Sin", "Cos"]
    chain(folder / "chain.onnx", kinds)
    result = reducer.reduce(folder / "chain.onnx", oracle=sine_then_cosine, output=folder / "out")
    return f"{result.after.nodes} nodes left, {result.probes} probes"


def models(folder: Path, count: int) -> str:
    (folder / "zoo").mkdir()
    for number in range(count):
        chain(folder / f"zoo/{number}.onnx", ["Neg"] * (1 + number % 20) + ["Sin", "Cos"] * (number % 2))
    outcome = triage(Request([folder / "zoo"], Options(oracle=sine_then_cosine, output=str(folder / "out"))))
    return f"{len(outcome.bugs)} bug, {outcome.jobs_run} jobs"


def gigabytes(folder: Path, count: int) -> str:
    """Layers with external weights, and in their middle an op that IREE cannot compile at opset 11."""
    layers, size = count * 10**9 // (4 * WIDTH**2) + 1, 4 * WIDTH**2
    with (folder / "weights").open("wb") as file:
        file.truncate(layers * size)
    weights = [
        TensorProto(name=f"w{i}", dims=[WIDTH, WIDTH], data_type=1, data_location=1) for i in range(layers)
    ]
    for index, weight in enumerate(weights):
        for key, value in (("location", "weights"), ("offset", index * size), ("length", size)):
            weight.external_data.add(key=key, value=str(value))
    steps = [helper.make_node("MatMul", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(layers)]
    steps.append(helper.make_node("Unsqueeze", [f"v{layers}"], ["y"], axes=[0]))
    ends = [
        [helper.make_tensor_value_info(name, 1, shape)]
        for name, shape in (("v0", [1, WIDTH]), ("y", [1, 1, WIDTH]))
    ]
    model = helper.make_model(
        helper.make_graph(steps, "big", *ends, weights),
        ir_version=7,
        opset_imports=[helper.make_opsetid("", 11)],
    )
    (folder / "big.onnx").write_bytes(model.SerializeToString())
    result = reducer.reduce(
        folder / "big.onnx", stage="compilation", memory_limit="8G", output=folder / "out"
    )
    return f"{result.status}: {result.message}"


RUNS = [("nodes", 5_000), ("nodes", 50_000), ("models", 200), ("models", 2_000), ("gigabytes", 5)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="?", choices=("nodes", "models", "gigabytes"), help="default: all")
    parser.add_argument("count", nargs="?", type=int, help="run just this one, in this process")
    arguments = parser.parse_args()
    if arguments.count is None:
        for what, count in (run for run in RUNS if arguments.what in (None, run[0])):
            subprocess.run([sys.executable, __file__, what, str(count)], check=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        reducer.Result  # noqa: B018 - imports are not what is measured
        started = time.monotonic()
        outcome = globals()[arguments.what](Path(folder), arguments.count)
        seconds = round(time.monotonic() - started, 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(
        json.dumps(
            {arguments.what: arguments.count, "seconds": seconds, "own_peak_mb": peak, "outcome": outcome}
        )
    )


if __name__ == "__main__":
    main()
