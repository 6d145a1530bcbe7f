"""The flags of the installed IREE that switch off something which it does to this program.

Its --help gives no defaults, and its API knows only some of the flags. So the program is compiled with a
group of switches and without, and the group is halved wherever that makes a difference.
"""

from __future__ import annotations

import hashlib
import re
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from reducer.core import Flag
from reducer.core.commands import Command, Mode
from reducer.core.repairs import Switch
from reducer.system.process import Outcome, RunContext
from reducer.toolchains.iree.help import Help

# The parts of the compiler, by how their flags begin. All that the early ones do shows in the stream phase.
_EARLY_PARTS = ("opt|global-opt", "dispatch-creation|flow", "stream|scheduling")
_BACKEND_PARTS = {
    "llvm-cpu": "llvmcpu",
    "rocm": "codegen-llvmgpu|llvmgpu|rocm|hip",
    "cuda": "codegen-llvmgpu|llvmgpu",
}
# What a program is just as right without, the likeliest cause of a bug first, and how a title says it.
_OPTIMISATIONS = {
    "data-tiling": "data tiling",
    "aggressive-fusion": "aggressive fusion",
    "partitioning-favor": "concurrent scheduling",
    "const-eval": "constant evaluation",
    "vector-distribution": "vector distribution",
    "tile-and-fuse": "the tile-and-fuse pipeline",
    "igemm|im2col": "convolution as a matmul",
    "generalize-matmul": "generalised matmuls",
    "propagate-transposes|sink-transpose|v-transpose": "transpose propagation",
    "outer-dim-concat": "concatenation along the outer dimension",
    "hoisting": "constant hoisting",
    "fuse|fusion": "fusion",
    "reshape-movement|propagate-collapse": "reshape propagation",
    "enable-split-reduction": "split reductions",
    "enable-ukernels": "microkernels",
    "peeling": "loop peeling",
    "disable-distribution": "distribution over threads",
    "prefetch|shared-memory-reuse": "optimised shared memory",
    "specialize-dispatches": "specialised dispatches",
    "optimize-bindings|alias-mutable-bindings": "fused bindings",
    "hal-(memoization|indirect-command-buffers)": "reusable command buffers",
}
_CHOICES = {"--iree-stream-partitioning-favor": "debug", "--iree-llvmcpu-enable-ukernels": "none"}
_NOT_FOR_USERS = re.compile(r"experimental|test|debug")
_DUMP, _PHASES = "--dump-compilation-phases-to", "compared"
_MOST_SECONDS = 60.0  # for all compiles together. It is reached only if they hang or are slow


@dataclass(frozen=True, order=True)
class _KnownSwitch:
    """These sort with the likeliest cure first."""

    is_at_every_level: bool
    rank: int
    word: str
    avoids: str
    part: str


@dataclass(frozen=True)
class _Compiled:
    """Equal for two compiles that make the same output, or fail alike on the same intermediate code."""

    ok: bool
    timed_out: bool
    errors: tuple[str, ...]
    files: tuple[bytes, ...]


_CompileWith: TypeAlias = Callable[[Sequence[_KnownSwitch]], _Compiled | None]


class Compiles:
    """Compiles one program again and again, with further flags."""

    def __init__(
        self, run: Callable[[Command, RunContext, Mode], Outcome], command: Command, context: RunContext
    ) -> None:
        self._run, self._command, self._context = run, command, context
        self._deadline = time.monotonic() + _MOST_SECONDS
        self.has_own_phases = any(word.startswith("--compile-") for word in command.argv)

    def result(self, flags: Sequence[str], switches: Sequence[_KnownSwitch]) -> _Compiled | None:
        """Return None when there is no time left to find out."""
        context, left = self._context, self._deadline - time.monotonic()
        if left <= 0:
            return None
        context.cancel.check_before_compile()
        phases, output = context.folder / _PHASES, context.folder / self._command.argv[-1]
        shutil.rmtree(phases, ignore_errors=True)
        phases.mkdir()
        limits = replace(context.limits, seconds=min(left, context.limits.seconds))
        command = replace(self._command, argv=(*self._command.argv, *flags, *(one.word for one in switches)))
        mode = Mode(fast=True, backtrace=False, one_thread=True)  # one thread keeps the errors in order
        outcome = self._run(command, replace(context, limits=limits), mode)
        if outcome.timed_out and limits != context.limits:
            return None
        files = [output] if outcome.ok and output.exists() else sorted(phases.iterdir())
        return _Compiled(
            outcome.ok,
            outcome.timed_out,
            tuple(re.findall(r"\berror: .*", outcome.output)),
            tuple(hashlib.sha256(file.read_bytes()).digest() for file in files),
        )


