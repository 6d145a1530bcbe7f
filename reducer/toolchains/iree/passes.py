"""Run a pass pipeline with iree-opt: for a crash reproducer, and for a test of one pass."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reducer.core import Case, Flag
from reducer.core.commands import Command, Mode, Place
from reducer.core.flags import group_words, words_of
from reducer.core.issue_form import IssueForm
from reducer.core.toolchain import FOR_OTHER_COMPILERS, Setup, Toolchain
from reducer.errors import BadInput
from reducer.formats.mlir.format import MLIR
from reducer.options import Options
from reducer.stages import COMPILATION
from reducer.system import process, text
from reducer.system.process import Outcome, RunContext
from reducer.toolchains import safety
from reducer.toolchains.iree import forms, installation
from reducer.toolchains.iree.diagnostics import IreeDiagnostics
from reducer.toolchains.iree.harmless import IreeHarmless
from reducer.toolchains.iree.help import read_help
from reducer.toolchains.iree.releases import RELEASES

PIPELINE = "--pass-pipeline"
_STORED = re.compile(r'mlir_reproducer: \{\s*pipeline: "((?:[^"\\]|\\.)*)"')
_TAIL = 1 << 20  # resources come last in a file
_RESERVED_ID = -20


def pipeline_in(path: Path) -> str | None:
    """Return the pipeline in a crash reproducer, without the options that it leaves empty."""
    with path.open("rb") as file:
        start = file.read(4)
        file.seek(max(os.fstat(file.fileno()).st_size - _TAIL, 0) // 4 * 4)
        found = _STORED.search(file.read().decode(text.encoding_of(start), errors="replace"))
    if found is None:
        return None
    pipeline = re.sub(r"\\([0-9A-F]{2})", lambda code: chr(int(code[1], 16)), found[1])
    return re.sub(r"\{ *\}", "", re.sub(r"(?<=[{ ])[\w-]+=(?:\{\})?(?: |(?=\}))", "", pipeline))


def with_stored_pipeline(model: Path, options: Options) -> Options:
    """Return the options for a crash reproducer. A pipeline that the user gives wins over its own."""
    is_given = any(word.startswith(PIPELINE) for word in options.flags) or options.lowering
    pipeline = None if is_given or model.suffix.lower() != ".mlir" else pipeline_in(model)
    if pipeline is None:
        return options
    guard = safety.Guard(PassRunner, options.toolchain, options.find_links)
    if objection := guard.objection_to_pipeline(pipeline):
        raise BadInput(
            f"the pipeline in {model} is not run unasked ({objection}); "
            f"read it, and give it as `-- {PIPELINE}=...`"
        )
    return options.but(flags=[f"{PIPELINE}={pipeline}", *options.flags])


def pipeline_flag(pipeline: str) -> Flag:
    return Flag("compile", (f"{PIPELINE}={pipeline}",), _RESERVED_ID)


class PassRunner(Toolchain):
    """Its one stage is the pipeline among its flags, so the search can drop passes as it drops items."""

    name = "iree"
    formats = ("MLIR",)
    programs = ("iree-opt",)
    variable_prefixes = ("IREE_",)
    forms = (forms.IREE, forms.TORCH_MLIR)
    harmless = IreeHarmless()
    releases = RELEASES
    stages = (COMPILATION,)
    diagnostics = IreeDiagnostics()
    ignored_options = (*FOR_OTHER_COMPILERS, "device", "provider")

    def __init__(self, setup: Setup, program: str = "iree-opt") -> None:
        super().__init__(setup)
        self.environment.require(program)
        if self.environment.python is None:
            self.environment = self.environment.with_own_tools()
        self._program, self._binary = program, installation.binary(self.environment, program)

    def takes(self, flag: Flag) -> bool:
        """Return whether a flag of the compiler is one of this program's too."""
        known = read_help(self._binary, "--help-hidden").flags
        return flag.kind == "env" or (flag.kind == "compile" and flag.name in known)

    def versions(self) -> dict[str, str]:
        return installation.versions(self.environment, self._program)

    def commands(self, case: Case, stage: str) -> list[Command]:
        argv = (self._program, case.program.filename, *words_of(case.flags, "compile"), "-o", "after.mlir")
        return [Command(COMPILATION, argv)]

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        if not mode.backtrace:
            context = replace(context, env={**context.env, "LLVM_DISABLE_SYMBOLIZATION": "1"})
        if not mode.fast:
            return super().run(command, context, mode)
        return process.run([self._binary, *command.argv[1:]], context)

    def issue_form(self, stage: str, place: Place, key_lines: Sequence[str]) -> IssueForm:
        return forms.form_for(stage, place, key_lines)


def runner_beside(compiler: Toolchain, program: str) -> PassRunner:
    return PassRunner(replace(compiler.setup, format=MLIR, environment=compiler.environment), program)


def flags_for(runner: PassRunner, compiler: Toolchain, case: Case) -> list[Flag]:
    """Return those of a compile's flags that the runner takes too."""
    given = [*group_words("compile", compiler.target_flags), *case.flags]
    return [replace(one, id=n) for n, one in enumerate(given) if one.name != PIPELINE and runner.takes(one)]
