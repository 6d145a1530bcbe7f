"""Time the search at two values of -j, with a compiler that only sleeps, on bugs planted in real graphs."""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cases import FOLDER

COMPILER = Path(__file__).with_name("planted_compiler.py")
# In each model, the bug is that an op of the first kind feeds one of the second.
BUGS = (
    ("whisper_distribute", "Softmax", "MatMul"),
    ("llama_kv", "Sigmoid", "Mul"),
    ("untyped_contrib", "Softmax", "MatMul"),
    ("shared_memory", "Gather", "Div"),
    ("llama_opset23", "MatMul", "Add"),
)


def reduced(model: str, first: str, second: str, seconds: float, jobs: int) -> dict:
    oracle = shlex.join([sys.executable, "-IS", str(COMPILER), str(seconds), first, second]) + " {}"
    with tempfile.TemporaryDirectory() as folder:
        options = ["--oracle", oracle, "-j", str(jobs), "-o", f"{folder}/bundle", "--json"]
        started = time.monotonic()
        command = [sys.executable, "-m", "reducer", FOLDER / f"{model}.onnx", *options]
        result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        seconds = time.monotonic() - started
        return result | {"seconds": seconds, "reproducer": Path(folder, "bundle/repro.onnx").read_bytes()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sleep", type=float, default=2, help="the seconds of one compile")
    parser.add_argument("--jobs", type=int, nargs=2, default=(1, 16))
    arguments = parser.parse_args()
    gains = []
    for model, first, second in BUGS:
        few, many = (reduced(model, first, second, arguments.sleep, jobs) for jobs in arguments.jobs)
        gains.append(few["seconds"] / many["seconds"])
        figures = (f"{one['seconds']:.1f} s, {one['probes']} probes, {one['after']}" for one in (few, many))
        print(f"{model}: {' against '.join(figures)}: {gains[-1]:.1f} times as fast", flush=True)
        if few["reproducer"] != many["reproducer"]:
            sys.exit(f"{model}: the two reproducers differ")
    print(f"geometric mean: {statistics.geometric_mean(gains):.1f}")


if __name__ == "__main__":
    main()
