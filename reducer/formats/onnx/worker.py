"""worker.py: run repro.onnx as request.pickle asks, and write answer.pickle, all in this folder.

Arrays travel as (dtype name, shape, bytes), which every numpy version reads. A large input has the path of a
file in place of its bytes.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def onnx_runtime(optimised: bool) -> Callable[..., Any]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    if not optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other runs need the cores
    options.add_session_config_entry("session.x64quantprecision", "1")  # for fused ops; see unsigned.py
    options.log_severity_level = 4
    run: Callable[..., Any] = ort.InferenceSession("repro.onnx", options, ["CPUExecutionProvider"]).run
    return run


def onnx_evaluator() -> Callable[..., Any]:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator("repro.onnx").run


def unpack(dtype: str, shape: tuple[int, ...], data: bytes | str) -> Any:
    if isinstance(data, str):
        return np.asarray(np.memmap(data, dtype, "c", shape=shape))
    return np.frombuffer(data, dtype).reshape(shape).copy()


def pack(value: Any, brief: bool) -> tuple[str, tuple[int, ...], bytes] | None:
    if not isinstance(value, (np.ndarray, np.generic)) or value.dtype.kind in "OUS":
        return None
    return value.dtype.name, value.shape, b"" if brief else value.tobytes()


def load(request: dict[str, Any]) -> Callable[..., Any]:
    return onnx_runtime(request["optimised"]) if request["module"] == "onnxruntime" else onnx_evaluator()


def main() -> None:
    request = pickle.loads(Path("request.pickle").read_bytes())
    run = load(request)
    answers: list[Any] = []
    for feed in request["feeds"]:
        if answers and request["afresh"]:
            run = load(request)
        try:
            values = run(request["names"], {name: unpack(*packed) for name, packed in feed.items()})
        except Exception:
            if not request["tolerant"]:
                raise
            answers.append(None)
        else:
            answers.append([pack(value, request["brief"]) for value in values])
    Path("answer.pickle").write_bytes(pickle.dumps(answers, protocol=4))


if __name__ == "__main__":
    main()
