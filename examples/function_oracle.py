"""Reduce with a Python function as the oracle: here, ONNX Runtime in this very process."""

from pathlib import Path

import onnxruntime

import reducer


def load(model):
    """Raising counts as failing, and the exception gives the signature."""
    onnxruntime.InferenceSession(model.SerializeToString())


result = reducer.reduce(Path(__file__).parent / "cases" / "ort_cast_div_mul.onnx", oracle=load)
print(f"{result.before.nodes} nodes to {result.after.nodes}: {result.signature}")
print(Path(result.bundle, "repro.onnxtxt").read_text())
