"""Does `reduce check` catch planted faults, and leave healthy models alone?

    python detection.py MODELS RESULTS [--tool iree] [--faults 4] [--seed 0] [NAME...]

MODELS is a folder from make_detection_models.py. Each fault is one wrong node in the copy that the compiler
gets; the reference runs the healthy model. Noise and effects are measured here, with inputs and runs that
`reduce` does not see. Each row is saved as it comes, and the same command goes on from there.
"""

import argparse
import itertools
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

SCRIPTS = Path(sysconfig.get_path("scripts"))
CLEAR = 10  # a fault has to be caught if it moves an output by this many times its noise
SIZES = ((1, 9), (2, 24), (3, 12))  # the batch and the length of each ordinary input
WRONG_OPS = {"Add": "Sub", "Sub": "Add", "Mul": "Add", "Div": "Mul", "Relu": "Abs", "Erf": "Tanh"}
WRONG_OPS |= {"Tanh": "Sigmoid", "Sigmoid": "Tanh", "Softmax": "Sigmoid", "Sqrt": "Abs", "Neg": "Abs"}


def ordinary_inputs(model):
    random = np.random.default_rng(2026)
    for batch, length in SIZES:
        feed = {}
        for entry in model.graph.input:
            tensor = entry.type.tensor_type
            shape = [
                dim.dim_value or (length if axis else batch) for axis, dim in enumerate(tensor.shape.dim)
            ]
            if "mask" in entry.name:
                numbers = np.ones(shape)
            elif "ids" in entry.name:
                numbers = random.integers(0, 2 if "type" in entry.name else 20_000, shape)
            else:
                numbers = random.standard_normal(shape)
            feed[entry.name] = numbers.astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        yield feed


def on_onnx_runtime(model, feeds, optimised=False, every_output=False):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    if not optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options)
    runs = [session.run(None, feed) for feed in feeds]
    return runs if every_output else [run[0] for run in runs]


def on_iree(path, feeds):
    with tempfile.TemporaryDirectory() as folder:

        def stock(tool, *words):
            subprocess.run([SCRIPTS / tool, *words], cwd=folder, check=True, capture_output=True)

        stock("iree-import-onnx", path, "-o", "m.mlir")
        target = ("--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host")
        stock("iree-compile", "m.mlir", *target, "-o", "m.vmfb")
        for feed in feeds:
            for number, array in enumerate(feed.values()):
                np.save(f"{folder}/{number}.npy", array)
            inputs = (f"--input=@{number}.npy" for number in range(len(feed)))
            stock("iree-run-module", "--module=m.vmfb", *inputs, "--output=@out.npy")
            yield np.load(f"{folder}/out.npy")


def distance(one, other):
    if one.shape != other.shape:
        return np.inf
    apart = np.sqrt(np.mean(np.square(one.astype(np.float64) - other.astype(np.float64))))
    return float(np.nan_to_num(apart, nan=np.inf))


def with_last_digits_moved(model, places):
    """Return a copy in which each sum of products is off by up to one unit in its last place, at random."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for position, (dtype, _) in sorted(places.items(), reverse=True):
        node, unit = copy.graph.node[position], float(np.finfo(dtype).eps)
        if node.op_type in ("Conv", "Gemm", "MatMul", "MatMulNBits"):
            name, node.output[0] = node.output[0], f"exact{position}"
            draw = {"low": -unit, "high": unit, "seed": float(position)}
            added = [
                helper.make_node("RandomUniformLike", node.output, [f"share{position}"], **draw),
                helper.make_node("Mul", [*node.output, f"share{position}"], [f"change{position}"]),
                helper.make_node("Add", [*node.output, f"change{position}"], [name]),
            ]
            for one in reversed(added):
                copy.graph.node.insert(position + 1, one)
    return copy


def noise_of(path, model, places, feeds, plain, tool):
    """The RMS distance of the noisiest kind of honest run, and at least the precision of the output."""
    honest = [on_onnx_runtime(model, feeds, optimised=True)]
    honest.append(on_onnx_runtime(with_last_digits_moved(model, places), feeds * 4))
    if tool == "iree":
        honest.append(list(on_iree(path, feeds)))
    floor = max(float(np.finfo(one.dtype).eps) * distance(one, 0 * one) for one in plain)
    squares = ([distance(*pair) ** 2 for pair in zip(runs, itertools.cycle(plain))] for runs in honest)
    return max(floor, *(float(np.sqrt(np.mean(some))) for some in squares))


def activations(model, feed):
    """Return the position of each node that gives floats from the inputs, with its result on the feed."""
    reached, found = set(feed), {}
    for position, node in enumerate(model.graph.node):
        if node.op_type != "Shape" and reached.intersection(node.input):
            reached.update(node.output)
            found[position] = node.output[0]
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    del exposed.graph.output[:]
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, found.values()))
    arrays = on_onnx_runtime(exposed, [feed], every_output=True)[0]
    pairs = zip(found, arrays, strict=True)
    return {
        at: (array.dtype, array.shape) for at, array in pairs if array.dtype.kind == "f" and array.size > 1
    }


def planted(model, position, dtype, shape, random):
    """Return a copy with one wrong node, and the fault in words."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    node, width = copy.graph.node[position], shape[-1]
    faults = ["another op"] * (node.op_type in WRONG_OPS) + ["a quarter too large"]
    faults += ["mirrored", "shifted by one", "last lane lost"] * (width > 1)
    fault, name = str(random.choice(faults)), node.output[0]
    words = f"{node.op_type} {node.name}: {fault}"
    if fault == "another op":
        node.op_type = WRONG_OPS[node.op_type]
        del node.attribute[:]
        return copy, words
    added = []

    def add(kind, *operands, **attributes):
        names = [one if isinstance(one, str) else constant(one) for one in operands]
        added.append(helper.make_node(kind, names, [f"planted{len(added)}"], **attributes))
        return added[-1].output[0]

    def constant(numbers):
        return add("Constant", value=numpy_helper.from_array(np.asarray(numbers)))

    def lanes(start, end, step=1):
        return add("Slice", "healthy", [start], [end], [-1], [step])

    node.output[0] = "healthy"
    if fault == "mirrored":
        lanes(-1, -(2**31), -1)
    elif fault == "shifted by one":
        add("Concat", lanes(1, 2**31), lanes(0, 1), axis=-1)
    elif fault == "last lane lost":
        add("Concat", lanes(0, -1), add("Mul", lanes(-1, 2**31), dtype.type(0)), axis=-1)
    else:
        add("Mul", "healthy", dtype.type(1.25))
    added[-1].output[0] = name
    for one in reversed(added):
        copy.graph.node.insert(position + 1, one)
    return copy, words


