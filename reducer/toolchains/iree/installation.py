"""What is behind an environment's IREE tools, and how to reach it without their start-up cost."""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path

from reducer.system import folders, process
from reducer.system.environment import Environment
from reducer.system.process import Limits, Outcome, RunContext
from reducer.system.warm import WarmPython, warm

IMPORTER = "iree.compiler.tools.import_onnx"
# The importer loads the second only once it has a model, which would be once for each probe.
_IMPORTER_MODULES = (f"{IMPORTER}.__main__", "iree.compiler.dialects.builtin")
_PACKAGES = ("iree-base-compiler", "iree-base-runtime", "iree-compiler", "iree-runtime", "onnx")
_BINARY_FOLDERS = ("iree/compiler/_mlir_libs", "iree/_runtime_libs")
_TRIVIAL = """func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = arith.addf %a, %a : tensor<4xf32>
  return %0 : tensor<4xf32>
}
"""


def binary(environment: Environment, tool: str) -> Path:
    """The program behind a wheel's Python wrapper. Anyone else's wrapper is there for a reason."""
    script = environment.require(tool)
    name = f"{tool}.exe" if script.suffix == ".exe" else tool
    places = (root / folder / name for root in _packages_behind(script) for folder in _BINARY_FOLDERS)
    return next(filter(Path.is_file, places), script)


def warm_importer(environment: Environment) -> WarmPython | None:
    """None where the importer is not the wheel's own script."""
    script = environment.require("iree-import-onnx")
    python = Environment((script.resolve().parent,), None, "").find(
        "python.exe" if script.suffix else "python3"
    )
    return warm(python, *_IMPORTER_MODULES) if python and _packages_behind(script) else None


def versions(environment: Environment, tool: str = "iree-compile") -> dict[str, str]:
    found = environment.package_versions(*_PACKAGES)
    if environment.require(tool).parent != environment.require("python").parent:
        # The compiler is from a build, and the packages only lend it an importer.
        found = {f"{name} (importer)": version for name, version in found.items() if "runtime" not in name}
    printed = re.search(r"version (.+)", process.ask([binary(environment, tool), "--version"]).output)
    return found | ({tool: printed[1].strip()} if printed else {})


def compile_trivial(compiler: Path, flags: tuple[str, ...], folder: Path, program: str = _TRIVIAL) -> Outcome:
    """A program that every target takes, so that a failure is down to the flags or the machine."""
    (folder / "trivial.mlir").write_text(program)
    env = {name: value for name, value in os.environ.items() if not name.startswith("IREE_")}
    context = RunContext(folder, Limits(60), env=env | {"LLVM_DISABLE_SYMBOLIZATION": "1"})
    return process.run([str(compiler), "trivial.mlir", *flags], context)


@cache
def try_flags(compiler: Path, flags: tuple[str, ...]) -> Outcome:
    """Just far enough for the target to count. The output shows the target as the compiler resolved it."""
    with folders.scratch() as folder:
        return compile_trivial(compiler, (*flags, "--compile-to=executable-configurations"), folder)


@cache
def _packages_behind(script: Path) -> list[Path]:
    """The package folders of a console script that pip wrote for one of IREE's wheels."""
    script = script.resolve()
    if script.suffix != ".exe":
        content = script.read_bytes() if script.stat().st_size < 1000 else b""
        if not re.search(rb"^from iree\.[\w.]+ import \w*main$", content, re.M):
            return []
    return Environment((), script.with_name("python"), "").site_packages()
