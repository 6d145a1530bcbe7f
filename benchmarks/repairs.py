"""Run `reduce fix` on ONNX's node tests that IREE fails, and check each repair with stock tools."""

import argparse
import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import node_tests
import numpy as np
import onnx
from onnx import numpy_helper

TOOLS = Path(sysconfig.get_path("scripts"))
BUDGET_SECONDS = 120
MOST_CONSTANT_ELEMENTS = 8  # enough for the axes, sizes and pads of a tensor of rank 4
PLAIN_DTYPES = {
    getattr(onnx.TensorProto, name)
    for name in (
        "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT DOUBLE FLOAT16 BFLOAT16 "
        "FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ FLOAT8E8M0"
    ).split()
}


def is_plain(test: Path) -> bool:
    graph = onnx.load(test / "model.onnx").graph
    dtypes = {entry.type.tensor_type.elem_type for entry in (*graph.input, *graph.output)}
    return dtypes <= PLAIN_DTYPES and not node_tests.is_random(test)


def with_constant_operands(test: Path, folder: Path) -> Path:
    """Write the test with its axes, sizes and the like as initializers, as real models have them."""
    copy = folder / test.name
    if copy.exists():
        return copy
    model, data = onnx.load(test / "model.onnx"), copy / "test_data_set_0"
    data.mkdir(parents=True)
    inputs = []
    for position, (entry, array) in enumerate(
        zip(model.graph.input, node_tests.tensors(test, "input"), strict=True)
    ):
        tensor = numpy_helper.from_array(array, entry.name)
        is_short = array.dtype == np.int64 and array.ndim <= 1 and array.size <= MOST_CONSTANT_ELEMENTS
        if is_short and position > 0:  # the first input stays, so that there is something to compute
            model.graph.initializer.append(tensor)
        else:
            onnx.save_tensor(tensor, data / f"input_{len(inputs)}.pb")
            inputs.append(entry)
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # before that, each initializer had to be an input too
    for output in test.glob("test_data_set_0/output_*.pb"):
        shutil.copy(output, data)
    onnx.save(model, copy / "model.onnx")
    return copy


def failing_tests(folder: Path, count: int, seed: int, skip: int, jobs: int) -> list[Path]:
    """Return the first tests of the seeded order that stock IREE fails."""
    waiting = [test for test in node_tests.build(folder / "shipped", None, seed, skip) if is_plain(test)]
    failing: list[Path] = []
    while waiting and len(failing) < count:
        missing = count - len(failing)
        batch = [with_constant_operands(test, folder / "tests") for test in waiting[:missing]]
        del waiting[:missing]
        statuses = node_tests.stock_statuses(batch, TOOLS, jobs)
        failing += [test for test in batch if statuses[test.name] not in ("PASS", node_tests.UNFED)]
    return failing


def fix(test: Path, output: Path) -> dict:
    """Run the fixer on a copy of the model and its inputs, where it cannot see the shipped outputs."""
    with tempfile.TemporaryDirectory() as work:
        model, inputs = Path(work, "model.onnx"), Path(work, "inputs")
        shutil.copy(test / "model.onnx", model)
        inputs.mkdir()
        for file in test.glob("test_data_set_0/input_*.pb"):
            shutil.copy(file, inputs)
        options = ["--backend", "llvm-cpu", "--target", node_tests.TARGET, "--budget", str(BUDGET_SECONDS)]
        options += ["--timeout", str(node_tests.SECONDS)]  # some tests hang the compiler
        if any(inputs.iterdir()):
            options += ["--input", inputs]
        command = [sys.executable, "-m", "reducer", "fix", model, *options, "-o", output, "--json"]
        finished = subprocess.run(command, capture_output=True, text=True)
    try:
        return json.loads(finished.stdout)
    except json.JSONDecodeError:
        last_line = finished.stderr.strip().rpartition("\n")[2]
        return {"status": "error", "steps": [], "blockers": [{"title": last_line, "stage": "none"}]}


def gives_shipped_outputs(test: Path, model: Path, result: dict, work: Path) -> bool:
    def succeeds(tool: str, *arguments) -> bool:
        command = ["timeout", "-s", "KILL", str(node_tests.SECONDS), TOOLS / tool, *arguments]
        return subprocess.run(command, cwd=work, capture_output=True).returncode == 0

    target = ["--iree-hal-target-backends=llvm-cpu", f"--iree-llvmcpu-target-cpu={node_tests.TARGET}"]
    inputs = []
    for number, array in enumerate(node_tests.tensors(test, "input")):
        (work / f"{number}.bin").write_bytes(array.tobytes())
        inputs.append(
            f"--input={'x'.join([*map(str, array.shape), node_tests.element(array)])}=@{number}.bin"
        )
    expected = node_tests.tensors(test, "output")
    files = [
        work / f"out{n}.{'npy' if want.dtype.isbuiltin == 1 else 'bin'}" for n, want in enumerate(expected)
    ]
    return (
        succeeds("iree-import-onnx", model, *result["import_flags"], "-o", "m.mlir")
        and succeeds("iree-compile", "m.mlir", *target, *result["flags"], "-o", "m.vmfb")
        and succeeds("iree-run-module", "--module=m.vmfb", *inputs, *(f"--output=@{file}" for file in files))
        and all(map(node_tests.matches, files, expected))
    )


def outcome(test: Path, folder: Path) -> dict:
    """Return the fixer's result, with the status "wrong" if stock tools do not confirm what it says."""
    output = folder / "fixes" / test.name
    result = fix(test, output)
    if result["status"] == "fixed":
        with tempfile.TemporaryDirectory() as work:
            if not gives_shipped_outputs(test, output / "model.onnx", result, Path(work)):
                result["status"] = "wrong"
    print(test.name, result["status"], *(step["rule"] for step in result["steps"]), file=sys.stderr)
    return result


def kind_of(test: Path, result: dict) -> str:
    """Say what is left: the status, the stage of the first blocker, and the op under test."""
    nodes = onnx.load(test / "model.onnx").graph.node
    op = nodes[0].op_type if len(nodes) == 1 else "several ops"
    stage = result["blockers"][0]["stage"] if result["blockers"] else "no blocker"
    return f"{result['status']}, {stage}, {op}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the tests and the repairs; stock statuses are kept")
    parser.add_argument("--count", type=int, default=60, help="the number of failing tests")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--skip", type=int, default=0, help="leave out the first tests of this seed's order")
    parser.add_argument("--jobs", type=int, default=1, help="the number of tests worked on at a time")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    tests = failing_tests(folder, arguments.count, arguments.seed, arguments.skip, arguments.jobs)
    if not tests:
        sys.exit("Stock IREE fails none of these tests.")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = dict(zip(tests, pool.map(lambda test: outcome(test, folder), tests), strict=True))

    fixed = [result for result in results.values() if result["status"] == "fixed"]
    wrong = [test.name for test, result in results.items() if result["status"] == "wrong"]
    rest = defaultdict(list)
    for test, result in results.items():
        if result["status"] not in ("fixed", "wrong"):
            rest[kind_of(test, result)].append(test.name)
    print(f"fixed: {len(fixed)} of {len(tests)} ({len(fixed) / len(tests):.0%})")
    print(
        "by rule:", dict(Counter(step["rule"] for result in fixed for step in result["steps"]).most_common())
    )
    print(f"called fixed, but miss their shipped outputs: {len(wrong)}", *wrong)
    print("the rest:")
    for kind, names in sorted(rest.items()):
        print(f"  {len(names)} {kind}:", *names)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