def check(path, faulty, arguments):
    """Run `reduce check` on the healthy file. A wrapper hands the compiler the faulty model in its place."""
    with tempfile.TemporaryDirectory() as folder:
        words = [f"--tool={arguments.tool}"]
        if faulty is not None:
            onnx.save(faulty, f"{folder}/faulty.onnx")
            swap = f"cmp -s repro.onnx {shlex.quote(str(path))} && cp {folder}/faulty.onnx repro.onnx"
            wrappers = {"swap": f'{swap}\nexec "$@"', "iree-compile": f'exec {SCRIPTS}/iree-compile "$@"'}
            wrappers["iree-import-onnx"] = f'{swap}\nexec {SCRIPTS}/iree-import-onnx "$@"'
            for name, body in wrappers.items():
                Path(folder, name).write_text(f"#!/bin/sh\n{body}\n")
                Path(folder, name).chmod(0o755)
            words.append(
                f"--toolchain={folder}" if arguments.tool == "iree" else f"--run-prefix={folder}/swap"
            )
        command = [*shlex.split(arguments.reduce), "check", path, *words, "--json"]
        started, env = time.monotonic(), os.environ | {"REDUCE_CACHE": folder}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    result = json.loads(done.stdout or "{}")
    return {
        "status": result.get("status", "error"),
        "stage": result.get("stage"),
        "message": result.get("message", done.stderr[-300:]),
        "seconds": round(time.monotonic() - started, 1),
    }


def rows_of(path, arguments, known):
    """Yield the row of the healthy model, and those of its faults, but for the `known` numbers."""
    if known.issuperset(range(arguments.faults + 1)):
        return
    if 0 not in known:
        yield {"number": 0, **check(path, None, arguments)}
    if not arguments.faults:
        return
    model = onnx.load(path)
    feeds = list(ordinary_inputs(model))
    plain = on_onnx_runtime(model, feeds)
    places = activations(model, feeds[0])
    noise = noise_of(path, model, places, feeds, plain, arguments.tool)
    for number in sorted(set(range(1, arguments.faults + 1)) - known):
        random = np.random.default_rng([arguments.seed, number, *path.stem.encode()])
        position = int(random.choice(list(places)))
        faulty, words = planted(model, position, *places[position], random)
        effect = max(distance(*pair) for pair in zip(on_onnx_runtime(faulty, feeds), plain, strict=True))
        figures = {"fault": words, "noise": noise, "times_noise": min(effect / noise, 1e30)}
        yield {"number": number, **figures, **check(path, faulty, arguments)}


def report(rows):
    print("| Model | Healthy | s | Clear faults | Caught | Called `passes` | Slight faults | Caught |")
    print("| --- " * 8 + "|")
    for name in [*dict.fromkeys(row["model"] for row in rows), "all"]:
        own = [row for row in rows if name in (row["model"], "all")]
        healthy, faults = [row for row in own if not row["number"]], [row for row in own if row["number"]]
        faults = [row for row in faults if row["stage"] in ("numerics", None) or row["status"] != "fails"]
        clear = Counter(row["status"] for row in faults if row["times_noise"] >= CLEAR)
        slight = Counter(row["status"] for row in faults if row["times_noise"] < CLEAR)
        statuses = ", ".join(sorted({row["status"] for row in healthy}))
        cells = [name, statuses, f"{sum(row['seconds'] for row in healthy):.1f}"]
        cells += [clear.total(), clear["fails"], clear["passes"], slight.total(), slight["fails"]]
        print("|", " | ".join(map(str, cells)), "|")
    early = [row for row in rows if row["number"] and row["status"] == "fails" and row["stage"] != "numerics"]
    print(f"\n{len(early)} faulty copies failed before their numbers were compared, and are not counted.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tool", default="iree", choices=["iree", "onnxruntime"])
    parser.add_argument("--faults", type=int, default=4, help="for each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reduce", default=shlex.join([sys.executable, "-m", "reducer"]), help="the command")
    arguments = parser.parse_intermixed_args()
    arguments.results.mkdir(parents=True, exist_ok=True)
    file = arguments.results / f"{arguments.tool}-{arguments.seed}.jsonl"
    rows = list(map(json.loads, file.read_text().splitlines())) if file.exists() else []
    for path in sorted(arguments.models.resolve().glob("*.onnx")):
        if arguments.names and path.stem not in arguments.names:
            continue
        for row in rows_of(path, arguments, {row["number"] for row in rows if row["model"] == path.stem}):
            rows.append({"model": path.stem, **row})
            with file.open("a") as saved:
                print(json.dumps(rows[-1]), file=saved)
    report(rows)


if __name__ == "__main__":
    main()
