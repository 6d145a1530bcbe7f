"""Time and memory on IREE of the rules that sort, search or loop, at sizes that users have.

python benchmarks/rule_sizes.py [RULE...]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from reducer.diagnose.baseline import run_baseline
from reducer.experiments.steps import Rewrite
from reducer.failures.slowdown.builds import Build
from reducer.inputs.samples import Sample
from reducer.job import for_timing, on_native_tool, prepare
from reducer.options import Options
from reducer.system.process import Cancel

random = np.random.default_rng(0)


def floats(*shape):
    return random.random(shape, np.float32)


def boxes(count, side):
    corners = floats(count, 2) * side / 2
    return np.hstack([corners, corners + floats(count, 2) * side / 2])


CASES = {
    "top-k-by-comparison": (
        "(float[b,n] x) => (float[b,50] y, int64[b,50] i) <int64[1] k = {50}> { y, i = TopK (x, k) }",
        {"x": floats(1, 50_000)},
    ),
    "unique-by-comparison": (
        "(int64[n] x) => (int64[m] y, int64[m] f, int64[n] i, int64[m] c) { y, f, i, c = Unique (x) }",
        {"x": random.integers(0, 30_000, 100_000)},
    ),
    "scatter-by-comparison": (
        """(float[n,64] x, int64[m,1] i, float[m,64] u) => (float[n,64] y) {
            y = ScatterND <reduction = "add"> (x, i, u) }""",
        {"x": floats(50_000, 64), "i": random.integers(0, 50_000, (20_000, 1)), "u": floats(20_000, 64)},
    ),
    "running-total-by-doubling": (
        "(float[n] x) => (float[n] y) <int64 a = {0}> { y = CumSum (x, a) }",
        {"x": floats(1_000_000)},
    ),
    "non-max-suppression-as-loop": (
        """(float[1,n,4] b, float[1,1,n] s) => (int64[m,3] y)
            <int64[1] most = {300}, float[1] overlap = {0.5}> {
            y = NonMaxSuppression (b, s, most, overlap) }""",
        {"b": boxes(25_000, 640)[None], "s": floats(1, 1, 25_000)},
    ),
    "roi-align-as-gather": (
        """(float[1,256,h,w] x, float[r,4] b, int64[r] i) => (float[r,256,7,7] y) {
            y = RoiAlign <output_height = 7, output_width = 7> (x, b, i) }""",
        {"x": floats(1, 256, 100, 100), "b": boxes(300, 100), "i": np.zeros(300, np.int64)},
    ),
}


def in_words(milliseconds, memory):
    return f"{milliseconds:,.1f} ms, {(memory or 0) / 1e6:,.0f} MB" if milliseconds else "fails"


def row(rule, path):
    graph, inputs = CASES[rule]
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> main {graph}'), path)
    job, cancel = prepare(path, Options()), Cancel()
    original = replace(job.case, inputs=inputs, needs_execution=True)
    rewritten, expected = (
        Rewrite(rule).apply(job.case).case,
        job.interpreters[0].named_outputs(original, cancel),
    )
    sample = Sample(inputs=inputs, expected=expected, source=original.program)
    failure = run_baseline(replace(job, case=rewritten), cancel, samples=[sample]).failure
    ours = time_and_memory(job, replace(original, program=rewritten.program), cancel)
    theirs = time_and_memory(on_native_tool(job), original, cancel)
    shapes = ", ".join("x".join(map(str, array.shape)) for array in inputs.values())
    result = failure.headline[:200] if failure else "right"
    return f"| `{rule}` | {shapes} | {result} | {in_words(*ours)} | {in_words(*theirs)} |"


def time_and_memory(job, case, cancel):
    seconds, peak = Build(for_timing(job).toolchain, case, job.limits, cancel).seconds_and_memory(case.inputs)
    return 1000 * seconds, peak


if __name__ == "__main__":
    print(
        "| Rule | Inputs | Result | Rewritten, on IREE | Original, on ONNX Runtime |\n" + "| --- " * 5 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or CASES:
            print(row(name, Path(folder, "model.onnx")), flush=True)
