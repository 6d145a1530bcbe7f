"""Check a bundle's programs with onnx and ONNX Runtime themselves. `reduce` only proposes inputs."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from node_tests import is_close, tensors
from onnx.reference import ReferenceEvaluator

from reducer.core import Case
from reducer.core.reference import Unrunnable
from reducer.formats.onnx.format import ONNX
from reducer.formats.onnx.load import load_onnx
from reducer.inputs.guessing import guess_inputs, with_generated
from reducer.system.environment import own_environment
from reducer.system.process import Cancel, Limits


def illegal_files(bundle: Path, tests: list[Path]) -> list[str]:
    """The inputs of `tests`, which the bundle is for, are tried too."""
    found = ((file, _illegality(file, tests)) for file in sorted(bundle.rglob("*.onnx")))
    return [f"{file.relative_to(bundle)}: {why}" for file, why in found if why]


def _illegality(file: Path, tests: list[Path]) -> str | None:
    model = onnx.load(file)
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception as error:
        return f"the checker refuses it: {str(error)[:200]}"
    declared = [entry.type.tensor_type.shape.dim for entry in model.graph.output]
    if any(dim.dim_value < 0 for dims in declared for dim in dims):
        return "it declares a negative size"
    why = "no reference runs it"
    for feed in _feeds(file, model, tests):
        for outputs in _runs(file, feed):
            if all(map(_fits, model.graph.output, outputs)):
                return None
            why = "its results do not have the declared shapes"
    return why


def _fits(entry: onnx.ValueInfoProto, value) -> bool:
    if not entry.type.HasField("tensor_type"):
        return True
    dims, shape = entry.type.tensor_type.shape.dim, np.shape(value)
    pairs = zip(dims, shape, strict=False)
    return len(dims) == len(shape) and all(
        d.dim_value == size for d, size in pairs if d.HasField("dim_value")
    )


def _feeds(file: Path, model: onnx.ModelProto, tests: list[Path]) -> Iterator[dict]:
    if file.name == "repro.onnx" and (file.parent / "inputs").is_dir():
        yield _stored_inputs(file.parent, model)
        return
    case = Case(load_onnx(file))
    plain = {entry.name: _plain_value(entry.type) for entry in _inputs(model)}
    yield plain | dict(with_generated(case, 0).inputs)
    for interpreter in ONNX.interpreters(Limits(), own_environment()):
        with contextlib.suppress(Unrunnable):
            yield plain | dict(guess_inputs(case, interpreter, {}, 0, Cancel()).case.inputs)
    yield plain
    for test in tests:
        with contextlib.suppress(Exception):  # a sequence is no tensor
            shipped = tensors(test, "input")
            for chosen in itertools.permutations(shipped, len(plain)) if len(shipped) <= 5 else [shipped]:
                if [array.shape for array in chosen] == list(map(np.shape, plain.values())):
                    yield dict(zip(plain, chosen, strict=True))


def _plain_value(type_: onnx.TypeProto):
    if type_.HasField("optional_type"):
        return _plain_value(type_.optional_type.elem_type)
    if type_.HasField("sequence_type"):
        return [_plain_value(type_.sequence_type.elem_type)] * 2
    tensor = type_.tensor_type
    shape = [dim.dim_value if dim.HasField("dim_value") else 2 for dim in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return np.full(shape, "1" if tensor.elem_type == onnx.TensorProto.STRING else 1, dtype)


def _inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    constants = {tensor.name for tensor in model.graph.initializer}
    return [entry for entry in model.graph.input if entry.name not in constants]


def _stored(folder: Path, stem: str, entries) -> list[np.ndarray]:
    result = folder / "result.json"
    shapes = json.loads(result.read_text())["replay"]["shapes"] if result.exists() else {}
    arrays = []
    for number, entry in enumerate(entries):
        name, like = f"{stem}_{number}", _plain_value(entry.type)
        if (folder / f"{name}.npy").exists():
            arrays.append(np.load(folder / f"{name}.npy"))
        else:
            raw = np.fromfile(folder / f"{name}.bin", like.dtype)
            arrays.append(raw.reshape(shapes.get(f"{name}.bin", like.shape)))
    return arrays


def _stored_inputs(folder: Path, model: onnx.ModelProto) -> dict:
    entries = _inputs(model)
    return dict(zip((entry.name for entry in entries), _stored(folder, "inputs/input", entries), strict=True))


def _runs(file: Path, feed: dict) -> Iterator[list]:
    """Yield the outputs of each reference that runs the model, in a process that may crash."""
    for run in (_on_onnx_runtime, _on_evaluator):
        with ProcessPoolExecutor(1) as pool, contextlib.suppress(BrokenExecutor):
            outputs = pool.submit(run, str(file), feed).result()
            if outputs is not None:
                yield outputs


def _on_onnx_runtime(path: str, feed: dict) -> list | None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    with contextlib.suppress(Exception):
        return ort.InferenceSession(path, options).run(None, feed)
    return None


def _on_evaluator(path: str, feed: dict) -> list | None:
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        return ReferenceEvaluator(path).run(None, feed)
    return None


def false_accusation(bundle: Path, result: dict) -> str | None:
    """Return why an issue should not go to the repository that it names."""
    if result["repository"] is None:
        return "it calls a valid test invalid"
    if result["stage"] == "native_inference":
        return "it blames the reference"
    if result["stage"] == "numerics" and not result["mismatch"]:  # the tool has compared with itself
        is_false = "wrong results" in result["error"] and not result["flags"]["kept"]
        return "it compares the tool's reference with itself" if is_false else None
    if result["stage"] != "numerics" or "expected outputs" in result["reference"]:
        return None
    model = onnx.load(bundle / "repro.onnx")
    expected = _stored(bundle, "expected/output", model.graph.output)
    runs = _runs(bundle / "repro.onnx", _stored_inputs(bundle, model))
    if any(all(map(is_close, map(np.asarray, outputs), expected)) for outputs in runs):
        return None
    return "no reference gives its expected outputs"
