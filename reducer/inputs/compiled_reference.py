"""A toolchain as the reference: another backend, other flags or another release."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from reducer.core import Array, Case
from reducer.core.commands import Mode
from reducer.core.reference import Reference, Unrunnable
from reducer.core.toolchain import Toolchain
from reducer.stages import INFERENCE
from reducer.system.process import Cancel, Limits
from reducer.system.threads import Recent

_REMEMBERED = 4


@dataclass(frozen=True, eq=False)
class CompiledReference(Reference):
    name: str
    toolchain: Toolchain
    limits: Limits
    keeps_flags: bool = False  # the case's own, in place of the toolchain's
    # Each experiment on a case asks for its outputs again.
    _recent: Recent[list[Array]] = field(default_factory=lambda: Recent(_REMEMBERED))

    def outputs(self, case: Case, cancel: Cancel) -> list[Array]:
        toolchain = self.toolchain
        case = replace(case, flags=toolchain.translate(case.flags) if self.keeps_flags else toolchain.flags)
        outputs = self._recent.get(case.digest)
        if outputs is None:
            outputs = self._run(case, cancel)
            self._recent.put(case.digest, outputs)
        return outputs

    def _run(self, case: Case, cancel: Cancel) -> list[Array]:
        toolchain = self.toolchain
        assert toolchain.runtime is not None
        with toolchain.in_scratch(case, self.limits, cancel) as context:
            for command in toolchain.probe_commands(case, INFERENCE):
                outcome = toolchain.run(command, context, Mode(fast=True, backtrace=False))
                if not outcome.ok:
                    lines = toolchain.diagnostics.key_lines(outcome.output)
                    raise Unrunnable(toolchain.diagnostics.gist(lines) if lines else "")
            return toolchain.runtime.outputs(case, context.folder, ())
