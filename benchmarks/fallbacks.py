"""Run `reduce fix` on ONNX's node tests that the WebGPU provider declines, and check each repair.

The check uses no code of `reduce`: a session that forbids any fallback has to give the shipped outputs.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import node_tests
import onnx
import onnxruntime as ort
import webgpu
from repairs import is_plain, with_constant_operands

BUDGET_SECONDS = 120


def gives_shipped_outputs(session: ort.InferenceSession, test: Path) -> bool:
    names = [entry.name for entry in onnx.load(test / "model.onnx").graph.input]
    outputs = session.run(None, dict(zip(names, node_tests.tensors(test, "input"), strict=True)))
    return all(map(node_tests.is_close, outputs, node_tests.tensors(test, "output")))


def is_declined(test: Path) -> bool:
    """Only the tests that the CPU provider gets right count."""
    try:
        if not gives_shipped_outputs(ort.InferenceSession(test / "model.onnx"), test):
            return False
    except Exception:  # ONNX Runtime's errors have no base class of their own
        return False
    return webgpu.session(test / "model.onnx", whole=True) is None


def declined_tests(folder: Path, count: int, seed: int) -> list[Path]:
    found: list[Path] = []
    for shipped in filter(is_plain, node_tests.build(folder / "shipped", None, seed)):
        test = with_constant_operands(shipped, folder / "tests")
        if len(found) < count and is_declined(test):
            found.append(test)
    return found


def fix(test: Path, output: Path) -> dict:
    """The fixer gets a copy of the model and its inputs, where it cannot see the shipped outputs."""
    with tempfile.TemporaryDirectory() as work:
        shutil.copy(test / "model.onnx", work)
        inputs = Path(work, "inputs")
        shutil.copytree(test / "test_data_set_0", inputs, ignore=shutil.ignore_patterns("output_*"))
        options = [*webgpu.OPTIONS, "--stage=fallback", "--no-bundles", f"--budget={BUDGET_SECONDS}"]
        options += ["--input", inputs] if any(inputs.iterdir()) else []
        command = [sys.executable, "-m", "reducer", "fix", Path(work, "model.onnx"), *options]
        finished = subprocess.run([*command, "-o", output, "--json"], capture_output=True, text=True)
    if finished.returncode not in (0, 1, 3):
        return {"status": "error", "steps": [], "seconds": 0, "message": finished.stderr.strip()[-300:]}
    return json.loads(finished.stdout)


def row(test: Path, output: Path, result: dict) -> dict:
    """A model that was written has to be right. One that is called fixed has to be wholly on the provider."""
    status, model = result["status"], output / "model.onnx"
    if result["steps"] or status in ("fixed", "passes"):
        session = webgpu.session(model, whole=status in ("fixed", "passes"), flags=result["flags"])
        status = status if session and gives_shipped_outputs(session, test) else "wrong"
    rules = [step["rule"] for step in result["steps"]]
    return {"test": test.name, "status": status, "rules": rules} | {
        key: result[key] for key in ("seconds", "message")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the tests, the repairs and rows.jsonl")
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="the number of tests worked on at a time")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    tests, rows = declined_tests(folder, arguments.count, arguments.seed), []
    with ThreadPoolExecutor(arguments.jobs) as pool, (folder / "rows.jsonl").open("w") as saved:
        results = pool.map(lambda test: fix(test, folder / "fixes" / test.name), tests)
        for test, result in zip(tests, results, strict=True):
            rows.append(row(test, folder / "fixes" / test.name, result))
            print(json.dumps(rows[-1]), file=saved, flush=True)
            print(test.name, rows[-1]["status"], *rows[-1]["rules"], f"{result['seconds']:.0f} s", flush=True)
    statuses = Counter(one["status"] for one in rows)
    print(f"of {len(rows)}:", dict(statuses.most_common()))
    fixed = [one for one in rows if one["status"] == "fixed"]
    print("by rule:", dict(Counter(rule for one in fixed for rule in one["rules"]).most_common()))
    sys.exit(bool(statuses["wrong"] or statuses["error"]))


if __name__ == "__main__":
    main()
