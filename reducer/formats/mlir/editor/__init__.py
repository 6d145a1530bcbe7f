"""Read, edit and describe one MLIR module. worker.py runs this in the toolchain's Python.

It runs on the bindings of any IREE release since July 2024, so it keeps to what they all have. Its modules
import each other by relative names, and nothing else of ours.
"""
