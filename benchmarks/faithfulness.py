"""Reduce failures that a newer IREE release has fixed, and run each reproducer on the newer one.

docs/benchmarks.md gives the method.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import node_tests
import onnx

import reducer

TOOLS = Path(sysconfig.get_path("scripts"))
OLD_ONNX_OPSET = 22  # the last that the onnx of those releases reads


def failure_on(release: str, model: Path) -> str | None:
    try:
        result = reducer.check(model, toolchain=release, target=node_tests.TARGET, timeout=node_tests.SECONDS)
    except reducer.BadInput:
        return None
    return result.stage if result.status == "fails" else None


def outcome(release: str, model: Path, bundle: Path) -> str:
    """Return what the reproducer's own script says on the installed release."""
    options = [
        "--toolchain",
        release,
        "--target",
        node_tests.TARGET,
        "--timeout",
        str(node_tests.SECONDS),
        "-j",
        "1",
    ]
    command = [sys.executable, "-m", "reducer", model, *options, "-o", bundle]
    if not (bundle / "result.json").exists() and subprocess.run(command, capture_output=True).returncode:
        return "no verified bundle"
    path = os.pathsep.join([str(TOOLS), os.defpath])
    status = subprocess.run(["sh", bundle / "repro.sh"], env={"PATH": path}, capture_output=True).returncode
    return {0: "passes", 1: "still fails"}.get(status, "fails differently")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the tests and the bundles; a second run resumes")
    parser.add_argument("--release", default="3.1.0")
    parser.add_argument("--count", type=int, default=40, help="failures of node tests")
    parser.add_argument("--exports", type=Path, help="a folder of further models")
    arguments = parser.parse_args()
    folder, release, jobs = arguments.folder.absolute(), arguments.release, os.cpu_count() or 1

    def is_fixed(test: Path) -> bool:
        is_old = max(entry.version for entry in onnx.load(test / "model.onnx").opset_import) <= OLD_ONNX_OPSET
        if not is_old or node_tests.known_status(test, TOOLS) not in (None, "PASS"):
            return False
        return (
            bool(failure_on(release, test / "model.onnx"))
            and node_tests.stock_statuses([test], TOOLS, 1)[test.name] == "PASS"
        )

    listing = folder / f"fixed-since-{release}.json"
    fixed = json.loads(listing.read_text()) if listing.exists() else {}
    with ThreadPoolExecutor(jobs) as pool:
        tests = [test for test in node_tests.build(folder / "tests", None, 0) if test.name not in fixed]
        while tests and sum(fixed.values()) < arguments.count:
            some, tests = tests[:40], tests[40:]
            fixed |= zip((test.name for test in some), pool.map(is_fixed, some), strict=True)
            listing.write_text(json.dumps(fixed))
        models = {name: folder / "tests" / name / "model.onnx" for name, yes in fixed.items() if yes}
        for model in sorted(arguments.exports.glob("*.onnx")) if arguments.exports else ():
            if (
                failure_on(release, model)
                and reducer.check(model, target=node_tests.TARGET).status == "passes"
            ):
                models[model.stem] = model
        found = pool.map(
            lambda name: outcome(release, models[name], folder / f"bundles-{release}" / name), models
        )
        outcomes = dict(zip(models, found, strict=True))
    for name, word in outcomes.items():
        print(f"{name}: {word}")
    passing = list(outcomes.values()).count("passes")
    print(f"{passing} of {len(outcomes)} reproducers pass on the installed release")


if __name__ == "__main__":
    main()
