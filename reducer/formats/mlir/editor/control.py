"""Edits of calls, branches and loops. They go by the types of an op's lists, and so suit any dialect."""

from __future__ import annotations

import graphlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from iree.compiler import ir

from . import literals, ops, spelling
from .index import Index, run_passes_keeping_ids

_BRANCH = "cf.cond_br"


def hoistable(index: Index) -> Iterator[tuple[str, str]]:
    """Yield each op with a body that could take its place: a callee, a region or a branch."""
    for name, op in index.ops.items():
        if op.name in ops.CALLS:
            yield name, "callee"
        elif op.name == _BRANCH:
            yield from ((name, "true"), (name, "false"))
        elif _is_control_flow(op):
            for number, block in enumerate(ops.blocks(op)):
                if _arguments_for(op, block) is not None:
                    yield name, f"{name}/{number}"


def _is_control_flow(op: Any) -> bool:
    regions = list(op.regions)
    is_plain = all(len(region.blocks) <= 1 for region in regions)
    return bool(regions) and is_plain and "sym_name" not in op.attributes and op.name != "builtin.module"


def _counterparts(wanted: Any, offered: Any) -> list[Any]:
    """Return an offered value of the same type for each wanted one, or None. Carried values come last."""
    offered, found = list(offered), []
    for distance, value in enumerate(reversed(list(wanted)), 1):
        at_same_place = offered[-distance:][:1] if distance <= len(offered) else []
        is_counter = str(value.type) == "index" and len(offered) > len(wanted) and distance == len(wanted)
        choices = offered if is_counter else [*at_same_place, *offered]  # a counter starts at the first bound
        found.append(next((other for other in choices if other.type == value.type), None))
    return found[::-1]


def _arguments_for(op: Any, block: Any) -> list[Any] | None:
    found = _counterparts(block.arguments, op.operands)
    return None if any(value is None for value in found) or ops.terminator(block) is None else found


def hoist(index: Index, bodies: Mapping[str, str]) -> None:
    """Put a body in the place of each of these ops. Inner ops go first, since an outer one may erase them."""
    branches = {name: body for name, body in bodies.items() if index.ops[name].name == _BRANCH}
    calls = [name for name in bodies if index.ops[name].name in ops.CALLS]
    regions = [name for name in bodies if name not in branches and index.ops[name].name not in ops.CALLS]
    _inline(index, calls)
    for name in reversed(regions):
        op = index.ops[name]
        _put_in_place(op, ops.blocks(op)[int(bodies[name].rpartition("/")[2])])
    if branches and not (calls or regions):  # else some may be gone, so they wait for an edit of their own
        _take_branches(index.module, [(index.ops[name], body) for name, body in branches.items()])


def _inline(index: Index, calls: Sequence[str]) -> None:
    """Callers go first, and a function's only call takes its ops with no copy. So each op moves once."""
    functions = {ops.string(op, "sym_name"): op for op in index.functions().values()}
    every = [op for op in index.ops.values() if op.name in ops.CALLS]
    counts = Counter(map(ops.callee, every))
    for call in _callers_first(every, [index.ops[name] for name in calls]):
        name = ops.callee(call) or ""
        function = functions.get(name)
        if function is None or len(ops.blocks(function)) != 1 or function == ops.function_of(call):
            raise ops.Refused("the callee is not one block")
        if counts[name] > 1 or ops.is_public(function) or len(calls) == 1:
            function = function.clone(ir.InsertionPoint(function)).operation
            counts.update(ops.callee(op) for op in ops.walk(function) if op.name in ops.CALLS)
        _put_in_place(call, ops.blocks(function)[0])
        function.erase()
        counts[name] -= 1


def _callers_first(every: Sequence[Any], calls: Sequence[Any]) -> list[Any]:
    order: graphlib.TopologicalSorter[str | None] = graphlib.TopologicalSorter()
    for call in every:
        order.add(ops.callee(call), ops.string(ops.function_of(call), "sym_name"))
    try:
        place = {name: position for position, name in enumerate(order.static_order())}
    except graphlib.CycleError:
        return list(calls)
    return sorted(calls, key=lambda call: place[ops.callee(call)])


def _put_in_place(op: Any, block: Any) -> None:
    """The block runs once, in place of the op."""
    for argument, value in zip(block.arguments, _arguments_for(op, block) or (), strict=True):
        is_counter = str(argument.type) == "!torch.int" and op.name not in ops.CALLS
        argument.replace_all_uses_with(literals.new_constant(value.type, "0", op) if is_counter else value)
    *inside, end = ops.operations(block)
    for inner in inside:
        inner.move_before(op)
    for result, value in zip(op.results, _counterparts(op.results, end.operands), strict=True):
        if value is not None:
            result.replace_all_uses_with(value)
        elif not ops.is_unused(result):
            raise ops.Refused("the body does not give a result of the op")
    op.erase()


def _take_branches(module: Any, conditions: Sequence[tuple[Any, str]]) -> None:
    def returning_functions() -> int:
        return sum(any(inner.name in ops.RETURNS for inner in ops.children(op)) for op in ops.walk(module))

    before = returning_functions()
    for branch, condition in conditions:
        branch.operands[0] = literals.new_constant(branch.operands[0].type, condition, branch)
    run_passes_keeping_ids(module, "canonicalize")
    if returning_functions() < before:
        raise ops.Refused("the loop would never end")


