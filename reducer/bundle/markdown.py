"""Put anyone's text into Markdown so that it stays text."""

from __future__ import annotations

import re
import sys

from reducer.system import templates


def render(name: str, /, **values: object) -> str:
    """Render a Markdown template. It reaches this module's functions as `md`."""
    return templates.render(name, md=sys.modules[__name__], **values).strip()


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    text = " ".join(text.split())
    pad = " " if "`" in text else ""
    return f"{_ticks(text, 1)}{pad}{text}{pad}{_ticks(text, 1)}"


def block(text: str, language: str = "") -> str:
    return f"{_ticks(text, 3)}{language}\n{text.strip(chr(10))}\n{_ticks(text, 3)}"


def escape(text: str) -> str:
    """Markup, HTML, mentions and table bars all lose their meaning. An underscore inside a word has none."""
    text = re.sub(r"[\\`*|~]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"(?<!\w)([@#])(?=\w)", "\\1<!-- -->", text)


def cell_code(text: str) -> str:
    """Like `code`, for a table: there a bar ends the cell even inside backticks."""
    return code(text).replace("|", "\\|")


def link_text(text: str) -> str:
    return re.sub(r"(?<!\\)[\[\]]", r"\\\g<0>", escape(text))


def clipped(text: str, lines: int, width: int = 400) -> str:
    all_lines = text.strip("\n").splitlines()
    kept = [line if len(line) <= width else f"{line[:width]} [...]" for line in all_lines[:lines]]
    if len(all_lines) > lines:
        kept.append(f"[{len(all_lines) - lines} more lines]")
    return "\n".join(kept)
