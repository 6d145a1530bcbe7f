"""The base for tools that are Python libraries. docs/plugins.md shows how to use it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from reducer.core import Array, Case, Flag, files
from reducer.core.commands import Command, Comparison, Margins, Mode, Timer
from reducer.core.flags import variables_of
from reducer.core.releases import Releases
from reducer.core.runtime import Runtime
from reducer.core.toolchain import Setup, Toolchain
from reducer.errors import BadInput
from reducer.options import Options
from reducer.stages import BENCHMARK, COMPILATION, INFERENCE, NUMERICS
from reducer.system import folders, templates
from reducer.system.process import Outcome, RunContext
from reducer.system.warm import WarmPython, warm

SCRIPT = "repro.py"
_MISMATCHES = {
    "values": "Not equal to tolerance|Arrays are not equal",
    "nan": "Not equal to tolerance|Arrays are not equal",
    "shape": r"shape differs: \(",
    "dtype": "dtype differs: [a-z]",
}


def uses_narrow_dtypes(case: Case) -> bool:
    """Return whether a run takes or gives a dtype that numpy has only through ml_dtypes."""
    types = case.graph.boundary_types().values() if case.needs_execution else ()
    return any(type_ and files.suffix_for(type_.dtype) != ".npy" for type_ in types)


class ScriptToolchain(Toolchain):
    """A subclass gives the source of `load(path)` and `run(model, inputs)`; they become a repro.py."""

    module: ClassVar[str]  # imported once, in a process that is forked for each probe
    packages: ClassVar[tuple[str, ...]]  # the distributions that provide it; the first has the releases
    oldest_release: ClassVar[str] = "0"
    import_variables: ClassVar[Mapping[str, str]] = {}  # set for the forked process only
    steps: ClassVar[Mapping[str, str]] = {COMPILATION: "load", INFERENCE: "run", NUMERICS: "compare"}
    times_one_thread = False  # its `load` keeps to one thread when `step` is "time", so CPU time serves
    formats = ("ONNX",)
    ignored_options: ClassVar[tuple[str, ...]] = ("torchtolinalg", "lowering")

    def __init_subclass__(cls) -> None:
        if cls.releases is None and cls.forms[0].repository:
            cls.releases = Releases(cls.packages[:1], cls.oldest_release, cls.forms[0].repository)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if wrong := [flag for flag in setup.flags if flag.kind != "env" and not self.takes(flag)]:
            raise BadInput(f"{self.name} takes no flags like {wrong[0]}; leave it out")
        self.stages = tuple(self.steps)
        self.runtime = _ScriptRuntime(self)
        self.backend = self.choose_backend(setup.options)

    @abstractmethod
    def source(self) -> str:
        """Return Python code that defines `load(path)`, and `run(model, inputs)` which returns a list."""

    def takes(self, flag: Flag) -> bool:
        """Return whether `source_for` gives this flag a meaning."""
        return False

    def source_for(self, case: Case) -> str:
        """Return the source for one case, where some cases need more than others."""
        return self.source()

    def choose_backend(self, options: Options) -> str:
        """Return the device or provider that the options ask for, in a word. It becomes `self.backend`."""
        self.ask("")
        return options.device or ""

    def ask(self, code: str) -> str:
        """Run code in the tool's Python, after importing `module`, and return what it prints."""
        with folders.scratch() as folder:
            (folder / "ask.py").write_text(f"import {self.module}\n{code}\n", encoding="utf-8")
            outcome = self._server({}).run(["ask.py"], RunContext(folder))
        if not outcome.ok:
            raise BadInput(f"{self.module} cannot be used in {self.environment.label}; install it there")
        return outcome.output

    def _server(self, variables: Mapping[str, str]) -> WarmPython:
        return warm(
            self.environment.require("python"), self.module, env={**self.import_variables, **variables}
        )

    def versions(self) -> dict[str, str]:
        return self.environment.package_versions(*self.packages, "numpy")

    def scripts(self, case: Case) -> dict[str, str]:
        return {SCRIPT: self.script_around(self.source_for(case), case)}

    def script_around(self, source: str, case: Case) -> str:
        inputs = zip(files.fed_inputs(case), files.input_paths(case), strict=True)
        return templates.render(
            "toolchains/script.py.j2",
            source=source.strip(),
            uses_narrow_dtypes=uses_narrow_dtypes(case),
            has_exact_outputs=not all(t and t.is_float for t in map(case.graph.type_of, case.graph.outputs)),
            steps=list(self.steps.values()),
            case=case,
            inputs=[(name, path, array) for name, (path, array) in inputs],
            clock=("process_time" if self.times_one_thread else "perf_counter") if self.is_timed else None,
        )

    @property
    def is_timed(self) -> bool:
        return self.setup.options.stage == BENCHMARK

    def command(self, stage: str) -> Command:
        runs = stage in (INFERENCE, NUMERICS)
        return Command(stage, self.argv(self.steps[stage]), self.prefix if runs else ())

    def argv(self, step: str) -> tuple[str, ...]:
        return ("python", SCRIPT, *self.own_files, step)

    def commands(self, case: Case, stage: str) -> list[Command]:
        return [self.command(step) for step in self.upto(stage) if step != NUMERICS]

    def replay_commands(self, case: Case, stage: str) -> list[Command]:
        return [self.command(self.upto(stage)[-1])]

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        # A library reads some of its variables once, when it is loaded. Only the job's own get a server.
        variables = {
            name: one for name, one in context.env.items() if name.startswith(self.variable_prefixes)
        }
        if mode.fast and not command.prefix and variables in ({}, variables_of(self.flags)):
            return self._server(variables).run(command.argv[1:], context)
        return super().run(command, context, mode)


class _ScriptRuntime(Runtime):
    def __init__(self, toolchain: ScriptToolchain) -> None:
        self._toolchain = toolchain

    def outputs(self, case: Case, folder: Path, expected: Sequence[Array]) -> list[Array]:
        types = list(map(case.graph.type_of, case.graph.outputs))
        saved = [np.load(folder / f"output_{number}.npy") for number in range(len(types))]
        return [
            array.view(type_.dtype) if type_ and array.dtype.kind == "V" else array
            for array, type_ in zip(saved, types, strict=True)
        ]

    def timer(self, case: Case) -> Timer:
        command = Command(INFERENCE, self._toolchain.argv("time"), self._toolchain.prefix)
        return Timer(command, "milliseconds:", self._toolchain.times_one_thread)

    def comparison(self, case: Case, expected: Sequence[Array], margins: Margins) -> Comparison:
        command = self._toolchain.command(NUMERICS).with_flags(f"{margins.rtol:g}", f"{margins.atol:g}")
        return Comparison([command], _MISMATCHES)
