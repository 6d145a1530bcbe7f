"""A stand-in for migraphx-driver on a GPU. rocMLIR's errors are in their real form, for made-up bugs."""

import importlib.util
import os
import sys
from pathlib import Path

# Only the protobuf module: importing onnx itself would take most of each probe.
spec = importlib.util.spec_from_file_location(
    "pb", Path(importlib.util.find_spec("onnx").origin).with_name("onnx_ml_pb2.py")
)
pb = importlib.util.module_from_spec(spec)
spec.loader.exec_module(pb)

LOADING = ("--batch", "--input-dim")
KNOWN = (*LOADING, "--fp16", "--exhaustive-tune", "--gpu", "--ref")


def throw(message):
    print("terminate called after throwing an instance of 'migraphx::version_2_10_0::exception'")
    print(f"  what():  /src/{message}", flush=True)
    os.abort()


def no_kernel(error, size):
    if os.environ.get("MIGRAPHX_TRACE_BENCHMARKING") == "5":
        print(
            "Exception in gpu::mlir_op: /src/targets/gpu/mlir.cpp:752: run_backend_pipeline: MLIR backend "
            "compilation failed: ",
            end="",
        )
        print(
            f"Error: vectorization analysis found intermediate allocation\nError: {error}\nNote: see "
            "current operation: %8 = x"
        )
    if folder := os.environ.get("MIGRAPHX_MLIR_DUMP"):
        Path(folder, "mlir_dot_softmax_dot.mlir").write_text("module {}\n")
    throw(
        "targets/gpu/compile_ops.cpp:222: benchmark: No valid tuned compilation for gpu::mlir_op with "
        f"gfx90a:xnack-\t104\t-g {size}"
    )


def main(command, path=None, *flags):
    if command == "--version":
        return print("MIGraphX Version: 2.10.0")
    if path == "--help":
        return print(*(f"    {flag}" for flag in (LOADING if command == "read" else KNOWN)), sep="\n")
    if unknown := [flag for flag in flags if flag.startswith("--") and flag not in KNOWN]:
        return print(
            f"error: Found argument '{unknown[0]}' which wasn't expected, or isn't valid in this context"
        )
    graph = pb.ModelProto.FromString(Path(path).read_bytes()).graph
    kinds = [node.op_type for node in graph.node]
    makers = {name: node for node in graph.node for name in node.output}
    if command == "read":
        return None
    uses = (os.environ.get("MIGRAPHX_MLIR_USE_SPECIFIC_OPS") or "dot,convolution").split(",")
    for node in graph.node:
        line = [node]
        while len(line) < 3 and line[-1].input and line[-1].input[0] in makers:
            line.append(makers[line[-1].input[0]])
        pattern = [step.op_type for step in line]
        if pattern == ["MatMul", "Softmax", "MatMul"] and "--fp16" in flags and "attention" in uses:
            no_kernel("'llvm.call' op 'malloc' does not reference a symbol in the current scope", len(kinds))
        if pattern[:2] == ["Erf", "MatMul"]:
            no_kernel("failed to legalize operation 'tosa.erf'", len(kinds))
    if command == "verify":
        print("MIGraphX verification passed successfully.")
    return None


main(*sys.argv[1:])
