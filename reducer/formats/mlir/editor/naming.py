"""Take the author's names out of a printed module."""

from __future__ import annotations

import re
from typing import Any

from . import ops, spelling

_NESTED = (*ops.FUNCTIONS, "util.global", ".executable.export")


def with_plain_names(data: bytes, module: Any) -> bytes:
    """Return a printed module whose functions, globals and resources have short names that say nothing."""
    top = ops.children(module)
    own = [op for op in top if (op.name in ops.FUNCTIONS and ops.blocks(op)) or op.name == "util.global"]
    entry = next((op for op in own if op.name in ops.FUNCTIONS and ops.is_public(op)), None)
    symbols = {ops.string(op, "sym_name"): "main" if op is entry else f"f{n}" for n, op in enumerate(own)}
    for op in ops.walk(module):
        is_nested = op.name.endswith(_NESTED) and op.parent != module
        is_declaration = op.name in ops.FUNCTIONS and not ops.blocks(op)
        if (is_nested or op.name.endswith(".executable")) and not is_declaration:
            symbols.setdefault(ops.string(op, "sym_name"), f"f{len(symbols)}")
    if "sym_name" in module.attributes:
        symbols.setdefault(ops.string(module, "sym_name"), "module")
    resources: dict[bytes, bytes] = {}

    def symbol(found: re.Match[bytes]) -> bytes:
        new = symbols.get(ops.symbol_name(found[1].decode(errors="replace")))
        return b"@" + new.encode() if new else found[0]

    def resource(found: re.Match[bytes]) -> bytes:
        return found[1] + resources.setdefault(found[2], b"c%d" % len(resources))

    data = re.sub(ops.SYMBOL.encode(), symbol, data)
    data = re.sub(rb'(dense_resource<)(?!__elided__)("[^"]*"|[^>]*)', resource, data)
    return re.sub(rb'(?m)^( +)("[^"]*"|[\w$.-]+)(?=: "0x)', resource, data)


def with_plain_parameters(data: bytes) -> bytes:
    """Return a printed module whose parameters have numbers for keys. The importer's own scope stays."""
    scopes: dict[bytes, bytes] = {b'"model"': b'"model"'}
    keys: dict[bytes, bytes] = {}

    def parameter(found: re.Match[bytes]) -> bytes:
        start, scope, key = found.groups()
        if scope:
            start += scopes.setdefault(scope, b'"s%d"' % len(scopes)) + b"::"
        return bytes(start + keys.setdefault(key, b'"p%d"' % len(keys)))

    return re.sub(spelling.PARAMETER.encode(), parameter, data)
