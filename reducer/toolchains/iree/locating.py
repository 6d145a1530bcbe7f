"""Find the phase, the pass and the dispatch in which a compilation fails."""

from __future__ import annotations

import re
from dataclasses import replace

from reducer.core import Case, Flag
from reducer.core.commands import Attachment, Command, Mode, Place, SameFailure
from reducer.core.flags import words_of
from reducer.core.toolchain import Toolchain
from reducer.stages import COMPILATION, PREPROCESSING
from reducer.system import text
from reducer.system.process import RunContext
from reducer.toolchains.iree import diagnostics

_MOST_DISPATCHES = 4  # tried when the output names none
CRASH_FILE, DISPATCH_FILE = "crash.mlir", "dispatch.mlir"
AFTER_CRASH = (
    f"--mlir-pass-pipeline-crash-reproducer={CRASH_FILE}",
    "--mlir-pass-pipeline-local-reproducer",
    "--mlir-disable-threading",
)


def locate(toolchain: Toolchain, case: Case, stage: str, context: RunContext, is_same: SameFailure) -> Place:
    if stage not in (PREPROCESSING, COMPILATION):
        return Place()
    quick = Mode(fast=True, backtrace=False)
    for command in toolchain.commands(case, stage):
        dump = [diagnostics.DUMP_SOURCES[0]] if command.stage == COMPILATION else []
        extended = (
            command.with_flags("--mlir-print-ir-after-failure", *dump) if command.stage == stage else command
        )
        outcome = toolchain.run(extended, context, replace(quick, find_phase=True))
        if toolchain.diagnostics.failed(command, outcome):
            break
    else:
        return Place()
    phase = toolchain.diagnostics.phase(context.folder)
    # The innermost pass is reported first.
    found = re.search(r"IR Dump After (?:\S*::)?(\w+) Failed", outcome.output)
    if found is None:
        crash = toolchain.run(command.with_flags(*AFTER_CRASH), context, quick)
        found = re.search(r"while executing `(?:[^`]*::)?(\w+)`", crash.output)
    place = Place(phase, found[1] if found else None, diagnostics.dispatch_name(outcome.output))
    return _with_dispatch(place, toolchain, case, context, is_same)


def _with_dispatch(
    place: Place, toolchain: Toolchain, case: Case, context: RunContext, is_same: SameFailure
) -> Place:
    """A dumped dispatch is shipped only if it fails in the same way on its own."""
    sources = sorted((context.folder / diagnostics.SOURCES).glob("*.mlir"))
    named = diagnostics.named_sources(place.dispatch or "", context.folder)
    replay = dispatch_command(toolchain, case)
    for source in named or sources[:_MOST_DISPATCHES]:
        content = source.read_bytes()
        (context.folder / DISPATCH_FILE).write_bytes(content)
        if is_same(replay, toolchain.run(replay, context, Mode(fast=True))):
            name = place.dispatch or diagnostics.dispatch_name(content.decode(errors="replace"))
            return replace(place, dispatch=name, attachment=dispatch_attachment(content, replay))
    return place


def suits_dispatch(flag: Flag) -> bool:
    return flag.kind == "compile" and not flag.name.startswith(("--compile-", "--iree-input-type"))


def dispatch_command(toolchain: Toolchain, case: Case) -> Command:
    flags = (*toolchain.target_flags, *words_of(filter(suits_dispatch, case.flags), "compile"))
    argv = ("iree-compile", DISPATCH_FILE, "--compile-mode=hal-executable", *flags, "-o", "dispatch.bin")
    return Command(COMPILATION, argv)


def dispatch_attachment(content: bytes, command: Command) -> Attachment:
    description = f"`{DISPATCH_FILE}` fails alike on its own: `{text.pasteable(command.argv)}`"
    return Attachment({DISPATCH_FILE: content}, description)
