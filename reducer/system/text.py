"""Read text as people save it, and write commands as people paste them."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from reducer.errors import BadInput

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# What word processors and chat programs make of plain quotes and spaces.
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u00a0\u202f", "\"\"''  ", "\ufeff\u200b\x1a")


def require_file(path: Path, what: str) -> None:
    """Refuse, with the reason, a path that cannot be read as a file with something in it."""
    try:
        with path.open("rb") as file:
            start = file.read(100)
    except FileNotFoundError:
        raise BadInput(f"{path}: no such file; check the path of the {what}") from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; give the {what} as a readable file") from None
    if start.startswith(b"version ") and b"git-lfs" in start:
        raise BadInput(f"{path} is a Git LFS pointer, not the {what}; fetch it with `git lfs pull`")


def read_text(path: Path, what: str) -> str:
    require_file(path, what)
    return decode(path.read_bytes())


def decode(data: bytes) -> str:
    """Return UTF-8 or UTF-16 text with plain line ends. A byte of any other encoding becomes U+FFFD."""
    return re.sub(r"\r+\n?", "\n", data.decode(encoding_of(data), errors="replace"))


def encoding_of(data: bytes) -> str:
    # This goes by byte-order marks and zero bytes. Statistical detectors take a coloured log for UTF-16.
    return json.detect_encoding(data)


def plain(text: str) -> str:
    """Without colour codes and typographic stand-ins."""
    return uncoloured(text).translate(_TYPOGRAPHY)


def bounded(text: str) -> str:
    """Without runs of blanks, or words, so long that a regular expression would take minutes over them."""
    text = re.sub(r"([^\S\n]{40})[^\S\n]+", r"\1", text)
    return re.sub(r"(?<!\S)(\S{8000})\S+", r"\1", re.sub(r"\n{4,}", "\n\n\n", text))


def uncoloured(text: str) -> str:
    return _COLOURS.sub("", text)


def printable(text: str) -> str:
    """Safe to show in a terminal: a model's names may hold escape codes."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", uncoloured(text))


def split_command(command: str, option: str) -> list[str]:
    """A command's words, with paths made absolute: it will run in other folders."""
    try:
        words = shlex.split(command, posix=os.name != "nt")
    except ValueError as error:
        raise BadInput(f"{option}: {str(error).lower()}; balance the quotes in the command") from None
    if not words:
        raise BadInput(f"{option} is empty; give a command")
    words = [word.strip('"') for word in words] if os.name == "nt" else words
    # A bare first word is looked up on PATH; a bare later one is a path only if it is a file here.
    return [
        os.path.abspath(word)
        if (os.path.exists(word) if os.path.dirname(word) else position and os.path.isfile(word))
        else word
        for position, word in enumerate(words)
    ]


def pasteable(words: Iterable[str]) -> str:
    """One line for sh, cmd and PowerShell alike. They share only double quotes, so those are preferred."""
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    # PowerShell cuts a bare word that has a single dash in front at its first dot.
    if re.fullmatch(r"[\w+=:./-][\w@+=:./-]*", word, re.ASCII) and not re.match(r"-\w.*\.", word):
        return word
    return shlex.quote(word) if re.search(r'["$`\n!]|\\(\\|$)', word) else f'"{word}"'


def human_bytes(count: float) -> str:
    for unit in ("B", "KB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" or count >= 100 else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def human_time(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)
