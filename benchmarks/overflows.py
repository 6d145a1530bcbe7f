"""Plant two overflows in a zoo model in float16, and see which nodes `reduce fix` puts in float32.

The fixed model is run with stock tools, and compared with the same planted model in float32.
"""

import argparse
import json
import random
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import webgpu
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

TOOLS = Path(sysconfig.get_path("scripts"))
TARGETS = {"webgpu": webgpu.OPTIONS, "iree": ["--tool=iree"]}
# Each is a chain of ops from a value, whose largest number is first made 2,000. All but the last op of a
# chain overflow, so the whole chain has to be in float32.
PLANTS = {
    "infinite": [("Mul", 400), ("Div", 400)],
    "finite": [("Mul", None), ("Add", 1e4), ("Sqrt",)],  # its reciprocal follows, and 1/inf is 0
    "moved": [("Mul", 400), ("Transpose",), ("Neg",), ("Transpose",), ("Div", -400)],  # the CPU overflows too
}
_LARGEST = 2000


def largest(model: onnx.ModelProto, name: str, inputs: dict) -> float:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.output.append(helper.make_empty_tensor_value_info(name))
    return float(np.abs(ort.InferenceSession(copy.SerializeToString()).run([name], inputs)[0]).max())


def plant(model: onnx.ModelProto, name: str, kind: str, prefix: str, inputs: dict) -> set[str]:
    """Put a chain behind a value, and return the names of the nodes that have to be in float32."""
    gain, graph = _LARGEST / largest(model, name, inputs), model.graph
    last = [("Reciprocal",), ("Mul", 400)] if kind == "finite" else [("Div", gain)]
    nodes, value = [], f"{prefix}/in"
    for number, (op, *constant) in enumerate([("Mul", gain), *PLANTS[kind], *last]):
        operands, result = [value], f"{prefix}/{number}"
        if constant == [None]:
            operands.append(value)
        elif constant:
            graph.initializer.append(numpy_helper.from_array(np.float32(constant[0]), f"{result}/constant"))
            operands.append(f"{result}/constant")
        nodes.append(helper.make_node(op, operands, [result], f"{result}/{op}"))
        value = result
    nodes[-1].output[0] = name
    position, producer = next((at, node) for at, node in enumerate(graph.node) if name in node.output)
    producer.output[0] = f"{prefix}/in"
    for node in reversed(nodes):
        graph.node.insert(position + 1, node)
    return {node.name for node in nodes[1 : -len(last)]}


def planted(source: Path, kinds: list[str], inputs: dict, seed: int) -> tuple[onnx.ModelProto, list[set]]:
    """The places are results of products with a weight."""
    model = onnx.load(source)
    weights = {tensor.name for tensor in model.graph.initializer}
    places = [
        one.output[0] for one in model.graph.node if one.op_type == "MatMul" and one.input[1] in weights
    ]
    chosen = sorted(random.Random(seed).sample(places, len(kinds)), key=places.index)
    pairs = enumerate(zip(chosen, kinds, strict=True))
    return model, [plant(model, name, kind, f"plant{number}", inputs) for number, (name, kind) in pairs]


def in_float32(path: Path) -> list[str]:
    """Return the kinds of the nodes that compute in float32, without the casts."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    wide = {one.name for one in graph.value_info if one.type.tensor_type.elem_type == TensorProto.FLOAT}
    nodes = (node for node in graph.node if node.op_type not in ("Cast", "Constant"))
    return [node.op_type for node in nodes if node.output[0] in wide]


def stock_output(target: str, folder: Path, result: dict, inputs: dict) -> np.ndarray:
    if target == "webgpu":
        return webgpu.session(folder / "model.onnx", flags=result["flags"]).run(None, inputs)[0]
    for command in result["commands"]:
        subprocess.run(command, shell=True, cwd=folder, env={"PATH": str(TOOLS)}, check=True)
    return np.load(folder / "output_0.npy")


def row(zoo: Path, name: str, kinds: list[str], target: str, seed: int, folder: Path) -> dict:
    inputs = dict(np.load(zoo / "inputs" / name / "0.npz"))
    model, regions = planted(zoo / name / "model.onnx", kinds, inputs, seed)
    right = ort.InferenceSession(model.SerializeToString()).run(None, inputs)[0]
    folder.mkdir(parents=True, exist_ok=True)
    half, given = folder / "half.onnx", folder / "inputs.npz"
    onnx.save(convert_float_to_float16(model, max_finite_val=6e4, op_block_list=[]), half)
    inputs = {key: one.astype(np.float16) if one.dtype == np.float32 else one for key, one in inputs.items()}
    np.savez(given, **inputs)

    def reduce(*words) -> dict:
        command = [sys.executable, "-m", "reducer", *words, *TARGETS[target], "--input", given, "--json"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout)

    fixed = reduce("fix", half, "--no-bundles", "-o", folder / "fixed")
    found = {"model": name, "plants": kinds, "target": target, "status": fixed["status"]}
    overflows = (step["avoids"]["title"] for step in fixed["steps"] if step.get("ops"))
    found["names_first"] = min(regions[0]) in next(overflows, "")
    if fixed["status"] != "fixed":
        return found
    widened = {place for step in fixed["steps"] if "float32" in step["rule"] for place in step["places"]}
    wanted, more = set().union(*regions), len(in_float32(folder / "fixed/model.onnx")) - len(in_float32(half))
    ours = stock_output(target, folder / "fixed", fixed, inputs).astype(np.float64).ravel()
    return found | {
        "nodes": fixed["before"]["nodes"],
        "planted": len(wanted),
        "in_float32": more,
        "just_those": widened == wanted and more == len(wanted),
        "cosine": round(float(ours @ right.ravel() / np.linalg.norm(ours) / np.linalg.norm(right)), 6),
        "rules": [step["rule"] for step in fixed["steps"]],
        "seconds": fixed["seconds"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the folder of make_zoo.py")
    parser.add_argument("folder", type=Path, help="for the models, the fixes and rows.jsonl")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--plants", nargs=2, choices=PLANTS, default=["infinite", "finite"])
    parser.add_argument("--target", choices=TARGETS, default="webgpu")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for name in given.models:
        folder = given.folder.absolute() / "-".join([name, *given.plants, given.target])
        line = json.dumps(row(given.zoo, name, given.plants, given.target, given.seed, folder))
        with (given.folder / "rows.jsonl").open("a") as saved:
            print(line, file=saved)
        print(line, flush=True)


if __name__ == "__main__":
    main()
