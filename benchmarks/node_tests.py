"""ONNX's node tests as model folders, and what stock IREE does with each. This uses no code of `reduce`."""

import functools
import json
import random
import re
import subprocess
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

TARGET = "x86-64-v3"
SECONDS = 60
UNFED = "unfed"  # it compiles, but has a sequence, a string or the like at its boundary
RANDOM_OPS = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}


def build(folder: Path, count: int | None, seed: int, skip: int = 0) -> list[Path]:
    """Write a sample of the tests. With one seed, `skip` gives a sample that shares none with the first."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = sorted(collect_testcases(None), key=lambda case: case.name)
    random.Random(seed).shuffle(cases)
    chosen = cases[skip:][:count]
    for case in (case for case in chosen if not (folder / case.name).exists()):
        data = folder / case.name / "test_data_set_0"
        data.mkdir(parents=True)
        onnx.save(case.model, data.with_name("model.onnx"))
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        for stem, entries, values in (("input", graph.input, inputs), ("output", graph.output, outputs)):
            for number, (entry, value) in enumerate(zip(entries, values, strict=False)):
                (data / f"{stem}_{number}.pb").write_bytes(_as_proto(entry, value).SerializeToString())
    return [folder / case.name for case in chosen]


def _as_proto(entry: onnx.ValueInfoProto, value):
    kind = entry.type.WhichOneof("value")
    if kind == "tensor_type":
        is_proto = isinstance(value, onnx.TensorProto)
        return value if is_proto else numpy_helper.from_array(np.asarray(value), entry.name)
    write = {"sequence_type": numpy_helper.from_list, "optional_type": numpy_helper.from_optional}
    return write.get(kind, numpy_helper.from_dict)(value, entry.name)


def tensors(test: Path, stem: str) -> list[np.ndarray]:
    files = sorted(test.glob(f"test_data_set_0/{stem}_*.pb"), key=lambda file: int(file.stem.split("_")[1]))
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def is_random(test: Path) -> bool:
    nodes = onnx.load(test / "model.onnx").graph.node
    return any(node.op_type in RANDOM_OPS or (node.op_type == "Dropout" and node.input[2:]) for node in nodes)


@functools.cache
def _version(tools: Path) -> str:
    return subprocess.run([tools / "iree-compile", "--version"], capture_output=True, text=True).stdout


def known_status(test: Path, tools: Path) -> str | None:
    file = test / "stock.json"
    return json.loads(file.read_text()).get(_version(tools)) if file.exists() else None


def stock_statuses(tests: list[Path], tools: Path, jobs: int) -> dict[str, str]:
    """Return each test's status with the stock tools in `tools`. It is kept in the test's folder."""

    def status(test: Path) -> str:
        if known := known_status(test, tools):
            return known
        with tempfile.TemporaryDirectory() as work:
            found = _stock_status(test.absolute(), tools, Path(work))
        (test / "stock.json").write_text(json.dumps({_version(tools): found}))
        return found

    with ThreadPoolExecutor(jobs) as pool:
        return dict(zip((test.name for test in tests), pool.map(status, tests), strict=True))


def _stock_status(test: Path, tools: Path, work: Path) -> str:
    def succeeds(tool: str, *arguments) -> bool:
        command = ["timeout", "-s", "KILL", str(SECONDS), tools / tool, *arguments]
        return subprocess.run(command, cwd=work, capture_output=True).returncode == 0

    target = ("--iree-hal-target-backends=llvm-cpu", f"--iree-llvmcpu-target-cpu={TARGET}")
    if not succeeds("iree-import-onnx", test / "model.onnx", "-o", "m.mlir"):
        return "import_model"
    if not succeeds("iree-compile", "m.mlir", *target, "-o", "m.vmfb"):
        return "compilation"
    graph = onnx.load(test / "model.onnx").graph
    if not all(entry.type.HasField("tensor_type") for entry in (*graph.input, *graph.output)):
        return UNFED
    inputs, expected = tensors(test, "input"), tensors(test, "output")
    if not all(map(element, (*inputs, *expected))):
        return UNFED
    flags = []
    for number, array in enumerate(inputs):
        (work / f"{number}.bin").write_bytes(array.tobytes())
        flags.append(f"--input={'x'.join([*map(str, array.shape), element(array)])}=@{number}.bin")
    names = [f"out{n}.{'npy' if want.dtype.isbuiltin == 1 else 'bin'}" for n, want in enumerate(expected)]
    if not succeeds("iree-run-module", "--module=m.vmfb", *flags, *(f"--output=@{name}" for name in names)):
        return "compiled_inference"
    return "PASS" if all(map(matches, (work / name for name in names), expected)) else "Numerics"


def element(array: np.ndarray) -> str | None:
    name = array.dtype.name
    if name.startswith("float8_"):
        return "f8" + name.removeprefix("float8_").upper()
    found = re.fullmatch(r"(b?f)loat(16|32|64)|u?(i)nt(8|16|32|64)", name)
    return "".join(filter(None, found.groups())) if found else {"bool": "i1"}.get(name)


def matches(file: Path, want: np.ndarray) -> bool:
    have = np.load(file) if file.suffix == ".npy" else np.fromfile(file, want.dtype)
    if file.suffix == ".bin" and have.size == want.size:
        have = have.reshape(want.shape)
    if have.shape != want.shape or have.itemsize != want.itemsize:
        return False
    return is_close(have.view(want.dtype), want)


def is_close(have: np.ndarray, want: np.ndarray) -> bool:
    if have.shape != want.shape or "float" not in want.dtype.name:
        return np.array_equal(have, want)
    return np.allclose(have.astype(np.float64), want.astype(np.float64), 1e-3, 1e-3, equal_nan=True)
