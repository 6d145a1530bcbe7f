"""Run `reduce` and Polygraphy's `debug reduce` side by side. docs/benchmarks.md gives the method."""

import argparse
import json
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path

import onnx
import psutil
from cases import Case, load_cases
from table import chart, markdown

from reducer.formats.onnx import protos
from reducer.formats.registry import default_format, format_of
from reducer.options import Options
from reducer.toolchains.opening import find_environment, open_toolchain

CAP = 600
ACCEPTED = re.compile(r"^([\d.]+) .*\| ([\d,]+) nodes?, ([\d.]+) (\w+) \| accepted", re.MULTILINE)
VERDICT = re.compile(r"\| (\w+) \| ([\d.]+) s$", re.MULTILINE)
UNITS = {"B": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9}


def timed(argv: list[str], folder: Path, env: dict[str, str] | None = None) -> tuple[float, int | None, str]:
    """Seconds, exit status (None past the cap) and standard output. Each line of stderr.log has its time."""
    folder.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    with (folder / "stderr.log").open("w") as log, (folder / "stdout.log").open("w") as output:
        process = subprocess.Popen(
            argv,
            cwd=folder,
            env=env,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        cap = threading.Timer(CAP, os.killpg, (process.pid, signal.SIGKILL))
        cap.start()
        for line in process.stderr:
            log.write(f"{time.monotonic() - started:.1f} {line}")
        process.wait()
        cap.cancel()
    seconds = time.monotonic() - started
    if seconds >= CAP:
        return CAP, None, ""
    return seconds, process.returncode, (folder / "stdout.log").read_text(errors="replace")


def accepted_steps(log: Path) -> list[dict]:
    """When the search came to each smaller case, from the lines of --verbose."""
    return [
        {"seconds": float(at), "nodes": int(nodes.replace(",", "")), "bytes": float(size) * UNITS[unit]}
        for at, nodes, size, unit in ACCEPTED.findall(log.read_text())
    ]


def verdicts(log: Path) -> dict[str, dict]:
    """How many candidates got each verdict, and the seconds that they took, from the lines of --verbose."""
    seconds = defaultdict(list)
    for verdict, taken in VERDICT.findall(log.read_text()):
        seconds[verdict].append(float(taken))
    return {verdict: {"count": len(each), "seconds": sum(each)} for verdict, each in seconds.items()}


def check_script(case: Case, folder: Path) -> tuple[Path, dict[str, str]]:
    """Stock import and compile of the file in $1, and the environment that has those tools."""
    settings = case.settings
    options = Options(toolchain=case.release).but(
        backend=settings.get("backend"), target=settings.get("target"), flags=case.flags
    )
    toolchain = open_toolchain(options, default_format())
    words = [*toolchain.target_flags, *(word for flag in toolchain.flags for word in flag.words)]
    opset = f" --opset-version={settings['opset']}" if "opset" in settings else ""
    limit = f"timeout {settings['timeout']} " if "timeout" in settings else ""
    script = folder / "check.sh"
    folder.mkdir(parents=True, exist_ok=True)
    script.write_text(
        f'echo >>probes\niree-import-onnx "$1"{opset} -o check.mlir || exit\n'
        + (
            f"{limit}iree-compile check.mlir {shlex.join(words)} -o check.vmfb\n"
            if settings["stage"] == "compilation"
            else ""
        )
        + 'status=$?\n[ $status -ne 124 ] || echo "timed out"\nexit $status\n'
    )
    return script, {**os.environ, "PATH": toolchain.environment.search_path()}


def size_of(path: Path) -> dict[str, int]:
    model = onnx.load(path, load_external_data=False)
    return {
        "nodes": sum(not protos.is_constant(node) for node in protos.nodes(model.graph)),
        "bytes": path.stat().st_size,
    }


def earlier(case: Case, folder: Path, program: str) -> dict:
    argv = [*shlex.split(program), str(case.model), "--json", "--no-pass-test", "-o", "bundle"]
    argv += case.arguments()
    seconds, status, output = timed(argv, folder)
    return {"seconds": seconds} | (json.loads(output)["after"] if status == 0 else {})


def ours(case: Case, folder: Path, driver: str | None) -> dict:
    command = [sys.executable, "-m", "reducer"]
    toolchain = [f"--toolchain={driver}"] if case.settings.get("tool") == "migraphx" else []
    options = ["--json", "--verbose", "--no-pass-test", "-o", "bundle", *toolchain]
    psutil.cpu_percent()  # the next call gives the load since this one
    seconds, status, output = timed([*command, str(case.model), *options, *case.arguments()], folder)
    busy = psutil.cpu_percent()
    if status != 0:
        return {"seconds": seconds, "problem": f"exit status {status}"}
    result, bundle = json.loads(output), folder / "bundle"
    reproducer = bundle / f"repro{case.model.suffix}"
    environment = find_environment(Options(toolchain=case.release, tool=case.settings.get("tool")))
    graph = format_of(reproducer).load(reproducer, environment).graph
    kinds = {op.kind for op in graph.ops.values()}
    shapes = [value.type.dims or () for value in graph.values.values() if value.type]
    elements = max(math.prod(dim for dim in dims if isinstance(dim, int)) for dims in shapes)
    checks = {
        "shows": re.search(case.settings.get("shows", ""), (bundle / "error.log").read_text()),
        "says": re.search(case.settings.get("says", ""), "\n".join([result["title"], *result["needs"]])),
        "cause": result["cause"] == case.settings.get("cause", result["cause"]),
        "repository": result["repository"] == case.settings.get("repository", result["repository"]),
        "ops": kinds.issuperset(case.settings.get("ops", ())),
        "flags": result["flags"]["kept"] == case.settings.get("needs_flags", result["flags"]["kept"]),
        "nodes": result["after"]["nodes"] <= case.settings["nodes"],
        "elements": elements <= case.settings.get("elements", elements),
        "line": "line" not in case.settings or f"line {case.settings['line']}" in result["origin"],
    }
    if fixed := case.settings.get("fixed_in") or case.settings.get("good"):
        checks["fixed_in"] = (
            timed([*command, "verify", "../bundle", f"--toolchain={fixed}"], folder / "fixed")[1] == 0
        )
    problem = ", ".join(name for name, holds in checks.items() if not holds)
    return {
        "seconds": seconds,
        "steps": accepted_steps(folder / "stderr.log"),
        "probes": result["probes"],
        "verdicts": verdicts(folder / "stderr.log"),
        "busy": busy,
        "timings": result["timings"],
        "problem": problem,
    } | result["after"]


def polygraphy(case: Case, folder: Path, program: str) -> dict:
    script, env = check_script(case, folder)
    argv = [
        program,
        "debug",
        "reduce",
        str(case.model),
        "-o",
        "reduced.onnx",
        "--mode=bisect",
        "--fail-regex",
        case.settings["shows"],
    ]
    if case.name == "distilgpt2_range":
        argv.append("--no-onnxruntime-shape-inference")
    seconds, _, _ = timed([*argv, "--check", "sh", str(script), "polygraphy_debug.onnx"], folder, env)
    probes = len((folder / "probes").read_text()) if (folder / "probes").exists() else 0
    row = {"seconds": seconds, "probes": probes} | (
        size_of(folder / "reduced.onnx") if (folder / "reduced.onnx").exists() else {}
    )
    for file in (*folder.glob("*.onnx"), *folder.glob("check.mlir")):
        file.unlink()
    return row


def stock(case: Case, folder: Path) -> float:
    script, env = check_script(case, folder)
    seconds = timed(["sh", str(script), str(case.model)], folder, env)[0]
    (folder / "check.mlir").unlink(missing_ok=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that make_models.py filled")
    parser.add_argument(
        "output", type=Path, help="a new folder for the bundles, table.md, chart.svg and rows.json"
    )
    parser.add_argument("cases", nargs="*", help="default: all")
    parser.add_argument("--polygraphy", help="the polygraphy program; without it only `reduce` is run")
    parser.add_argument(
        "--earlier", help="the command of an earlier `reduce`, to run on the cases that it knows"
    )
    parser.add_argument("--migraphx", metavar="DIR", help="the real driver; without it its case is left out")
    arguments = parser.parse_args()
    output, rows = arguments.output.resolve(), {}
    output.mkdir(parents=True)
    for case in load_cases(arguments.models, arguments.cases):
        if case.settings.get("tool") == "migraphx" and not arguments.migraphx:
            continue
        row = {"stage": case.settings["stage"], "full_size": case.full_size, "target": case.settings["nodes"]}
        if case.release:  # installing a release is not what is measured
            open_toolchain(Options(toolchain=case.release, tool=case.settings.get("tool")), default_format())
        row["reduce"] = ours(case, output / case.name / "reduce", arguments.migraphx)
        if arguments.earlier and "format" not in case.settings and "ratio" not in case.settings:
            row["earlier"] = earlier(case, output / case.name / "earlier", arguments.earlier)
        if case.compile_only and case.full_size:
            row["stock"] = stock(case, output / case.name / "stock")
        if "stock" in row and arguments.polygraphy:
            row["polygraphy"] = polygraphy(case, output / case.name / "polygraphy", arguments.polygraphy)
        rows[case.name] = row
        print(f"{case.name}: {row['reduce']['seconds']:.1f} s", file=sys.stderr, flush=True)
        (output / "rows.json").write_text(json.dumps(rows, indent=1))
    (output / "table.md").write_text(markdown(rows))
    (output / "chart.svg").write_text(chart(rows))
    print(markdown(rows))


if __name__ == "__main__":
    main()
