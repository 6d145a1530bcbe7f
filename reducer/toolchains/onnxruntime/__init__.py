"""ONNX Runtime, through its Python API."""
