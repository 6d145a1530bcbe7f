"""Ask a tool's list whether a stranger's flag, variable or pass pipeline may be used."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from reducer.core import Flag
from reducer.core.toolchain import Toolchain
from reducer.options import Options
from reducer.system.environment import Environment, own_environment
from reducer.toolchains import opening

OUR_OUTPUT = "reduce chooses where the output goes"
_HOW_TO_ADD = {
    "compile": "after --",
    "import": "with --import-flag",
    "run": "with --run-flag",
    "env": "with --env",
}


@dataclass(frozen=True)
class Guard:
    """Each method returns why something is not known to be harmless, or None."""

    tool: type[Toolchain]
    toolchain: str | None = None  # the user's own --toolchain, and never a stranger's
    find_links: Sequence[str] = ()

    def objection(self, flag: Flag) -> str | None:
        if flag.kind == "env":
            is_own = flag.name.startswith(self.tool.variable_prefixes)
            return self.tool.harmless.objection_to_variable(flag) if is_own else "it is not the tool's own"
        if flag.name.startswith("@") or flag.name == "--flagfile":
            return "it reads more flags from a file"
        if not re.fullmatch(r"--?\w[\w-]*", flag.name):
            return "it is not the name of a flag"
        if self.tool.log_reader and self.tool.log_reader.is_ours(flag):
            return "it changes what is run"
        return self.tool.harmless.objection_to_flag(flag, self._installations)

    def objection_to_pipeline(self, pipeline: str) -> str | None:
        return self.tool.harmless.objection_to_pipeline(pipeline, self._installations)

    def _installations(self) -> list[Environment]:
        if self.toolchain is None:
            return [own_environment()]
        chosen = Options(tool=self.tool.name, toolchain=self.toolchain, find_links=self.find_links)
        return [opening.find_environment(chosen), own_environment()]


def dropped(flag: Flag, objection: str) -> str:
    """Return the words for a flag of a log that is not used."""
    if flag.name in ("-o", "--output"):
        return f"{flag.name} ({OUR_OUTPUT})"
    return f"{flag.name} ({objection}; to use it, give it {_HOW_TO_ADD[flag.kind]})"
