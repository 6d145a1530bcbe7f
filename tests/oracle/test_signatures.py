"""A signature survives shrinking, and tells bugs apart."""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reducer.core.diagnostics import Diagnostics
from reducer.oracle import masking
from reducer.oracle.signature import derive
from reducer.system.process import Outcome
from reducer.toolchains.iree.diagnostics import IreeDiagnostics

LEGALIZE = (
    "m.mlir:{}:9: error: failed to legalize operation 'torch.operator' that was explicitly marked illegal"
)
NEW = (
    LEGALIZE + ': %{} = "torch.operator"(%arg1) <{{name = "onnx.{}"}}> : (!torch.vtensor<[?,4],si64>) -> ()\n'
)
OLD = LEGALIZE + '\n    %{} = torch.operator "onnx.{}"(%arg0) : () -> ()\n'
STACK = """Stack dump:
 #0 0x00007f356b1747fb llvm::sys::PrintStackTrace(llvm::raw_ostream&, int) Signals.cpp:0:0
 #1 0x00007f356b175200 SignalHandler(int, siginfo_t*, void*) Signals.cpp:0:0
 #2 0x00007f3573d7b050 (/lib/x86_64-linux-gnu/libc.so.6+0x3c050)
 #3 0x00007f356b299a06 {}<mlir::Op<int>>(int) const A.cpp:0:0
 #4 0x00007f356b29d392 (anonymous namespace)::Walker::walk(mlir::Operation&) B.cpp:0:0
"""
PYTHON = (
    'Traceback (most recent call last):\n  File "/a/b.py", line {}, in {}\n    x()\npkg.ImportFailed: {}\n'
)


def signature(output, status=1, names=(), **more):
    return derive(Outcome(status, output), IreeDiagnostics(), names, **more)[0]


@pytest.mark.parametrize(
    ("large", "small", "other"),
    [
        (NEW.format(900, 871, "STFT"), OLD.format(3, 0, "STFT"), NEW.format(900, 871, "Loop")),
        (
            "a.mlir:1:1: error: function 'main$async_dispatch_14_reduction_48x1000_f32' uses 192192 "
            "bytes; limit 65536",
            "a.mlir:9:2: error: function 'g$async_dispatch_0_reduction_17x1000_f32' uses 68000 bytes; "
            "limit 65536",
            "a.mlir:1:1: error: failed to bufferize op",
        ),
        (
            "x:1:1: error: 'tensor.cast' op type 'tensor<?x768xf16>' and 'tensor<2x3xf16, #e<a -> b>>' "
            "differ",
            "x:1:1: error: 'tensor.cast' op type 'tensor<1xf32>' and 'tensor<f32>' differ",
            "x:1:1: error: 'tensor.pad' op type 'tensor<1xf32>' and 'tensor<f32>' differ",
        ),
        (
            "LLVM ERROR: Cannot select: intrinsic %llvm.amdgcn.wmma.f16\nStack dump:\n0. 'dispatch_9'",
            "LLVM ERROR: Cannot select: intrinsic %llvm.amdgcn.wmma.f16\n",
            "LLVM ERROR: Cannot select: intrinsic %llvm.amdgcn.mfma.f16\n",
        ),
        (
            "tool: /build/a/Casting.h:566: auto cast(From &) [To = A]: Assertion `isa<To>(Val)' failed.",
            "tool: /other/Casting.h:570: auto cast(From &) [To = B]: Assertion `isa<To>(Val)' failed.",
            "tool: /build/a/Casting.h:566: auto cast(From &): Assertion `Val && 1' failed.",
        ),
        (
            STACK.format("mlir::fold"),
            STACK.format("mlir::fold").replace("7f35", "7e11"),
            STACK.format("mlir::tile"),
        ),
        (
            PYTHON.format(7, "to_attr", "Unhandled data: dims: 768\ndata_type: 10"),
            PYTHON.format(7, "to_attr", "Unhandled data: data_type: 10"),
            PYTHON.format(7, "to_type", "Unhandled data: dims: 768"),
        ),
        (
            "Memory access fault by GPU node-1 (Agent handle: 0x55d0) on address 0x7f00. Reason: Page not "
            "present",
            "Memory access fault by GPU node-2 (Agent handle: 0x11) on address (nil). Reason: Unknown",
            "c/hal.c:12: UNIMPLEMENTED; no such thing; while calling import",
        ),
    ],
)
def test_it_survives_shrinking_and_tells_bugs_apart(large, small, other):
    assert signature(large, 245).matches(signature(small, -11))
    assert not signature(large, 245).matches(signature(other, 245))


def test_a_legalization_failure_names_its_onnx_op():
    assert str(signature(NEW.format(1, 2, "STFT"))).endswith("explicitly marked illegal | onnx.STFT")


def test_a_crash_names_its_innermost_frames():
    assert signature(STACK.format("mlir::fold"), 245).parts == ("SIGSEGV", "mlir::fold", "Walker::walk")


def test_the_programs_own_names_are_masked_but_not_words_like_them():
    message = "error: Node input '{}' is not a graph input"
    assert signature(message.format("r"), names={"r", "a"}).matches(
        signature(message.format("t0"), names={"t0"})
    )
    assert not signature("error: unsupported op 'Foo'").matches(signature("error: unsupported op 'Bar'"))


def test_a_known_size_is_not_an_unknown_one():
    assert not signature("error: range [0 to 3072]").matches(signature("error: range [0 to ?]"))


@pytest.mark.parametrize(
    ("output", "status"),
    [("", -11), ("", 245), ("free(): invalid pointer", 250), ("malloc(): corrupted top size", 134)],
)
def test_memory_corruption_at_run_time_is_one_signature(output, status):
    assert signature(output, status, at_run_time=True).kind == "corruption"


def test_a_hang_that_keeps_taking_memory_is_one_bug_whichever_limit_it_meets():
    growing, idle = (
        derive(Outcome(-9, timed_out=True, growing=grows), Diagnostics())[0] for grows in (True, False)
    )
    memory = derive(Outcome(-9, out_of_memory=True), Diagnostics())[0]
    assert growing.matches(memory) and memory.matches(growing) and growing.matches(idle)
    assert not idle.matches(memory)


@given(st.text(st.sampled_from(list("abxX019 .*+?()[]{}|^$\\'\"<>%/:-_,\t")), min_size=1, max_size=60))
def test_the_scripts_pattern_finds_the_line_that_it_came_from(line):
    pattern, squeezed = masking.as_pattern(masking.mask(line)), re.sub(r"[ \t]+", " ", line)
    assert (
        subprocess.run(
            ["grep", "-Eq", "-e", pattern], input=squeezed + "\n", text=True, check=False
        ).returncode
        == 0
    )
