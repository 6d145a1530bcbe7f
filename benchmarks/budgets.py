"""Fix a model in a series of runs with a budget, and in one run. Compare their times, compiles and steps.

    python benchmarks/budgets.py FOLDER SECONDS MODEL [OPTIONS OF reduce fix]

Each run is saved as it ends, and a second call goes on from there.
"""

import itertools
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import time
from collections import Counter
from pathlib import Path

TOOLS = Path(sysconfig.get_path("scripts"))
# It lists each compile that ran to its end, by its input and its arguments.
SHIM = """#!/bin/sh
{compiler} "$@"
status=$?
[ -f repro.mlir ] && echo "$(cksum <repro.mlir) $*" | cksum | sed "s/ .*/ $(wc -l <repro.mlir)/" >>"$COMPILES"
exit $status
"""


def toolchain(folder: Path) -> Path:
    """Return the installed tools, with a compiler that keeps count."""
    tools = folder / "bin"
    if not tools.exists():
        tools.mkdir(parents=True)
        for tool in TOOLS.glob("iree-*"):
            if tool.name != "iree-compile":
                (tools / tool.name).symlink_to(tool)
        (tools / "iree-compile").write_text(SHIM.format(compiler=shlex.quote(str(TOOLS / "iree-compile"))))
        (tools / "iree-compile").chmod(0o755)
    return tools


def fix(folder: Path, name: str, number: int, options: list[str]) -> dict:
    saved = folder / f"{name}-{number}.json"
    if not saved.exists():
        env = {
            **os.environ,
            "REDUCE_CACHE": str(folder / "cache"),
            "COMPILES": str(folder / f"{name}.compiles"),
        }
        command = [
            sys.executable,
            "-m",
            "reducer",
            "fix",
            "--toolchain",
            toolchain(folder),
            "-o",
            folder / name,
        ]
        started = time.monotonic()
        done = subprocess.run([*command, "--json", *options], env=env, stdout=subprocess.PIPE, check=False)
        saved.write_text(json.dumps(json.loads(done.stdout) | {"wall": time.monotonic() - started}))
    result = json.loads(saved.read_text())
    steps = ", ".join(step["rule"] for step in result["steps"]) or "no step"
    print(f"{name} {number}: {result['wall']:.0f} s, {result['status']}, {steps}", flush=True)
    return result


def main() -> None:
    folder, seconds, options = Path(sys.argv[1]).absolute(), sys.argv[2], sys.argv[3:]
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        if not fix(folder, "series", number, ["--budget", seconds, *options])["stopped"]:
            break
    fix(folder, "whole", 1, options)
    series, whole = (
        Counter((folder / f"{name}.compiles").read_text().splitlines()) for name in ("series", "whole")
    )
    again = [line.split()[1] for line, count in series.items() for _ in range(count - max(whole[line], 1))]
    print(f"compiles: {series.total()} in the series, {whole.total()} in one run")
    print(f"done again by the series: {len(again)}, with these lines of MLIR: {' '.join(again) or 'none'}")


if __name__ == "__main__":
    main()
