"""`reduce fix --faster` on real models, beside the plain fix. docs/benchmarks.md gives the method.

python benchmarks/make_zoo.py zoo
python benchmarks/faster.py zoo results [NAME...]
python benchmarks/faster.py zoo results --nothing-to-gain 10
"""

import argparse
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import zoo

from reducer.core import Case
from reducer.experiments.steps import apply_all
from reducer.formats.onnx.load import load_onnx
from reducer.workflows.fix.record import Taken

RIVALS = {"O3": "--iree-opt-level=O3", "data tiling": "--iree-opt-data-tiling"}
ROUNDS = 3
FLAT = """<ir_version: 10, opset_import: ["" : 19]>
flat (float[n,1024] x, float[n,1024] y) => (float[n,1024] z) { s = Add (x, y) z = Relu (s) }"""


def fixed(model, folder, *options):
    """Return the fix, and the figures of its run up to the first verified model."""
    shutil.rmtree(folder, ignore_errors=True)
    with folder.with_suffix(".log").open("w") as log, tempfile.TemporaryDirectory() as cache:
        os.environ["REDUCE_CACHE"] = cache
        argv = [zoo.TOOLS / "reduce", "fix", model, "--faster", "--no-bundles", "-o", folder, *options]
        run, _ = zoo.measured(argv, folder.parent, log)
    return json.loads((folder / "fix.json").read_text()), run


def plain_fix(model, fix, folder):
    """Write the model without its steps for speed, and return its commands."""
    steps = [Taken.of_entry(entry) for entry in fix["steps"]]
    applied = apply_all([one.step for one in steps if one.gain is None], Case(load_onnx(model)))
    folder.mkdir()
    (applied[-1][1].case.program if applied else load_onnx(model)).save(folder / "model.onnx")
    added = [entry.get("add") for entry in fix["steps"] if "gain" in entry]
    return [shlex.join(word for word in shlex.split(one) if word not in added) for one in fix["commands"]]


def rival(commands, folder, flag, module):
    """Compile the plain fix with one more flag. Return its run, or None if it does not compile."""
    argv = [zoo.TOOLS / "iree-compile", *shlex.split(commands[1])[1:-1], module, flag]
    is_built = subprocess.run(argv, cwd=folder, capture_output=True, check=False).returncode == 0
    return (commands[-1].replace("model.vmfb", module), folder) if is_built else None


def milliseconds(command, folder, sample, names):
    """Return the CPU time of a run on one thread."""
    words = [
        word for word in shlex.split(command)[1:] if not word.startswith(("--input", "--output", "--device"))
    ]
    for number, name in enumerate(names):
        np.save(folder / f"real_{number}.npy", np.load(sample)[name])
        words.append(f"--input=@real_{number}.npy")
    words += ["--device=local-sync", "--benchmark_format=json", "--time_unit=ms", "--benchmark_min_time=0.2s"]
    done = subprocess.run(
        [zoo.TOOLS / "iree-benchmark-module", *words], cwd=folder, capture_output=True, check=True
    )
    return float(re.search(rb'"cpu_time": (\S+),', done.stdout)[1])


def row_of(name, arguments):
    model, folder = arguments.zoo / name / "model.onnx", arguments.results / name
    fix, run = fixed(model, folder)
    row = {
        "status": fix["status"],
        "seconds": fix["seconds"],
        "speed": fix["speed"],
        "times": {},
        "errors": {},
    }
    row["steps"] = [step.get("add") or step["rule"] for step in fix["steps"] if "gain" in step]
    commands = plain_fix(model, fix, folder / "plain")
    stock_seconds, stock_peak = zoo.stock_build(commands, folder / "plain")
    sides = {"plain": (commands[-1], folder / "plain")}
    if row["steps"]:
        zoo.stock_build(fix["commands"], folder)
        sides["faster"] = fix["commands"][-1], folder
    for number, (label, flag) in enumerate(RIVALS.items()):
        sides[label] = rival(commands, folder / "plain", flag, f"rival_{number}.vmfb")
    samples = sorted((arguments.zoo / "inputs" / name).glob("*.npz"))
    limit = zoo.QUANTISED_LIMIT if "_int" in name else zoo.LIMIT
    exact, right = folder / "plain" / "exact.onnx", {}
    references = {model: limit} | ({exact: zoo.LIMIT} if zoo.at_full_accuracy(model, exact) else {})
    for label, side in sides.items():
        row["errors"][label] = None
        for reference, most in references.items() if side else ():
            error = max(zoo.error_on(one, reference, *side) for one in samples)
            row["errors"][label] = min(error, row["errors"][label] or error)
            right |= {label: side} if error <= most else {}
    names = [entry.name for entry in zoo.onnxruntime.InferenceSession(model).get_inputs()]
    for sample in samples:
        rounds = [
            {label: milliseconds(*side, sample, names) for label, side in right.items()}
            for _ in range(ROUNDS)
        ]
        for label in right:
            row["times"].setdefault(label, []).append(min(one[label] for one in rounds))
    # What zoo.py measures of the plain fix, which this run has handed over on its way.
    row["plain"] = {"status": "fixed" if len(fix["steps"]) > len(row["steps"]) else "passes"}
    row["plain"] |= {"steps": [step["rule"] for step in fix["steps"] if "gain" not in step]}
    row["plain"] |= {"seconds": run.seconds, "peak": run.peak, "own_peak": run.own_peak}
    row["plain"] |= {
        "bytes": fix["before"]["bytes"],
        "stock_seconds": stock_seconds,
        "stock_peak": stock_peak,
    }
    row["plain"] |= {"error": row["errors"]["plain"], "is_confirmed": "plain" in right}
    row["megabytes"] = [
        (side[1] / "model.vmfb").stat().st_size / 1e6
        for side in list(sides.values())[: 1 + bool(row["steps"])]
    ]
    shutil.rmtree(folder / "plain")
    for made in (*folder.glob("*.mlir"), *folder.glob("*.vmfb"), *folder.glob("re*_*.npy")):
        made.unlink()
    return row


