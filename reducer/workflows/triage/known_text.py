"""Rewrite the text of the known file. Its tables are sorted, and none of the user's comments is lost."""

from __future__ import annotations

import bisect
import re
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import tomlkit
from tomlkit.items import Array

HEADING = re.compile(r"""^[ \t]*\[[ \t]*(["']?)(?P<name>[^"'\]\n]+?)\1[ \t]*\]""", re.M)
_AFTER_A_BLANK_LINE = re.compile(r"^[ \t]*\n(?:[ \t]*(?:#.*)?\n)*\Z", re.M)
_LAST_COMMENTS = re.compile(r"^(?:[ \t]*#.*\n)+\Z", re.M)
_STRING_OR_COMMENT = re.compile(
    r"""\"\"\"(?s:\\.|.)*?\"\"\"|'''(?s:.)*?'''|"(?:\\.|[^"\\])*"|'[^']*'|(#.*)"""
)


def rewritten(
    text: str, head: str, tables: Mapping[str, Mapping[str, Any]], old_names: Mapping[str, str]
) -> str:
    """Return the text with just these tables, in which a value of None stands for no such key.

    `head` is added above the first. `old_names` has the names in the text of those that are renamed.
    """
    top, blocks, end = _split(text)
    new = {
        name: _updated(blocks.get(old_names.get(name, name), f"[{name}]\n"), name, tables[name])
        for name in sorted(tables)
    }
    successors = {old_names.get(name, name): block for name, block in new.items()}
    orphans = []
    for name, block in blocks.items():
        lost = Counter(_comments(block)) - Counter(_comments(successors.get(name, "")))
        orphans += (
            ["\n".join([f"# From [{name}], on lines that are gone:", *lost.elements()])] if lost else []
        )
    parts = [top, head, *new.values(), end, *orphans]
    return "\n".join(part.strip("\n") + "\n" for part in parts if part.strip())


def _split(text: str) -> tuple[str, dict[str, str], str]:
    """Return what precedes the tables, each table with the comments above it, and the comments at the end."""
    text = text.rstrip("\n") + "\n"
    headings = list(HEADING.finditer(text))
    bounds = [0, *(found.start() for found in headings), len(text)]
    bodies, loose = [], []
    for start, end in pairwise(bounds):
        # Comments right below a table are its own, unless they are right above the next.
        found = _AFTER_A_BLANK_LINE.search(text, start, end)
        if found is None and end < len(text):
            found = _LAST_COMMENTS.search(text, start, end)
        cut = found.start() if found else end
        bodies.append(text[start:cut])
        loose.append(text[cut:end])
    blocks = {
        found["name"]: above + body for found, above, body in zip(headings, loose, bodies[1:], strict=False)
    }
    return bodies[0], blocks, loose[-1]


def _comments(text: str) -> list[str]:
    return [found[1].rstrip() for found in _STRING_OR_COMMENT.finditer(text) if found[1]]


def _updated(block: str, name: str, values: Mapping[str, Any]) -> str:
    heading = HEADING.search(block)
    assert heading is not None
    document = tomlkit.parse(block[: heading.start("name")] + name + block[heading.end("name") :])
    table: Any = document[name]
    for key, value in values.items():
        old = table.get(key)
        if value is None:
            table.pop(key, None)
        elif listed(old) == listed(value):
            continue
        elif key in ("models", "issues") and isinstance(old, Array) and old and value:
            _update_items(old, value, is_sorted=key == "models")
        else:
            table[key] = tomlkit.item(sorted(value)).multiline(True) if key == "models" else value
    return tomlkit.dumps(document)


def _update_items(items: Any, wanted: list[str], is_sorted: bool) -> None:
    """Change a list in place: each of its lines may have a comment."""
    for item in [one for one in wanted if one not in items]:
        items.insert(bisect.bisect(items, item) if is_sorted else len(items), item)
    for item in [one for one in items if one not in wanted]:
        items.remove(item)


def listed(value: object) -> object:
    """One item may stand without its brackets."""
    if isinstance(value, str):
        return [value] if value else []
    return value
