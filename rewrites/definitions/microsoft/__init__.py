"""The com.microsoft ops, which ONNX Runtime's quantisers, optimisers and model builder write."""