def for_importer(help: Help, flags: Sequence[Flag]) -> list[Switch]:
    """All that --large-model changes for a small model is that ONNX's checker is not run on it.

    Shapes are inferred either way. The importer refuses the flag beside --opset-version.
    """
    given = {flag.name for flag in flags if flag.kind == "import"}
    if "--large-model" not in help.flags or given & {"--large-model", "--opset-version"}:
        return []
    return [Switch("import", "--large-model", avoids="the importer's ONNX checker")]


def for_compiler(help: Help, backend: str, compiles: Compiles) -> list[Switch]:
    """Return the switches that change what is compiled, then those that there was no time to compare."""
    dump = [f"{_DUMP}={_PHASES}"] if _DUMP in help.flags and not compiles.has_own_phases else []
    late_parts = (_BACKEND_PARTS[backend], "hal") if backend in _BACKEND_PARTS else ("hal",)
    found: list[tuple[_KnownSwitch, bool]] = []
    # No further than "hal": in some releases the finished module differs from run to run.
    for parts, phase in ((_EARLY_PARTS, "stream"), (late_parts, "hal")):
        stop = [f"--compile-to={phase}"] if phase in help.phases and not compiles.has_own_phases else []
        group, compile_with = catalogue(help, parts), partial(compiles.result, dump + stop)
        plain = compile_with(())
        if dump and plain and not plain.files:  # it fails while it reads the program, ahead of every switch
            return []
        found += _that_matter(group, compile_with, plain, compile_with(group))
    sure = _in_turns([one for one, is_sure in found if is_sure])
    unsure = _in_turns([one for one, is_sure in found if not is_sure])
    return [Switch("compile", one.word, avoids=one.avoids) for one in sure + unsure]


def catalogue(help: Help, parts: Sequence[str]) -> list[_KnownSwitch]:
    """Return each optimisation that these parts have a flag for, with the value that switches it off."""
    known = []
    for name in help.switches | (help.flags & _CHOICES.keys()):
        part = next((part for part in parts if re.match(f"--iree-({part})-", name)), None)
        is_old_name = "-hip-" in name and name.replace("-hip-", "-rocm-") in help.flags
        if part is None or is_old_name or _NOT_FOR_USERS.search(name):
            continue
        off = _CHOICES.get(name, "true" if re.search("-(disable|block)-", name) else "false")
        for rank, (pattern, avoids) in enumerate(_OPTIMISATIONS.items()):
            if re.search(pattern, name):
                known.append(_KnownSwitch(name not in help.set_by_level, rank, f"{name}={off}", avoids, part))
                break
    return sorted(known)


def _that_matter(
    group: Sequence[_KnownSwitch],
    compile_with: _CompileWith,
    plain: _Compiled | None,
    whole: _Compiled | None,
) -> Iterator[tuple[_KnownSwitch, bool]]:
    """Yield each switch that may make a difference, and whether it was seen to.

    `plain` is the result with none of the group, and `whole` with all of it.
    """
    if plain is None or whole is None:
        yield from ((one, False) for one in group)
    elif whole != plain and len(group) == 1:
        if whole.ok or not plain.ok:  # one that breaks the compile cures nothing
            yield group[0], True
    elif whole != plain:
        first, second = group[: len(group) // 2], group[len(group) // 2 :]
        half = compile_with(first)
        yield from _that_matter(first, compile_with, plain, half)
        if half != whole or not whole.ok:  # or else the second half adds nothing to the first
            yield from _that_matter(
                second, compile_with, plain, whole if half == plain else compile_with(second)
            )


def _in_turns(known: Sequence[_KnownSwitch]) -> list[_KnownSwitch]:
    """Every part gets its first switch before any gets its second."""
    taken: Counter[str] = Counter()
    turns = {}
    for one in sorted(known):
        taken[one.part] += 1
        turns[one] = taken[one.part]
    return sorted(turns, key=turns.__getitem__)
