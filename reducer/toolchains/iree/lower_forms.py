"""A reproducer further down in IREE: the IR just before the pass that fails, and the dispatch on its own."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from reducer.core import Case, edits
from reducer.core.commands import Attachment, Command, Mode, Place
from reducer.core.flags import group_words
from reducer.core.toolchain import LowerForm, Toolchain
from reducer.formats.mlir.format import MLIR
from reducer.formats.mlir.planning import UNNEST
from reducer.stages import COMPILATION, PREPROCESSING
from reducer.system import text
from reducer.system.process import RunContext
from reducer.toolchains.iree import locating
from reducer.toolchains.iree.pass_tests import TEST, test_file
from reducer.toolchains.iree.passes import flags_for, pipeline_flag, pipeline_in, runner_beside
from reducer.toolchains.iree.tracing import IN_EXECUTABLE

_QUICK = Mode(fast=True, backtrace=False)
_SCOPES = (*IN_EXECUTABLE, "func.func")
_IN_EXECUTABLE = re.compile(
    r"builtin\.module\(hal\.executable\(hal\.executable\.variant\((builtin\.module\(.*\))\)\)\)"
)


def pass_tests(toolchain: Toolchain, case: Case, stage: str, context: RunContext) -> Iterator[LowerForm]:
    """Yield the failing pass with its input, in the plainest form first. MLIR's pass manager saves both."""
    if stage not in (PREPROCESSING, COMPILATION):
        return
    for command in toolchain.commands(case, stage):
        saving = command.with_flags(*locating.AFTER_CRASH) if command.stage == stage else command
        if not toolchain.run(saving, context, _QUICK).ok:
            break
    saved = context.folder / locating.CRASH_FILE
    program = command.argv[0] if command.argv[0].endswith("-opt") else "iree-opt"
    if toolchain.environment.find(program) is None:
        return
    # Asked to save its IR, the compiler sometimes crashes first.
    pipeline = (saved.is_file() and pipeline_in(saved)) or _from_dumps(toolchain, command, context, saved)
    if pipeline is None:
        return
    runner = runner_beside(toolchain, program)
    flags = flags_for(runner, toolchain, case)
    before = MLIR.load(saved, toolchain.environment)
    forms = [(before, pipeline)]
    if (inner := _IN_EXECUTABLE.fullmatch(pipeline)) and (bare := before.apply([edits.Canonicalise(UNNEST)])):
        forms.insert(0, (bare, inner[1]))
    for ir, whole in forms:
        for passes in dict.fromkeys([re.sub(r"\{[^()]*\}(?=\)*$)", "", whole), whole]):  # options last
            start = Case(ir, (pipeline_flag(passes), *flags))
            yield LowerForm(TEST, start, runner, partial(_as_test, program), is_test=True)


def _from_dumps(toolchain: Toolchain, command: Command, context: RunContext, saved: Path) -> str | None:
    """Save the failing pass's input from its IR dumps, and return its pipeline."""
    failed = toolchain.run(command.with_flags("--mlir-print-ir-after-failure"), context, _QUICK).output
    name = re.search(r"IR Dump After \S+ Failed[ :(]+([\w-]+)", failed)
    if name is None:
        return None
    flags = (f"--mlir-print-ir-before={name[1]}", "--mlir-print-ir-module-scope", "--mlir-disable-threading")
    toolchain.run(command.with_flags(*flags), context, _QUICK)
    last = text.decode(context.log.read_bytes()).rpartition("IR Dump Before")[2]
    dump = re.match(r".*?\('([\w.]+)' operation.*\n((?:.*\n)*?\}\n)", last)
    if dump is None:
        return None
    saved.write_text(dump[2], encoding="utf-8")
    scopes: tuple[str, ...] = _SCOPES if "hal.executable.variant" in dump[2] else _SCOPES[:1]
    scopes = scopes[: scopes.index(dump[1]) + 1] if dump[1] in scopes else (*scopes, dump[1])
    return "(".join([*scopes, name[1]]) + ")" * len(scopes)


def _as_test(program: str, case: Case) -> Attachment:
    description = (
        f"`{TEST}` is the IR just before the pass that fails, reduced under that pass alone. Its RUN line "
        "fails alike with stock tools. It may show only the symptom: if an earlier pass has made this IR "
        "wrongly, the test will still fail once that is fixed. So confirm a fix with `repro.sh`."
    )
    return Attachment(test_file(program, case.flags, case.program.text()), description)


def dispatches(toolchain: Toolchain, case: Case, place: Place, context: RunContext) -> Iterator[LowerForm]:
    """Yield the dispatch that fails alike on its own, if one was found."""
    if place.attachment is None:
        return
    source = context.folder / locating.DISPATCH_FILE
    source.write_bytes(place.attachment.files[source.name])
    options = toolchain.setup.options.but(
        torchtolinalg=False, lowering=(), stage=None, backend=None, target=None
    )
    target = tuple(group_words("compile", toolchain.target_flags))
    compiler = toolchain.open(replace(toolchain.setup, format=MLIR, options=options, flags=target))
    flags = tuple(flag for flag in case.flags if flag.kind == "env" or locating.suits_dispatch(flag))

    def finish(reduced: Case) -> Attachment:
        command = locating.dispatch_command(compiler, reduced)
        return locating.dispatch_attachment(reduced.program.text().encode(), command)

    yield LowerForm(source.name, Case(MLIR.load(source, toolchain.environment), flags), compiler, finish)