def carried_values(index: Index) -> Iterator[str]:
    """Yield the results of branches and loops, and the arguments that have no result of their own."""
    for op in index.ops.values():
        if op.name == "linalg.generic":
            inputs = list(ops.blocks(op)[0].arguments)[: len(op.operands) - len(op.results)]
            yield from index.names(filter(ops.is_unused, inputs)) if len(op.results) else ()
        elif _is_control_flow(op) and not op.name.startswith("linalg."):
            ends = [ops.terminator(block) for block in ops.blocks(op)]
            if any(end is not None and _ends_with(end.operands, ops.types_of(op.results)) for end in ends):
                yield from index.names(op.results)
            if _has_own_arguments(op):
                yield from index.names(ops.blocks(op)[0].arguments)


def _has_own_arguments(op: Any) -> bool:
    """Return whether a loop carries other values than it returns, as scf.while may."""
    types = ops.types_of(op.operands)
    return types == ops.types_of(ops.blocks(op)[0].arguments) and types != ops.types_of(op.results)


def _ends_with(values: Any, types: Sequence[str]) -> bool:
    return bool(types) and ops.types_of(values)[-len(types) :] == list(types)


def drop_carried(value: Any) -> None:
    """Remove a value from each list that carries it. Its readers get its initial value."""
    op = ops.producer(value)
    if op is None and value.owner.owner.operation.name == "linalg.generic":
        _drop_generic_input(value.owner.owner.operation, ir.BlockArgument(value).arg_number)
        return
    is_result, op = op is not None, op or value.owner.owner.operation
    own, other = (op.results, op.operands) if is_result else (ops.blocks(op)[0].arguments, op.results)
    types, others = ops.types_of(own), ops.types_of(other) if _has_own_arguments(op) else None
    distance = len(types) - [hash(one) for one in own].index(hash(value))  # from the end

    def carries(values: Any) -> bool:
        is_the_other = others and len(others) > len(types) and _ends_with(values, others)
        return _ends_with(values, types) and not is_the_other

    def without(values: Any) -> list[Any]:
        return [one for at, one in enumerate(values) if not carries(values) or at != len(values) - distance]

    initial = op.operands[len(op.operands) - distance] if carries(op.operands) else None
    for block in ops.blocks(op):
        if (end := ops.terminator(block)) is not None:
            ops.with_operands(end, without(end.operands))
        if carries(block.arguments):
            position = len(block.arguments) - distance
            _detach(block.arguments[position], initial)
            block.erase_argument(position)
    if is_result:
        _detach(value, initial)
    if op.name.endswith(".while") and not _may_end(ops.blocks(op)[0]):
        raise ops.Refused("the loop would never start, or never end")
    _rebuild(op, without(op.operands), without(op.results) if is_result else list(op.results), {})


def _detach(carried: Any, initial: Any | None) -> None:
    if initial is not None:
        carried.replace_all_uses_with(initial)
    if not ops.is_unused(carried):
        raise ops.Refused("it is read, and has no initial value")


def _may_end(test: Any) -> bool:
    """Return whether a loop's condition depends on a value that the loop carries."""
    carried, end = {hash(value) for value in test.arguments}, ops.terminator(test)
    for op in ops.operations(test)[:-1]:
        if any(hash(value) in carried for one in (op, *ops.walk(op)) for value in one.operands):
            carried.update(map(hash, op.results))
    return end is None or hash(end.operands[0]) in carried


def _drop_generic_input(op: Any, position: int) -> None:
    maps = [one for at, one in enumerate(ir.ArrayAttr(op.attributes["indexing_maps"])) if at != position]
    inputs, outputs = map(int, re.findall(r"\d+", str(op.attributes["operandSegmentSizes"]))[1:])
    changed = {
        "indexing_maps": ir.ArrayAttr.get(maps),
        "operandSegmentSizes": ir.Attribute.parse(f"array<i32: {inputs - 1}, {outputs}>"),
    }
    ops.blocks(op)[0].erase_argument(position)
    _rebuild(op, [one for at, one in enumerate(op.operands) if at != position], list(op.results), changed)


def _rebuild(op: Any, operands: list[Any], results: list[Any], changed: dict[str, Any]) -> None:
    """Replace an op by one with these of its operands and results, and with its regions."""
    new = ir.Operation.create(
        op.name,
        [value.type for value in results],
        operands,
        ops.attributes_of(op) | changed,
        regions=len(op.regions),
        loc=op.location,
        ip=ir.InsertionPoint(op),
    )
    for old_region, new_region in zip(op.regions, new.regions, strict=True):
        for block in list(old_region.blocks):
            block.append_to(new_region)
    for old, value in zip(results, new.results, strict=True):
        old.replace_all_uses_with(value)
    op.erase()


def erase_dead_ops(module: Any, was_unused: set[int]) -> None:
    """Erase the ops with results that have lost their last reader."""
    for op in reversed(list(ops.walk(module))):
        results = list(op.results)
        is_plain = all(spelling.is_tensor(str(one.type)) or "<" not in str(one.type) for one in results)
        if (
            results
            and is_plain
            and all(ops.is_unused(one) and hash(one) not in was_unused for one in results)
        ):
            op.erase()
