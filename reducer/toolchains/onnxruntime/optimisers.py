"""ONNX Runtime's graph optimisers: which of them have changed a model, and the flags that switch them off."""

from __future__ import annotations

import re
from collections.abc import Sequence

from reducer.core import Flag
from reducer.core.repairs import Switch

DISABLE, LEVEL = "--disable-optimizer", "--optimization-level"
LEVELS = {"extended": "ORT_ENABLE_EXTENDED", "basic": "ORT_ENABLE_BASIC", "none": "ORT_DISABLE_ALL"}
# The log names only the optimiser that holds these rules. Each is listed with an op that it needs.
_RULES = {
    "EliminateIdentity": "Identity",
    "EliminateSlice": "Slice",
    "UnsqueezeElimination": "Unsqueeze",
    "EliminateDropout": "Dropout",
    "ExpandElimination": "Expand",
    "CastElimination": "Cast",
    "CastChainElimination": "Cast",
    "PreShapeNodeElimination": "Shape",
    "NoopElimination": "Add Sub Mul Div",
    "DivMulFusion": "Div",
    "FuseReluClip": "Clip",
    "GemmSumFusion": "Gemm",
    "GemmTransposeFusion": "Gemm",
    "NotWhereFusion": "Where",
    "ConvAddFusion": "Conv",
    "ConvMulFusion": "Conv",
    "ConvBNFusion": "Conv",
    "Pad_Fusion": "Pad",
    "MatMul_BatchNormalization_Fusion": "BatchNormalization",
    "LabelEncoderFusion": "LabelEncoder",
    "ClipQuantRewrite": "Clip",
    "ReluQuantRewrite": "Relu",
}
LOGGING_SCRIPT = """
import onnxruntime as ort

options = ort.SessionOptions()
options.log_severity_level = 0
ort.InferenceSession("repro.onnx", options, ["{provider}ExecutionProvider"])
"""


def is_known(flag: Flag) -> bool:
    is_optimiser = flag.name == DISABLE and re.fullmatch(r"\w+", flag.value)
    return flag.kind == "compile" and bool(is_optimiser or (flag.name == LEVEL and flag.value in LEVELS))


def switches(log: str, kinds: set[str]) -> list[Switch]:
    """Return a flag for each optimiser that the log shows at work, and last the lower levels."""
    changing = re.findall(r"GraphTransformer (\w+) modified: 1", log)
    last = re.findall(r"Applying graph transformer (\w+)", log)[-1:]  # one that fails reports nothing
    names: list[str] = []
    for name in dict.fromkeys([*changing, *last]):
        if "RuleBased" in name:
            names += (rule for rule, needed in _RULES.items() if kinds.intersection(needed.split()))
        names.append(name)
    single = [Switch("compile", f"{DISABLE}={name}", avoids=name) for name in dict.fromkeys(names)]
    return [*single, *(Switch("compile", f"{LEVEL}={level}") for level in LEVELS)]


def settings(flags: Sequence[Flag]) -> tuple[str, str]:
    """Return the Python for these flags: lines that set `options`, and a further argument of the session."""
    levels = [LEVELS[flag.value] for flag in flags if flag.name == LEVEL]
    disabled = [flag.value for flag in flags if flag.name == DISABLE]
    lines = (
        f"    options.graph_optimization_level = ort.GraphOptimizationLevel.{levels[-1]}\n" if levels else ""
    )
    return lines, f", disabled_optimizers={disabled}" if disabled else ""
