"""Any other compiler: the user's command, or the user's Python function."""

from __future__ import annotations

import re
import shutil
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from reducer.case import Case, Flag
from reducer.case.flags import words_of
from reducer.errors import BadInput
from reducer.options import COMPILATION, Options
from reducer.system import process, text
from reducer.system.process import Outcome, Setting
from reducer.toolchains.base import Command, Mode, Place, Toolchain
from reducer.toolchains.environment import Environment


class _Custom(Toolchain):
    is_steady = False

    def __init__(self, environment: Environment, options: Options) -> None:
        super().__init__(environment, options)
        self.stages = (options.stage or COMPILATION,)

    def versions(self) -> dict[str, str]:
        return {}

    def repository(self, stage: str, place: Place) -> None:
        return None


class CommandOracle(_Custom):
    """The candidate's path replaces each {} in the command, or follows it. Optional flags come last."""

    name = "command"
    opaque = True

    def __init__(self, environment: Environment, options: Options, command: str) -> None:
        super().__init__(environment, options)
        self.words = text.split_command(command, "--oracle")
        self._tool = shutil.which(self.words[0], path=environment.search_path())
        if self._tool is None:
            raise BadInput(f"--oracle: cannot start {self.words[0]}; check that it exists and is executable")

    def commands(self, case: Case, stage: str) -> list[Command]:
        words = self.words if any("{}" in word for word in self.words) else [*self.words, "{}"]
        argv = [word.replace("{}", case.program.filename) for word in words]
        return [Command(stage, (*argv, *words_of(case.flags, "compile")))]

    def run(self, command: Command, setting: Setting, mode: Mode) -> Outcome:
        assert self._tool is not None
        env = {**setting.env, "PATH": self.environment.search_path()}
        return process.run([self._tool, *command.argv[1:]], replace(setting, env=env))

    def failed(self, command: Command, outcome: Outcome) -> bool:
        return outcome.ok if self.options.interesting else not outcome.ok

    def key_lines(self, outcome: Outcome) -> list[str]:
        return [""] if self.options.interesting else []  # the script has judged, whatever it printed


class FunctionOracle(_Custom):
    """The function is given an onnx.ModelProto, or MLIR text.

    It fails by returning True, by returning the error as a string, or by raising.
    """

    name = "function"
    is_thread_safe = False
    has_script = False

    def __init__(self, environment: Environment, options: Options, function: Callable[[Any], object]) -> None:
        super().__init__(environment, options)
        self._function = function

    def adopt(self, flags: Sequence[Flag]) -> list[Flag]:
        if flags:
            raise BadInput(f"a function oracle is given no flags, so {flags[0]} has no meaning; leave it out")
        return []

    def commands(self, case: Case, stage: str) -> list[Command]:
        return [Command(stage, (getattr(self._function, "__name__", "oracle"), case.program.filename))]

    def run(self, command: Command, setting: Setting, mode: Mode) -> Outcome:
        import onnx

        setting.cancel.check()
        path = setting.folder / command.argv[1]
        program = onnx.load(path) if path.suffix == ".onnx" else path.read_text(errors="replace")
        try:
            answer = self._function(program)
        except Exception:
            return Outcome(1, traceback.format_exc())
        if isinstance(answer, str) and answer:
            return Outcome(1, answer if re.search("error|assert", answer, re.I) else f"error: {answer}")
        return Outcome(1, "error: the oracle function returned True") if answer else Outcome(0)
