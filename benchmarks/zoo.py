"""`reduce fix` on ten real models, with no input, size or flag. docs/benchmarks.md gives the method.

python benchmarks/make_zoo.py zoo
python benchmarks/zoo.py zoo results [NAME...] [-- FURTHER OPTIONS OF FIX]
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import psutil

TOOLS = Path(sys.executable).parent
WRITTEN = "the rest of its report follows"  # in the line with which `fix` hands the model over
# The RMS error that passes, as a share of the output's RMS. Rounding to 8 bits makes right answers differ.
LIMIT, QUANTISED_LIMIT = 1e-3, 0.1


@dataclass
class Run:
    seconds: float = 0.0
    peak: int = 0  # of all its processes together; a page that they share counts once
    own_peak: int = 0  # of the first process
    output: str = ""


def memory(process):
    with contextlib.suppress(psutil.Error):
        return process.memory_full_info().pss
    return 0


def measured(argv, folder, log=None, stops_there=False):
    """Run a command. Its time and memory count until it says that the model is written, if it does."""
    run, started, is_over = Run(), time.monotonic(), threading.Event()
    process = psutil.Popen(argv, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def watch():
        with contextlib.suppress(psutil.Error):
            while not is_over.wait(0.25):
                own = memory(process)
                run.own_peak = max(run.own_peak, own)
                run.peak = max(run.peak, own + sum(map(memory, process.children(recursive=True))))

    threading.Thread(target=watch, daemon=True).start()
    for line in process.stdout:
        run.output += line
        if log:
            print(f"{time.monotonic() - started:.1f} {line}", end="", file=log, flush=True)
        if WRITTEN in line and not is_over.is_set():
            run.seconds = time.monotonic() - started
            is_over.set()
            if stops_there:
                process.send_signal(signal.SIGINT)
    is_over.set()
    run.seconds = run.seconds or time.monotonic() - started
    return run, process.wait()


def stock_build(commands, folder):
    """Return the seconds and the peak memory of the import and the compile that fix.md gives."""
    runs = []
    for tool, *words in (shlex.split(one) for one in commands if not one.startswith("iree-run-module")):
        run, status = measured([TOOLS / tool, *words], folder)
        if status:
            raise RuntimeError(f"{tool} fails in {folder}: {run.output[:500]}")
        runs.append(run)
    return sum(run.seconds for run in runs), max(run.peak for run in runs)


def at_full_accuracy(original, copy):
    """Write the model with its `accuracy_level` off, if it has one. A level only allows rounding."""
    model = onnx.load(original)
    levels = [one for node in model.graph.node for one in node.attribute if one.name == "accuracy_level"]
    for level in levels:
        level.i = 0
    if levels:
        onnx.save(model, copy)
    return bool(levels)


def error_on(sample, original, command, folder):
    """Return the largest relative RMS error among the outputs of iree-run-module, against ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session, inputs = onnxruntime.InferenceSession(original, options), dict(np.load(sample))
    expected = session.run(None, inputs)
    words = [word for word in shlex.split(command)[1:] if not word.startswith(("--input", "--output"))]
    for number, entry in enumerate(session.get_inputs()):
        np.save(folder / f"real_{number}.npy", inputs[entry.name])
        words.append(f"--input=@real_{number}.npy")
    words += (f"--output=@result_{number}.npy" for number in range(len(expected)))
    if subprocess.run(
        [TOOLS / "iree-run-module", *words], cwd=folder, check=False, stdout=subprocess.DEVNULL
    ).returncode:
        return np.inf
    errors = [0.0]
    for number, want in enumerate(expected):
        got = np.load(folder / f"result_{number}.npy")
        if got.shape != want.shape:
            return np.inf
        if want.size:
            errors.append(np.linalg.norm(got - want) / (np.linalg.norm(want) or 1))
    return float(np.max(errors))


def row_of(name, arguments, options):
    model, folder = arguments.zoo / name / "model.onnx", arguments.results / name
    shutil.rmtree(folder, ignore_errors=True)
    with (arguments.results / f"{name}.log").open("w") as log, tempfile.TemporaryDirectory() as cache:
        os.environ["REDUCE_CACHE"] = cache  # or the run would go on from one that --no-report has stopped
        argv = [*shlex.split(arguments.reduce), "fix", model, "-o", folder, *options]
        run, _ = measured(argv, arguments.results, log, arguments.no_report)
    fix = json.loads((folder / "fix.json").read_text())
    row = {"status": fix["status"], "steps": [step["rule"] for step in fix["steps"]], "seconds": run.seconds}
    row |= {"to_the_end": fix["seconds"], "peak": run.peak, "own_peak": run.own_peak}
    row |= {"bytes": fix["before"]["bytes"], "blockers": fix["blockers"]}
    if fix["status"] in ("fixed", "passes", "inconclusive") and not arguments.no_stock:
        row["stock_seconds"], row["stock_peak"] = stock_build(fix["commands"], folder)
        if any("llvm-cpu" in command for command in fix["commands"]):
            samples = sorted((arguments.zoo / "inputs" / name).glob("*.npz"))
            row["error"] = float(
                np.max([error_on(one, model, fix["commands"][-1], folder) for one in samples])
            )
            row["is_confirmed"] = row["error"] <= (QUANTISED_LIMIT if "_int" in name else LIMIT)
        for made in (*folder.glob("*.mlir"), *folder.glob("*.vmfb"), *folder.glob("re*_*.npy")):
            made.unlink()
    return row


def table(rows):
    yield "| Model | MB | Result | Steps | Error | s | stock s | stock builds | own MB | MB over stock |"
    yield "| --- " * 10 + "|"
    ratios = []
    for name, row in rows.items():
        cells = [f"`{name}`", f"{row['bytes'] / 1e6:.0f}", row["status"], len(row["steps"])]
        cells.append(
            f"{row['error']:.0e}{'' if row['is_confirmed'] else ' (differs)'}" if "error" in row else ""
        )
        cells.append(f"{row['seconds']:.0f}")
        if "stock_seconds" in row:
            ratio = row["seconds"] / row["stock_seconds"]
            ratios += [ratio] * (row["status"] != "inconclusive")
            cells += [f"{row['stock_seconds']:.0f}", f"{ratio:.1f}", f"{row['own_peak'] / 1e6:.0f}"]
            cells.append(f"{(row['peak'] - row['stock_peak']) / 1e6:.0f}")
        yield "| " + " | ".join(map(str, cells)) + " |"
    if ratios:
        yield f"\nStock builds: {statistics.geometric_mean(ratios):.1f}, and {max(ratios):.1f} at worst."


def main():
    own = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    parser = argparse.ArgumentParser()
    parser.add_argument("zoo", type=lambda path: Path(path).resolve())
    parser.add_argument("results", type=lambda path: Path(path).resolve())
    parser.add_argument("names", nargs="*")
    parser.add_argument("--reduce", default=str(TOOLS / "reduce"), help="another version, to compare with")
    parser.add_argument("--no-stock", action="store_true", help="leave out the stock build and its runs")
    parser.add_argument("--no-report", action="store_true", help="press Ctrl-C once the model is written")
    arguments = parser.parse_args(own)
    arguments.results.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or sorted(one.parent.name for one in arguments.zoo.glob("*/model.onnx")):
        row = row_of(name, arguments, sys.argv[len(own) + 2 :])
        (arguments.results / f"{name}.json").write_text(json.dumps(row))
    rows = {one.stem: json.loads(one.read_text()) for one in sorted(arguments.results.glob("*.json"))}
    print("\n".join(table(rows)))


if __name__ == "__main__":
    main()
