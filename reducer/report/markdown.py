"""Put anyone's text into Markdown so that it stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    text = " ".join(text.split())
    pad = " " * ("`" in text)
    return f"{_ticks(text, 1)}{pad}{text}{pad}{_ticks(text, 1)}"


def block(text: str, language: str = "") -> str:
    return f"{_ticks(text, 3)}{language}\n{text.strip(chr(10))}\n{_ticks(text, 3)}"


def escape(text: str) -> str:
    """Markup, HTML, mentions and table bars all lose their meaning. An underscore inside a word has none."""
    text = re.sub(r"[\\`*|~]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"(?<!\w)([@#])(?=\w)", "\\1<!-- -->", text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def clipped(text: str, lines: int, width: int = 400) -> str:
    all_lines = text.strip("\n").splitlines()
    kept = [line if len(line) <= width else f"{line[:width]} [...]" for line in all_lines[:lines]]
    return "\n".join(kept + [f"[{len(all_lines) - lines} more lines]"] * (len(all_lines) > lines))
