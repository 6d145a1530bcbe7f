"""Triage ONNX's node tests, and check each row and each bundle. docs/benchmarks.md gives the method."""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import time
from collections import Counter
from pathlib import Path

import node_tests
from bundle_checks import false_accusation, illegal_files


def is_right(test: Path, row: dict, stock: str) -> bool:
    ours = row["exit_status"]
    if ours == "Not run":  # right where stock tools compile it, and cannot feed it either
        return stock == node_tests.UNFED or (
            row["cause"] == "environment" and stock in ("compiled_inference", "Numerics")
        )
    return ours == stock or (node_tests.is_random(test) and (ours, stock) == ("PASS", "Numerics"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the tests and the triage; a second run resumes")
    parser.add_argument("--count", type=int, help="the size of the sample. Default: all tests")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--skip", type=int, default=0, help="leave out the first tests of this seed's order")
    parser.add_argument("--migraphx", metavar="DIR", help="use this driver's ref target, and not IREE")
    parser.add_argument("--fp16", action="store_true", help="with --migraphx")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    tests = node_tests.build(folder / "tests", arguments.count, arguments.seed, arguments.skip)
    name = f"triage-{arguments.seed}-{arguments.skip}-{len(tests)}"
    if arguments.migraphx:
        flags = ["--ref", "--fp16"] if arguments.fp16 else ["--ref"]
        stock, name = None, f"{name}-migraphx{''.join(flags)}"
        options = ["--tool", "migraphx", "--toolchain", arguments.migraphx, "--", *flags]
    else:
        stock = node_tests.stock_statuses(tests, Path(sysconfig.get_path("scripts")), os.cpu_count() or 1)
        options = ["--target", node_tests.TARGET, "--no-pass-test"]

    output = folder / name
    listing, started = output.with_suffix(".txt"), time.monotonic()
    listing.write_text("".join(f"{test / 'model.onnx'}\n" for test in tests))
    options = ["--timeout", str(node_tests.SECONDS), "-o", output, *options]
    subprocess.run(
        [sys.executable, "-m", "reducer", "triage", listing, *options], check=True, stdout=sys.stderr
    )
    seconds = time.monotonic() - started

    rows = json.loads((output / "report.json").read_text())
    bundles = sorted({output / row["bundle"] for row in rows.values() if row["bundle"]})
    results = {bundle: json.loads((bundle / "result.json").read_text()) for bundle in bundles}
    blocked = {
        bundle: [test for test in tests if rows[test.name]["bundle"] == f"bugs/{bundle.name}"]
        for bundle in bundles
    }
    failing = ("import_model", "compilation", "native_inference", "compiled_inference")
    titles = Counter(result["title"] for result in results.values())
    faults = {
        "wrong rows": [
            f"{test.name}: {rows[test.name]['exit_status']}, and {stock[test.name]} with stock tools"
            for test in tests
            if stock and not is_right(test, rows[test.name], stock[test.name])
        ],
        "failing rows with no bundle": [
            f"{name}: {row['note']}"
            for name, row in rows.items()
            if not row["bundle"] and (row["exit_status"] in failing or row["cause"] == "bug")
        ],
        "unverified bundles": [bundle.name for bundle, result in results.items() if not result["verified"]],
        "illegal files": [
            f"{bundle.name}/{fault}" for bundle in bundles for fault in illegal_files(bundle, blocked[bundle])
        ],
        "shared titles": [title for title, count in titles.items() if count > 1],
        "false bugs": [
            f"{bundle.name}: {why}"
            for bundle, result in results.items()
            if (why := false_accusation(bundle, result))
        ],
    }
    print(f"{len(tests)} tests, triaged in {seconds:.0f} s")
    print("rows:", dict(Counter(row["exit_status"] for row in rows.values())))
    print(f"{len(bundles)} bundles:", dict(Counter(result["cause"] for result in results.values())))
    bugs = [result for result in results.values() if result["cause"] == "bug"]
    print(f"{sum(bool(result['needs']) for result in bugs)} of {len(bugs)} bugs say what they need")
    for kind, found in faults.items():
        print(f"{kind}: {len(found)}", *(f"  {line}" for line in found), sep="\n")
    sys.exit(any(faults.values()))


if __name__ == "__main__":
    main()
