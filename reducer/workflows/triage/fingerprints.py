"""What tells one machine's toolchain from another's. Unlike a stamp, it does not depend on paths or times."""

from __future__ import annotations

import hashlib
import os
import shutil

from reducer.errors import BadInput
from reducer.formats.registry import default_format
from reducer.system import stamps, text
from reducer.toolchains.opening import open_toolchain
from reducer.workflows.triage.tasks import Lost, Task


def toolchain_of(task: Task) -> object:
    """Return a value that tasks with the same fingerprint share."""
    options = task.options
    return options.tool, options.toolchain, options.provider, options.oracle


def fingerprint(task: Task) -> dict[str, str] | Lost:
    try:
        toolchain = open_toolchain(task.options, default_format())
        found = {"reduce": stamps.own_version(), **toolchain.versions()}
    except BadInput as error:
        return Lost(str(error))
    if isinstance(task.options.oracle, str):
        program = text.split_command(task.options.oracle, "--oracle")[0]
        with open(shutil.which(program, path=toolchain.environment.search_path()) or program, "rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()[:12]
        found[os.path.basename(program)] = f"the file with SHA-256 {checksum}"
    return found


def difference(expected: dict[str, str], found: object) -> str | None:
    """Return in words why a worker's fingerprint is not the expected one."""
    if not isinstance(found, dict):
        return found.reason if isinstance(found, Lost) else str(found)
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            return f"its {name} is {found.get(name, 'missing')}, not {expected.get(name, 'missing')}"
    return None
