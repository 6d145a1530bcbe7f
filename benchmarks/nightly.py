"""Triage ONNX's node tests on an old release, then on this one: the night after an upgrade, and a cold run.

Linux only: it adopts the processes that outlive their parents, so that their CPU time counts too.
"""

import argparse
import contextlib
import ctypes
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import node_tests

PR_SET_CHILD_SUBREAPER = 36


def cpu_seconds() -> float:
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def triage(folder: Path, name: str, *options: str) -> None:
    """Run one night, unless an earlier call has."""
    answer = folder / f"{name}.json"
    if answer.exists():
        return
    shared = ["--target", node_tests.TARGET, "--no-pass-test", "-j", "1", "--timeout", "120", "--json"]
    command = [sys.executable, "-m", "reducer", "triage", "zoo", "-o", name, *shared, *options]
    before = cpu_seconds()
    printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False).stdout
    outcome = json.loads(printed)
    answer.write_bytes(printed)
    counts = f"{len(outcome['bugs'])} bugs, {outcome['searches']} searches"
    print(f"{name}: {counts}, {cpu_seconds() - before:.0f} s of CPU; {outcome['statuses']}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--old", default="3.10.0", help="the release before the upgrade")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=27)
    arguments = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    node_tests.build(arguments.folder / "zoo", arguments.count, arguments.seed)
    triage(arguments.folder, "old", "--toolchain", arguments.old)
    triage(arguments.folder, "upgraded", "--compare", "old")
    triage(arguments.folder, "cold")


if __name__ == "__main__":
    main()
