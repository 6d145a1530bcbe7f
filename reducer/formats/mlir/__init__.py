"""MLIR programs, read and edited by the toolchain's own Python bindings."""
