"""IREE: iree-import-onnx, iree-opt, iree-compile and iree-run-module."""
