"""The globals and constants whose numbers are in a parameter archive."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from iree.compiler import ir

from . import literals, ops, spelling
from .index import Index


def described(index: Index) -> Iterator[list[Any]]:
    """Yield for each its op, its scope, its key, its type, and the values that have its numbers."""
    loads: dict[str, list[str]] = {}
    for op in index.ops.values():
        if op.name == "util.global.load":
            symbol = ops.symbol_name(str(op.attributes["global"]).removeprefix("@"))
            loads.setdefault(symbol, []).extend(index.names(op.results))
    for name, op in index.ops.items():
        holder = literals.holder(op)
        if holder is None or _holds_numbers(op, holder):
            continue
        printed = str(op.attributes[holder])
        if found := re.search(spelling.PARAMETER, printed):
            scope, key = ops.symbol_name(found[2] or ""), ops.symbol_name(found[3])
            values = index.names(op.results) or loads.get(ops.string(op, "sym_name"), [])
            yield [name, scope, key, printed.rpartition(" : ")[2], values]


def _holds_numbers(op: Any, attribute: str) -> bool:
    """The kinds of attribute that hold numbers have classes of their own, and are dear to print."""
    return type(op.attributes[attribute]) is not ir.Attribute
