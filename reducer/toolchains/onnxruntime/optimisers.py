"""ONNX Runtime's graph optimisers: which of them have changed a model, and the flags that switch them off."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from reducer.core import Flag
from reducer.core.repairs import Switch

DISABLE, LEVEL = "--disable-optimizer", "--optimization-level"
LEVELS = {
    "layout": "ORT_ENABLE_LAYOUT",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "none": "ORT_DISABLE_ALL",
}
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
OPTIMISED = "optimised.onnx"


def is_known(flag: Flag) -> bool:
    is_optimiser = flag.name == DISABLE and re.fullmatch(r"\w+", flag.value)
    return flag.kind == "compile" and bool(is_optimiser or (flag.name == LEVEL and flag.value in LEVELS))


def at_work(log: str) -> list[Switch]:
    """Return a flag for each optimiser that the log shows at work, the last first."""
    changing = re.findall(r"GraphTransformer (\w+) modified: 1", log)
    last = re.findall(r"Applying graph transformer (\w+)", log)[-1:]  # one that fails reports nothing
    names = [one for name in [*changing, *last] for one in [*(_RULES if is_of_rules(name) else ()), name]]
    return [
        Switch("compile", f"{DISABLE}={name}", name, is_a_pass=True) for name in dict.fromkeys(names[::-1])
    ]


def is_of_rules(name: str) -> bool:
    return "RuleBased" in name


def suits(name: str, kinds: set[str]) -> bool:
    """Return whether an optimiser may work on these ops, unless another has made further ones."""
    return name not in _RULES or not kinds.isdisjoint(_RULES[name].split())


def as_flags(switches: Iterable[Switch]) -> list[Flag]:
    return [Flag(switch.kind, (switch.word,)) for switch in switches]


def settings(flags: Sequence[Flag]) -> list[str]:
    """Return the lines of Python that set the level of these flags in `options`."""
    levels = [LEVELS[flag.value] for flag in flags if flag.name == LEVEL]
    return [f"options.graph_optimization_level = ort.GraphOptimizationLevel.{one}" for one in levels[-1:]]


def disabled(flags: Sequence[Flag]) -> list[str]:
    return [flag.value for flag in flags if flag.name == DISABLE]
