"""repro.sh: the stock commands, and a check of whether they fail in the same way."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from reducer.core.commands import Command
from reducer.failures.failure import Check
from reducer.system import folders, templates, text
from reducer.system.process import Limits

NAME = "repro.sh"
WORK_VARIABLE = "REPRO_DIR"
LOCAL_PATHS = "local-paths.txt"  # where the user's own programs are. It is not in the zip
PATHS_VARIABLE = "REPRO_PATHS"


@dataclass(frozen=True)
class ReplayScript:
    """All that a replay needs. The failure is in the stage of the last command."""

    files: Sequence[str]
    check: Check
    variables: Mapping[str, str]
    limits: Limits
    tries: int = 1
    inverted: bool = False  # exit status 0 is the failure
    alarm: str | None = None

    @property
    def local_paths(self) -> dict[str, str]:
        return _local_names(
            [word for command in self.check.commands for word in (*command.prefix, *command.argv)]
        )

    def lines(self) -> list[str]:
        """The commands as a person would paste them."""
        names = self.local_paths
        return [
            text.pasteable(names.get(w, w) for w in (*one.prefix, *one.argv)) for one in self.check.commands
        ]

    def script_line(self, command: Command) -> str:
        """The same, where the script looks up each of the user's own programs."""
        names = self.local_paths
        return " ".join(
            f'"$(own {shlex.quote(names[word])})"' if word in names else text.pasteable([word])
            for word in (*command.prefix, *command.argv)
        )

    def all_variables(self) -> dict[str, str]:
        return {**self.variables, **self.check.commands[-1].env}


def _local_names(words: Sequence[str]) -> dict[str, str]:
    """Return the bare name for each word that is a path on this machine, where no other has that name."""
    paths = (
        word
        for word in words
        if os.path.isabs(word) and os.path.exists(word) and not word.startswith("/dev/")
    )
    by_name = {os.path.basename(path): path for path in paths}
    return {path: name for name, path in by_name.items() if name}


def portable_command(command: str) -> str:
    words = shlex.split(command)
    return shlex.join(os.path.basename(word) or word if os.path.isabs(word) else word for word in words)


def write(recipe: ReplayScript, folder: Path) -> None:
    failing = recipe.check.commands[-1].stage
    lines = [(command.stage, recipe.script_line(command)) for command in recipe.check.commands]
    content = templates.render(
        recipe.check.template,
        recipe=recipe,
        quote=shlex.quote,
        work=WORK_VARIABLE,
        paths=(PATHS_VARIABLE, LOCAL_PATHS),
        earlier=[line for stage, line in lines if stage != failing],
        failing=[line for stage, line in lines if stage == failing],
        seconds=math.ceil(recipe.limits.seconds),
        **recipe.check.values,
    )
    folders.write_whole(folder / NAME, content)
    (folder / NAME).chmod(0o755)
    if recipe.local_paths:
        folders.write_whole(folder / LOCAL_PATHS, "".join(f"{path}\n" for path in recipe.local_paths))
