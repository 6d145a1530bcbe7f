"""Probes that compile only the dispatches that matter, with a stand-in for the compiler."""

from pathlib import Path

from reducer.core.commands import Command
from reducer.system import process
from reducer.toolchains.iree.diagnostics import SOURCES
from reducer.toolchains.iree.dispatch_cache import DispatchCache

COMPILE = Command("compilation", ("iree-compile", "repro.mlir", "-o", "repro.vmfb"))


def compiled(cache, *dispatches):
    """Return whether a program with these dispatches passes, and those that had to be compiled."""
    folder, seen = Path(SOURCES), []
    folder.mkdir(exist_ok=True)
    for file in folder.iterdir():
        file.unlink()
    for number, name in enumerate(dispatches):
        (folder / f"{number}.mlir").write_text(f'@main_dispatch_{number}_{name} loc("x":{number}:1)')

    def run(command):
        name = dispatches[int(Path(command.argv[1]).stem)] if command.argv[1] != "repro.mlir" else None
        seen.extend([name] if name else [])
        return process.ask(["false" if name and "bad" in name else "true"])

    return cache.compile(COMPILE, Path(), run).ok, seen


def test_a_dispatch_that_has_passed_is_not_compiled_again_wherever_it_stands():
    cache = DispatchCache()
    cache.kind = "matmul"
    assert compiled(cache, "softmax_4", "matmul_8") == (True, ["matmul_8", "softmax_4"])
    assert compiled(cache, "matmul_8", "matmul_bad", "softmax_4") == (False, ["matmul_bad"])
    assert compiled(cache, "matmul_bad") == (False, ["matmul_bad"])


def test_among_many_only_those_of_the_failing_kind_are_compiled():
    cache = DispatchCache()
    cache.kind = "matmul"
    assert compiled(cache, *(f"conv_{size}" for size in range(5)), "matmul_8") == (True, ["matmul_8"])
