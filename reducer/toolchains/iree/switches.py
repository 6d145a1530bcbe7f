"""The flags of the installed IREE that switch an optimisation off, or on.

Its --help gives no defaults, and its API knows only some of the flags. So the program is compiled with each
switch and without, and the results are compared.
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, product, zip_longest

from reducer.core import Flag, Graph
from reducer.core.commands import Command
from reducer.core.repairs import Switch
from reducer.system.process import Outcome, RunContext
from reducer.toolchains.iree.help import Help
from reducer.toolchains.iree.targets import chooses_phases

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
_FOR_THREADS = ("partitioning-favor", "disable-distribution")
_CHOICES = {"--iree-stream-partitioning-favor": "debug", "--iree-llvmcpu-enable-ukernels": "none"}
# None rounds to fewer bits, or trades threads for the speed of one. Each has the backends that it is for.
_FOR_SPEED = {
    "--iree-opt-data-tiling": ("llvm-cpu", "rocm", "vmvx"),
    "--iree-global-opt-data-tiling": ("llvm-cpu",),  # it compiles dynamic shapes that the usual way refuses
    "--iree-global-opt-use-im2col-for-convs": (),
    f"--iree-opt-const-expr-max-size-increase-threshold={1 << 30}": (),  # so that weights are unpacked once
    "--iree-opt-level=O3": (),
}
_NOT_FOR_USERS = re.compile(r"experimental|test|debug")
_DUMP, _PHASES = "--dump-compilation-phases-to", "compared"


def for_importer(help: Help, flags: Sequence[Flag]) -> list[Switch]:
    """All that --large-model changes for a small model is that ONNX's checker is not run on it.

    Shapes are inferred either way. The importer refuses the flag beside --opset-version.
    """
    given = {flag.name for flag in flags if flag.kind == "import"}
    if "--large-model" not in help.flags or given & {"--large-model", "--opset-version"}:
        return []
    return [Switch("import", "--large-model", avoids="the importer's ONNX checker")]


def for_compiler(
    help: Help, backend: str, command: Command, run: Callable[[Command], Outcome], context: RunContext
) -> Iterator[Switch]:
    """Yield the switches that change what `command` compiles. The parts of the compiler take turns."""
    phases, output = context.folder / _PHASES, context.folder / command.argv[-1]
    can_stop = _DUMP in help.flags and not chooses_phases(command)

    @cache
    def compiled(phase: str, *words: str) -> object:
        """Return the output, or else the errors and the code so far. None is for a compile that hangs."""
        context.cancel.check_before_compile()
        shutil.rmtree(phases, ignore_errors=True)
        phases.mkdir()
        stop = [f"{_DUMP}={_PHASES}", f"--compile-to={phase}"] if can_stop else []
        outcome = run(command.with_flags(*stop, *words))
        files = [output] if outcome.ok and output.exists() else sorted(phases.iterdir())
        errors = re.findall(r"\berror: .*", outcome.output)
        return None if outcome.timed_out else (errors, [hash(file.read_bytes()) for file in files])

    def that_matter(part: str, phase: str) -> Iterator[Switch]:
        """One compile with all of a part's switches often rules them out. After a hang, none is."""
        group, plain = _of_part(help, part), compiled(phase)
        if plain is None or compiled(phase, *(one.word for one in group)) != plain:
            yield from (one for one in group if plain is None or compiled(phase, one.word) != plain)

    parts = _parts(backend)
    return filter(None, chain.from_iterable(zip_longest(*map(that_matter, parts, parts.values()))))


def all_of(help: Help, backend: str) -> list[Switch]:
    """Return every switch, the likeliest cause of a bug first."""
    found = [switch for part in _parts(backend) for switch in _of_part(help, part)]
    return sorted(found, key=lambda switch: list(_OPTIMISATIONS.values()).index(switch.avoids))


def for_speed(help: Help, backend: str, graph: Graph) -> list[Switch]:
    has_convolution = any("conv" in op.kind.lower() for op in graph.ops.values())
    words = (word for word, backends in _FOR_SPEED.items() if backend in backends or not backends)
    words = (word for word in words if has_convolution or "convs" not in word)
    return [Switch("compile", word) for word in words if word.partition("=")[0] in help.flags]


def _parts(backend: str) -> dict[str, str]:
    """Return each part with the phase that shows it. In some releases the module differs from run to run."""
    late = [_BACKEND_PARTS.get(backend, "hal"), "hal"]
    return dict.fromkeys(_EARLY_PARTS, "stream") | dict.fromkeys(late, "hal")


def _of_part(help: Help, part: str) -> list[Switch]:
    """Return a part's optimisations, switched off. Those that come with a level such as O3 are first."""
    found: dict[str, Switch] = {}
    names = [name for name in sorted(help.flags) if re.match(f"--iree-({part})-", name)]
    for (pattern, avoids), name in product(_OPTIMISATIONS.items(), names):
        is_old_name = "-hip-" in name and name.replace("-hip-", "-rocm-") in help.flags
        is_for_users = not (is_old_name or _NOT_FOR_USERS.search(name))
        if is_for_users and re.search(pattern, name) and (name in help.switches or name in _CHOICES):
            off = _CHOICES.get(name, "true" if re.search("-(disable|block)-", name) else "false")
            found.setdefault(
                name, Switch("compile", f"{name}={off}", avoids, stops_threads=pattern in _FOR_THREADS)
            )
    return [found[name] for name in sorted(found, key=lambda name: name not in help.set_by_level)]
