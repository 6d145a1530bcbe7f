"""Edits of which ops and symbols there are, and of how they connect."""

from __future__ import annotations

from typing import Any

from iree.compiler import ir

from . import inference, literals, ops
from .index import ID, Index, argument_names, name_arguments


def edit(index: Index, plan: dict[str, Any]) -> None:
    values = dict(index.values)
    _drop_attributes(index, plan["attributes"])
    for name, source in plan["aliases"].items():
        values[name].replace_all_uses_with(values[source])
    for name in (name for name in (*plan["arguments"], *plan["constants"]) if name in values):
        old = values[name]
        if name in plan["arguments"]:
            values[name] = _new_argument(old, name)
        elif ops.is_constant(op := ops.producer(old)) and literals.tokens(op) and plan["constants"][name]:
            literals.set_numbers(op, plan["constants"][name])
            continue
        else:
            values[name] = literals.new_constant(old.type, plan["constants"][name], op)
        old.replace_all_uses_with(values[name])
    for body, results in plan["results"].items():
        function, _, number = body.partition("/")
        block = ops.blocks(index.ops[function])[int(number)]
        ops.with_operands(ops.terminator(block), [values[name] for name in results])
    erase(index.module, {*plan["removed"], *plan["symbols"]})


def _drop_attributes(index: Index, dropped: list[tuple[str, str]]) -> None:
    # An op's own attribute, which has no dialect's prefix, may decide the shape of its result.
    reshaped = {name for name, attribute in dropped if "." not in attribute and "_attrs" not in attribute}
    before = inference.types_now(index) if reshaped else {}
    for name, attribute in dropped:
        holder = index.module if name == "module" else index.ops.get(name)
        if holder is not None and attribute in holder.attributes:
            del holder.attributes[attribute]
    if reshaped:
        inference.refresh(index, before, reshaped)


def _new_argument(like: Any, name: str) -> Any:
    function = ops.function_of(ops.producer(like))
    name_arguments(function, [*argument_names(function), name])
    return ops.blocks(function)[0].add_argument(like.type, ir.Location.unknown())


def erase(module: Any, removed: set[str]) -> None:
    """Erase these ops and all unused constants. Readers go before what they read."""
    for op in reversed(list(ops.walk(module))):
        unused, is_removed = all(map(ops.is_unused, op.results)), ops.string(op, ID) in removed
        if is_removed and not unused:
            raise ops.Refused(f"{op.name} is still in use")
        if unused and (is_removed or ops.is_constant(op)):
            op.erase()


def settle(module: Any, had_entry: bool, called_before: set[str]) -> None:
    """Drop what the edits have left unused, and keep a public entry point if there was one."""
    if had_entry:
        _keep_an_entry(module)
    called = ops.referenced_symbols(module)
    for op in ops.children(module):
        name = ops.string(op, "sym_name")
        if name in called:
            continue
        if (op.name == "util.global" and "device" not in str(op.attributes["type"])) or (
            op.name in ops.FUNCTIONS and name in called_before and not ops.is_public(op)
        ):
            op.erase()
        elif op.name in ops.FUNCTIONS and ops.blocks(op):
            _drop_unused_arguments(op)


def has_entry(module: Any) -> bool:
    return any(op.name in ops.FUNCTIONS and ops.is_public(op) for op in ops.children(module))


def _keep_an_entry(module: Any) -> None:
    """Where no public function does anything, make a function that nothing calls the entry."""
    functions = [op for op in ops.children(module) if op.name in ops.FUNCTIONS and ops.blocks(op)]
    public = [op for op in functions if ops.is_public(op)]
    if any(len(ops.children(op)) > 1 for op in public):
        return
    called = ops.referenced_symbols(module)
    uncalled = [op for op in functions if op not in public and ops.string(op, "sym_name") not in called]
    if not uncalled:
        if functions and not public:
            raise ops.Refused("no function can be the entry")
        return
    for op in public:
        op.erase()
    del uncalled[0].attributes["sym_visibility"]


def _drop_unused_arguments(function: Any) -> None:
    block, names = ops.blocks(function)[0], argument_names(function)
    for position in reversed(range(len(block.arguments))):
        if ops.is_unused(block.arguments[position]):
            block.erase_argument(position)
            del names[position : position + 1]
    name_arguments(function, names)
    ops.declare_signature(function)


def unnest(module: Any) -> None:
    """Put the functions of a module's executables in place of all else, each with its target."""
    old = ops.children(module)
    variants = [op for op in ops.walk(module) if op.name == "hal.executable.variant"]
    if not variants:
        raise ops.Refused("there is no executable")
    for variant in variants:
        for inner in (op for op in ops.children(variant) if op.name == "builtin.module"):
            for op in ops.children(inner):
                if op.name in ops.FUNCTIONS:
                    op.attributes["hal.executable.target"] = variant.attributes["target"]
                op.move_before(old[0])
    for op in old:
        op.erase()
