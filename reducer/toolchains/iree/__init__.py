"""IREE: iree-import-onnx, iree-opt, iree-compile and iree-run-module."""

from reducer.toolchains.iree.toolchain import Iree

__all__ = ["Iree"]