def gains(row, label):
    """Return the gain over the plain fix on each sample, or nothing for a side that fails or is wrong."""
    return [old / new for old, new in zip(row["times"]["plain"], row["times"].get(label, ()), strict=False)]


def table(rows):
    yield "| Model | Plain ms | O3 | Data tiling | `--faster` | On its worst input | Error | Module MB | s |"
    yield "| --- " * 9 + "|"
    ours, best = [], []
    for name, row in rows.items():
        own = gains(row, "faster" if row["steps"] else "plain")
        others = [statistics.geometric_mean(found) if (found := gains(row, one)) else None for one in RIVALS]
        ours.append(statistics.geometric_mean(own) if own else 0)
        best.append(max([1, *filter(None, others)]))
        cells = [f"`{name}`", f"{statistics.geometric_mean(row['times']['plain']):.3g}"]
        for label, gain in zip(RIVALS, others, strict=True):
            cells.append(f"{gain:.1f}" if gain else "fails" if row["errors"][label] is None else "wrong")
        cells += [f"**{ours[-1]:.1f}**", f"{min(own):.2f}"] if own else ["WRONG", ""]
        cells.append(f"{row['errors'].get('faster', row['errors']['plain']):.0e}")
        cells += [
            " to ".join(dict.fromkeys(f"{size:.0f}" for size in row["megabytes"])),
            f"{row['seconds']:.0f}",
        ]
        yield "| " + " | ".join(cells) + " |"
    if all(ours):
        means = (statistics.geometric_mean(one) for one in (ours, best))
        yield "\nGeometric mean: {:.2f} with --faster, and {:.2f} with the best of the flags.".format(*means)
    yield from (f"{name}: {', '.join(row['steps'])}" for name, row in rows.items())


def nothing_to_gain(results, runs):
    """A sum of two large tensors waits for memory, however it is written or compiled."""
    onnx.save(onnx.parser.parse_model(FLAT), results / "flat.onnx")
    fixes = [fixed(results / "flat.onnx", results / "flat", "--dim", "n=1024")[0] for _ in range(runs)]
    print(
        sum(fix["speed"]["search"] == "ended" and not fix["steps"] for fix in fixes),
        f"of {runs} runs take no step",
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("zoo", type=lambda path: Path(path).resolve())
    parser.add_argument("results", type=lambda path: Path(path).resolve())
    parser.add_argument("names", nargs="*")
    parser.add_argument(
        "--nothing-to-gain", type=int, metavar="RUNS", help="try a model that is fast already"
    )
    arguments = parser.parse_args()
    arguments.results.mkdir(parents=True, exist_ok=True)
    if arguments.nothing_to_gain:
        nothing_to_gain(arguments.results, arguments.nothing_to_gain)
        return
    for name in arguments.names or sorted(one.parent.name for one in arguments.zoo.glob("*/model.onnx")):
        (arguments.results / f"{name}.json").write_text(json.dumps(row_of(name, arguments)))
    rows = {one.stem: json.loads(one.read_text()) for one in sorted(arguments.results.glob("*.json"))}
    print("\n".join([*table(rows), "", *zoo.table({name: row["plain"] for name, row in rows.items()})]))


if __name__ == "__main__":
    main()
