"""The toolchain that the options ask for. A new one is registered here."""

from __future__ import annotations

from reducer.errors import BadInput
from reducer.options import Options
from reducer.toolchains.base import Toolchain
from reducer.toolchains.custom import CommandOracle, FunctionOracle
from reducer.toolchains.environment import find_environment
from reducer.toolchains.iree import Iree
from reducer.toolchains.migraphx import MIGraphX
from reducer.toolchains.onnxruntime import OnnxRuntime

_ONNX_ONLY = {"onnxruntime": OnnxRuntime, "migraphx": MIGraphX}


def choose_toolchain(options: Options, is_mlir: bool) -> Toolchain:
    tool = options.tool or "iree"
    environment = find_environment(options.toolchain, tool, options.find_links)
    if isinstance(options.oracle, str):
        return CommandOracle(environment, options, options.oracle)
    if options.oracle is not None:
        return FunctionOracle(environment, options, options.oracle)
    if tool == "iree":
        return Iree(environment, options, is_mlir)
    if is_mlir:
        raise BadInput(f"{tool} does not read MLIR; give it an ONNX model, or use --oracle")
    return _ONNX_ONLY[tool](environment, options)
