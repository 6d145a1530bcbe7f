"""A signature survives shrinking, and tells bugs apart."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reducer.bundle.script import ReplayScript, write
from reducer.core.commands import Command
from reducer.core.diagnostics import Diagnostics
from reducer.failures.error import Error
from reducer.failures.failure import Check, Ended
from reducer.failures.kinds import KINDS
from reducer.failures.signature import Signature
from reducer.system.process import Limits, Outcome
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


def read(outcome, diagnostics, names=(), stage="compilation"):
    ended = Ended(stage, outcome, diagnostics, names)
    return next(filter(None, (kind.read(ended) for kind in KINDS)))


def failure(output, status=1, names=(), **more):
    return read(Outcome(status, output), IreeDiagnostics(), names, **more)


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
    assert failure(large, 245).matches(failure(small, -11))
    assert not failure(large, 245).matches(failure(other, 245))


def test_a_legalization_failure_names_its_onnx_op():
    assert str(failure(NEW.format(1, 2, "STFT")).signature).endswith("explicitly marked illegal | onnx.STFT")


def test_a_crash_names_its_innermost_frames():
    assert failure(STACK.format("mlir::fold"), 245).signature.parts == (
        "SIGSEGV",
        "mlir::fold",
        "Walker::walk",
    )


def test_the_programs_own_names_are_masked_but_not_words_like_them():
    message = "error: Node input '{}' is not a graph input"
    assert failure(message.format("r"), names={"r", "a"}).matches(failure(message.format("t0"), names={"t0"}))
    assert not failure("error: unsupported op 'Foo'").matches(failure("error: unsupported op 'Bar'"))


def test_a_known_size_is_not_an_unknown_one():
    assert not failure("error: range [0 to 3072]").matches(failure("error: range [0 to ?]"))


@pytest.mark.parametrize(
    ("output", "status"),
    [("", -11), ("", 245), ("free(): invalid pointer", 250), ("malloc(): corrupted top size", 134)],
)
def test_memory_corruption_at_run_time_is_one_signature(output, status):
    assert failure(output, status, stage="numerics").name == "corruption"


def test_a_hang_that_keeps_taking_memory_is_one_bug_whichever_limit_it_meets():
    growing, idle = (
        read(Outcome(-9, timed_out=True, growing=grows), Diagnostics()) for grows in (True, False)
    )
    memory = read(Outcome(-9, out_of_memory=True), Diagnostics())
    assert growing.matches(memory) and memory.matches(growing) and growing.matches(idle)
    assert not idle.matches(memory)


def shell_says_same(locked, output, status=1):
    """Run a real repro.sh on a command that prints these bytes."""
    Path("printed").write_bytes(output if isinstance(output, bytes) else output.encode())
    command = Command("compilation", ("sh", "-c", f"cat printed; exit {status}"))
    write(ReplayScript(["printed"], Check([command], locked.shell_test()), {}, Limits()), Path())
    return subprocess.run(["sh", "repro.sh"], capture_output=True, check=False).returncode == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("ICE at /src/lib/Fuse.cpp:120", "ICE at /src/lib/Tile.cpp:88"),
        ("error: lowering failed\n  caused by: no kernel", "error: lowering failed\n  caused by: bad stride"),
        ("Error: build\n\nCaused by:\n    0: no kernel", "Error: build\n\nCaused by:\n    0: bad stride"),
        ('error: verifier failed: "npu.fuse"(%1)', 'error: verifier failed: "npu.sigmoid"(%1)'),
        ("error: conv mode 3", "error: conv mode depthwise"),
        (PYTHON.format(1, "f", "no\ncaused by: a"), PYTHON.format(1, "f", "no\ncaused by: b")),
        ("W: failed to load\nF a.cc:1] Check failed: x", "W: failed to load\nF b.cc:1] Check failed: y"),
        ("error: cannot lower op<npu.fuse>", "error: cannot lower op<npu.sigmoid>"),
        ("error: bad input: 0 is not contiguous", "error: bad input: 0 has a strange dtype"),
        ("error: pass npu/opt/fuse failed", "error: pass npu/lower/tile failed"),
        ("error: cannot fuse", "error: cannot fuse loops"),
        (f"error: {'very ' * 60}wide", f"error: {'very ' * 60}deep"),
    ],
)
def test_the_search_and_the_script_tell_two_bugs_apart(one, other):
    for first, second in ((one, other), (other, one)):
        locked = failure(first + "\n")
        assert not locked.matches(failure(second + "\n"))
        assert (shell_says_same(locked, first), shell_says_same(locked, second)) == (True, False)


def test_a_callback_is_known_by_the_function_that_its_lambda_is_in():
    frame = "std::_Function_handler<bool (mlir::Op), mlir::torch::populate{}(mlir::P&)::$_{}>::_M_invoke"
    first, second = (failure(STACK.format(frame.format(*pair)), 245) for pair in (("AtoF", 3), ("QtoZ", 4)))
    assert (first.signature.parts[1], first.signature.numbers, first.matches(second)) == (
        "mlir::torch::populateAtoF",
        ("3",),
        False,
    )
    assert shell_says_same(first, STACK.format(frame.format("AtoF", 5)), 139)


def test_a_name_that_the_tool_derives_from_the_programs_may_change():
    message = "error: bad parameter ({}_zero_point_dup) of node"
    locked = failure(message.format("weight"), names={"weight"})
    assert "weight" not in str(locked.signature) and locked.matches(
        failure(message.format("c0"), names={"c0"})
    )


def test_the_signature_of_a_first_bundle_still_finds_its_message():
    parts = ("Fail: [ONNXRuntimeError] : * : FAIL : Node input '*' is missing",)
    stored = Error("compilation", Signature("message", parts), "")
    message = "Fail: [ONNXRuntimeError] : 1 : FAIL : "
    message += "/a/b/graph.cc:9 void ort::Graph::Check(int) Node input 'a' is {}"
    assert stored.matches(failure(PYTHON.format(1, "f", message.format("missing"))))
    assert not stored.matches(failure(PYTHON.format(1, "f", message.format("cyclic"))))


PIECES = [
    *(
        piece.encode()
        for piece in "a b X 0 19 . * + ? ( ) [ ] { } | ^ $ \\ ' \" < > % / : - _ , é 0x1f x.cc:4".split()
    ),
    *(
        b" ",
        b" ",
        b"\t",
        b"\r",
        b"\x1b[31m",
        b"\xe9",
        b"\xc2\xa0",
        b"12:30:01",
        b"tensor<2xf32>",
        b"void a::f(int) ",
    ),
]
LINES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=20).map(b"".join)


@pytest.mark.long
@settings(max_examples=150)
@given(LINES, LINES, st.booleans())
def test_the_script_and_the_search_judge_alike(line, other, is_longer):
    first, second = (b"error: E" + text + b"\n" for text in (line, line + other if is_longer else other))
    locked, seen = (failure(printed.decode(errors="replace")) for printed in (first, second))
    assert locked.matches(locked) and shell_says_same(locked, first)
    assert shell_says_same(locked, second) == locked.signature.finds(seen.signature)
