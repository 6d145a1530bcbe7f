"""Which flags and variables may be taken from a stranger's log or bundle."""

from __future__ import annotations

import re

from reducer.core import Flag
from reducer.core.logs import LogReader
from reducer.toolchains.flag_sources import READS_FILE

_WRITES_OR_LOADS = "it writes files or loads native code"
_OUTSIDE = "it names a place outside the job's folder"
_UNSAFE_FLAG = re.compile(
    r"dump|reproducer|(?<!compile)-to$|[-_]dir$|save|output(?!-format)|(stats?|statistics|log|trace|profiling)[-_]file"
    r"|profil|capture|remarks|plugin|^--?load(?!-arg)|linker|ptxas|substitute|preprocess-executables|search[-_]path"
    r"|link-bitcode|dylib|^--?flagfile|^--?o$"
)
_UNSAFE_VALUE = re.compile(
    r"dump|plugin|substitute|preprocess-executables|snapshot|\b(path|file|filename|command|tool)="
)
_UNSAFE_VARIABLE = re.compile(
    r"DUMP|SAVE|PATH|_DIR|_FILE|CACHE|_DB$|LINKER|PLUGIN|_LIB|_FLAGS|_ROOT|COMPILER"
)
# An absolute path, a home folder or a step upwards, at the start of a value or of any part of it.
_LEAVES_FOLDER = re.compile(r"""(?:^|[=,:;@{(\["' ])(?:[/\\~]|[A-Za-z]:[/\\])|(?<![\w.])\.\.(?:[/\\]|$)""")


def objection_to_flag(flag: Flag, reader: LogReader | None, may_read: bool = False) -> str | None:
    """Return why a flag is not harmless. With `may_read` it may name a file to read, anywhere."""
    if flag.name.startswith("@") or (reader and reader.is_unsafe(flag)):
        return "it reads more flags from a file"
    if _UNSAFE_FLAG.search(flag.name) or objection_to_value(flag.value) == _WRITES_OR_LOADS:
        return _WRITES_OR_LOADS
    if re.search(r"[/\\]", flag.name):  # a short option with its value attached
        return _OUTSIDE
    if may_read and READS_FILE.search(flag.name):
        return None
    return next(filter(None, map(objection_to_value, flag.words)), None)


def objection_to_value(value: str) -> str | None:
    """A tool runs in a scratch folder, so an unknown flag can do harm only through a path that leaves it."""
    if _UNSAFE_VALUE.search(value):
        return _WRITES_OR_LOADS
    return _OUTSIDE if _LEAVES_FOLDER.search(re.sub(r"\w://\w", "", value)) else None


def objection_to_variable(name: str, value: str, prefixes: tuple[str, ...]) -> str | None:
    if not name.startswith(prefixes):
        return "not one of the tool's own variables"
    return _WRITES_OR_LOADS if _UNSAFE_VARIABLE.search(name) else objection_to_value(value)
