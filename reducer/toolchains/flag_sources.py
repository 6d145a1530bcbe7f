"""Gather flags and variables from options, flag files and the inherited environment."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from reducer.core import Flag
from reducer.core.flags import Kind, group_words
from reducer.errors import BadInput
from reducer.options import Options
from reducer.system import text

# Flags known to read a file. Any other counts as one if its value is a file here.
READS_FILE = re.compile(
    r"(-library|-spec-path|-spec-filename|-file-name|^--parameters|^--flagfile|^--load-arg)$"
)
_WRITES_FILE = re.compile(r"dump|-to$|reproducer|output|stat\w*-file")
_ESCAPED = re.compile(r'"((?:[^"\\]|\\["\\])+)"')  # a word as `as_flag_file` quotes it
_FILE_IN_VALUE = re.compile(r"(?P<scope>\w+=)?(?P<path>.+?)(?P<entry>@\w+)?")


def gather(options: Options, variable_prefixes: tuple[str, ...], base: Path) -> list[Flag]:
    """`base` is the folder from which relative paths in flags count."""
    from_file = read_flag_file(Path(options.flagfile)) if options.flagfile else []
    words: dict[Kind, Sequence[str]] = {
        "import": [word for flag in options.import_flags for word in _words(flag)],
        "compile": [*from_file, *options.flags],
        "run": [word for flag in options.run_flags for word in _words(flag)],
    }
    flags = [flag for kind, some in words.items() for flag in group_words(kind, some)]
    stray = next((flag for flag in flags if not flag.name.startswith("-")), None)
    if stray is not None and options.oracle is None:
        raise BadInput(
            f"{str(stray)!r} is not a flag; flags start with a dash, and a value with spaces needs quotes"
        )
    inherited = {
        name: value for name, value in sorted(os.environ.items()) if name.startswith(variable_prefixes)
    }
    flags += (Flag("env", (f"{name}={value}",)) for name, value in {**inherited, **options.env}.items())
    taken: dict[str, Path] = {}
    return [replace(_with_file(flag, base, taken), id=number) for number, flag in enumerate(flags)]


def read_flag_file(path: Path) -> list[str]:
    """One flag a line, spaces and all; blank lines, comments and a shell's quoting may stay."""
    words = []
    for line in text.bounded(text.plain(text.read_text(path, "flag file"))).splitlines():
        if escaped := _ESCAPED.fullmatch(line):
            words += _words(re.sub(r"\\(.)", r"\1", escaped[1]))
            continue
        line = re.sub(r"(^|\s)(#|//)(\s.*|$)|^\s*(#|//|```).*", "", line).strip()
        line = re.sub(r"\s+[\\^`]$", "", line)
        if quoted := re.fullmatch(r"""([^"']*?)(["'])(.*)\2,?""", line):
            line = quoted[1] + quoted[3] if quoted[1].endswith("=") or not quoted[1] else line
        words += _words(re.sub("^[\u2013\u2014]-?", "--", line)) if line else []
    return words


def as_flag_file(flags: Iterable[Flag]) -> str:
    """Return one flag a line, quoted where a compiler that takes @FILE would cut it or lose a character."""

    def quoted(word: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"' if re.search(r"""[\s"'\\]""", word) else word

    lines: list[str] = []
    for flag in flags:
        words = tuple(map(quoted, flag.words))
        lines += [str(flag)] if words == flag.words else words
    return "".join(f"{line}\n" for line in lines)


def _words(line: str) -> list[str]:
    """A flag, or a flag and the value that follows it after a space."""
    found = re.fullmatch(r"(-[\w-]+)\s+(?!=)(.*)", line)
    if found is None:
        return [re.sub(r"^(-[\w-]+)\s*=\s*", r"\1=", line)]
    if re.search(r"[({\[]", found[2]) and not found[2].startswith("@"):
        return [found[1], found[2].strip("\"'")]
    try:
        return [found[1], *shlex.split(found[2].replace("\\", "\\\\"))]
    except ValueError:
        return [found[1], found[2]]


def _with_file(flag: Flag, base: Path, taken: dict[str, Path]) -> Flag:
    """A file that a flag names travels with the case, under files/."""
    found = _FILE_IN_VALUE.fullmatch(flag.value)
    if found is None or flag.kind == "env" or _WRITES_FILE.search(flag.name) or flag.name == "-o":
        return flag
    source = base / os.path.expanduser(found["path"])
    if not os.path.isfile(source) or not (
        READS_FILE.search(flag.name) or re.search(r"[./\\]", found["path"])
    ):
        if READS_FILE.search(flag.name):
            raise BadInput(
                f"{flag.name} names {found['path']}, which is not a file; correct the path, or drop the flag"
            )
        return flag
    is_program = os.access(source, os.X_OK) and not READS_FILE.search(flag.name)
    if is_program:  # it stays where it is installed
        return flag.with_value(flag.value.replace(found["path"], str(source.absolute())))
    name = f"files/{source.name}"
    name = name if taken.setdefault(name, source) == source else f"files/{len(taken)}-{source.name}"
    taken[name] = source
    moved = flag.with_value(f"{found['scope'] or ''}{name}{found['entry'] or ''}")
    return replace(moved, files=((name, str(source.absolute())),))
