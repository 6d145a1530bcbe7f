"""The toolchains behind --oracle. They have one stage, and know nothing of the tool that they call."""

from __future__ import annotations

import re
import shutil
import traceback
from dataclasses import replace

from reducer.core import Case
from reducer.core.commands import Command, Mode
from reducer.core.flags import words_of
from reducer.core.toolchain import FOR_OTHER_COMPILERS, Setup, Toolchain
from reducer.errors import BadInput
from reducer.stages import COMPILATION
from reducer.system import process, text
from reducer.system.process import Outcome, RunContext
from reducer.toolchains.command.diagnostics import AnyToolDiagnostics, InterestingDiagnostics


class _UserCheck(Toolchain):
    is_steady = False
    ignored_options = (
        *FOR_OTHER_COMPILERS,
        *"device provider import_flags run_flags run_prefix expected expected_sets rtol atol".split(),
    )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.stages = (setup.options.stage or COMPILATION,)
        self.diagnostics = InterestingDiagnostics() if setup.options.interesting else AnyToolDiagnostics()

    def versions(self) -> dict[str, str]:
        return {}


class CommandOracle(_UserCheck):
    """The candidate's path replaces each {} in the command, or follows it. Optional flags come last."""

    name = "command"
    opaque = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._words = text.split_command(str(setup.options.oracle), "--oracle")
        tool = shutil.which(self._words[0], path=self.environment.search_path())
        if tool is None:
            raise BadInput(f"--oracle: cannot start {self._words[0]}; check that it exists and is executable")
        self._tool = tool

    def commands(self, case: Case, stage: str) -> list[Command]:
        words = self._words if any("{}" in word for word in self._words) else [*self._words, "{}"]
        argv = [word.replace("{}", case.program.filename) for word in words]
        return [Command(stage, (*argv, *words_of(case.flags, "compile")))]

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        env = {**context.env, "PATH": self.environment.search_path()}
        return process.run([self._tool, *command.argv[1:]], replace(context, env=env))


class FunctionOracle(_UserCheck):
    """The function fails by returning True, by returning the error as a string, or by raising."""

    name = "function"
    runs_in_process = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.flags:
            raise BadInput(
                f"a function oracle is given no flags, so {setup.flags[0]} has no meaning; leave it out"
            )
        assert callable(setup.options.oracle)
        self._function = setup.options.oracle

    def commands(self, case: Case, stage: str) -> list[Command]:
        return [Command(stage, (getattr(self._function, "__name__", "oracle"), case.program.filename))]

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        context.cancel.check()
        program = self.setup.format.as_object(context.folder / command.argv[1])
        try:
            answer = self._function(program)
        except Exception:
            return Outcome(1, traceback.format_exc())
        if isinstance(answer, str) and answer:
            return Outcome(1, answer if re.search("error|assert", answer, re.I) else f"error: {answer}")
        return Outcome(1, "error: the oracle function returned True") if answer else Outcome(0)
