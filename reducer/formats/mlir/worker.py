"""worker.py: read the module that request.json names, edit it if asked, and describe it in answer.json.

An edited module is verified and written to edited.mlir. This runs on the bindings of any IREE release since
July 2024, so it keeps to what they all have.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from iree.compiler import ir

ID = "reduce.id"  # marks each op while the module is edited
FUNCTIONS = ("func.func", "util.func")
TERMINATOR = re.compile(r"(return|yield|terminator|condition|_end|\.br|\.cond_br|in_parallel)$")
CONSTANT = re.compile(r"(\.constant(\.\w+)?|\.const|\.literal)$")
SHAPE_QUERIES = ("onnx.Shape", "onnx.Size", "tensor.dim", "torch.aten.size.int", "torch.aten.size")
# The regions of the other linalg ops are implied by their names.
OPEN_LINALG = ("linalg.generic",)
# An ONNX op's attributes and opset are its meaning, though no verifier asks for them.
OPTIONAL_ATTRIBUTE = re.compile(r"(?!torch\.onnx\.|torch\.onnx_meta\.opset)\w+\.|(arg|res)_attrs")
HEAVY_ELEMENTS = 64


def walk(op: Any) -> Iterator[Any]:
    for block in blocks(op):
        for inner in operations(block):
            yield inner
            yield from walk(inner)


def blocks(op: Any) -> list[Any]:
    return [block for region in op.regions for block in region.blocks]


def operations(block: Any) -> list[Any]:
    return [op.operation for op in block.operations]


def attribute_names(op: Any) -> list[str]:
    return [op.attributes[index].name for index in range(len(op.attributes))]


def string(op: Any, name: str) -> str:
    return str(ir.StringAttr(op.attributes[name]).value) if name in op.attributes else ""


def kind(op: Any) -> str:
    return string(op, "name") if op.name == "torch.operator" else str(op.name)


def is_constant(op: Any) -> bool:
    return (
        len(op.operands) == 0
        and len(op.results) == 1
        and (kind(op) == "onnx.Constant" or op.name == "util.global.load" or bool(CONSTANT.search(op.name)))
    )


def static_elements(type_: Any) -> int | None:
    found = re.match(r"!torch\.vtensor<\[([\d,]*)\]|tensor<((?:\d+x)*)[a-z]", str(type_))
    if found is None:
        return None
    count = 1
    for size in re.findall(r"\d+", found[1] or found[2] or ""):
        count *= int(size)
    return count


def is_heavy(op: Any) -> bool:
    """A constant whose numbers are many, or are kept elsewhere: in a resource, a global or a parameter."""
    if (static_elements(op.results[0].type) or 0) <= HEAVY_ELEMENTS:
        return False
    for name in attribute_names(op):
        try:
            return not ir.DenseElementsAttr(op.attributes[name]).is_splat
        except (ValueError, TypeError):
            continue
    return True


def referenced_symbols(module: Any) -> set[str]:
    names: set[str] = set()
    for op in walk(module):
        for name in attribute_names(op) if not is_constant(op) or op.name == "util.global.load" else ():
            if name not in ("initial_value", "value"):
                names.update(
                    found.strip('"') for found in re.findall(r'@("[^"]*"|[\w$.-]+)', str(op.attributes[name]))
                )
    return names


class Index:
    """Names for a module's ops, blocks and values, from ids given in the order of a walk."""

    def __init__(self, module: Any, ids: list[str] | None) -> None:
        self.module = module
        found = list(walk(module))
        self.ids = ids if ids and len(ids) == len(found) else [f"o{number}" for number in range(len(found))]
        self.ops = dict(zip(self.ids, found, strict=True))
        self.op_ids = {op: name for name, op in self.ops.items()}
        self.values: dict[str, Any] = {}
        arguments = 0
        for name, op in self.ops.items():
            self.values.update({f"{name}#{number}": value for number, value in enumerate(op.results)})
            for number, block in enumerate(blocks(op)):
                for position, value in enumerate(block.arguments):
                    is_input = op.name in FUNCTIONS and number == 0
                    self.values[f"arg{arguments}" if is_input else f"{name}/{number}%{position}"] = value
                    arguments += is_input
        self.value_names = {hash(value): name for name, value in self.values.items()}
        self.called = referenced_symbols(module)

    def names(self, values: Any) -> list[str]:
        return [self.value_names[hash(value)] for value in values]

    def is_open(self, function: Any) -> bool:
        """Whether the signature may change: a top-level function that nothing calls."""
        top = function.parent == self.module and len(blocks(function)) == 1
        return bool(top and string(function, "sym_name") not in self.called)


class Description:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.values: list[list[Any]] = []
        self.bodies: list[list[Any]] = []
        self.heavy: list[str] = []
        self.known: set[str] = set()
        self.entry: str | None = None
        for name, op in index.ops.items():
            if op.name in FUNCTIONS or op.name == "util.initializer":
                is_open = op.name in FUNCTIONS and index.is_open(op)
                is_entry = is_open and self.entry is None and string(op, "sym_visibility") != "private"
                self.entry = string(op, "sym_name") if is_entry else self.entry
                for number, block in enumerate(blocks(op)):
                    self.block(block, f"{name}/{number}", None, is_open, "input" if is_entry else "parameter")

    def block(self, block: Any, body: str, owner: str | None, is_open: bool, role: str) -> None:
        index = self.index
        for name, value in zip(index.names(block.arguments), block.arguments, strict=True):
            self.values.append([name, str(value.type), role, body, None, False])
        inside = operations(block)
        results = index.names(inside.pop().operands) if inside and self.ends(inside[-1]) else []
        ops = []
        for op in inside:
            name, inputs, outputs = index.op_ids[op], index.names(op.operands), index.names(op.results)
            if is_constant(op):
                self.constant(op, outputs[0], body)
                continue
            hidden = op.name.startswith("linalg.") and op.name not in OPEN_LINALG
            inner = [] if hidden else [f"{name}/{number}" for number in range(len(blocks(op)))]
            for inner_name, inner_block in zip(inner, blocks(op), strict=False):
                self.block(inner_block, inner_name, name, False, "parameter")
            static = kind(op) in SHAPE_QUERIES and static_elements(op.operands[0].type) is not None
            if static or (inputs and not inner and self.known.issuperset(inputs)):
                self.known.update(outputs)
            for output, value in zip(outputs, op.results, strict=True):
                self.values.append([output, str(value.type), "result", body, name, output in self.known])
            place = re.search(r'"([^"]*)":(\d+):(\d+)', str(op.location))
            location = ":".join(place.groups()) if place else ""
            label = f"line {place[2]}" if place else name
            ops.append([name, kind(op).removeprefix("onnx."), inputs, outputs, inner, label, location])
        self.bodies.append([body, ops, results, owner, is_open])

    def ends(self, op: Any) -> bool:
        return bool(TERMINATOR.search(op.name)) and not len(op.regions)

    def constant(self, op: Any, name: str, body: str) -> None:
        heavy = is_heavy(op)
        if heavy:
            self.heavy.append(name)
        elif op.name != "util.global.load":
            self.known.add(name)
        self.values.append([name, str(op.results[0].type), "constant", body, None, name in self.known])

    def answer(self) -> dict[str, Any]:
        index = self.index
        top = [op for block in blocks(index.module) for op in operations(block)]
        holders = {"module": index.module, **index.ops}
        attributes = [
            [name, attribute]
            for name, op in holders.items()
            for attribute in attribute_names(op)
            if OPTIONAL_ATTRIBUTE.match(attribute) and not is_constant(op)
        ]
        return {
            "ids": index.ids,
            "values": self.values,
            "bodies": self.bodies,
            "heavy": self.heavy,
            "entry": self.entry,
            "executable": bool(top) and all(op.name == "hal.executable" for op in top),
            "symbols": [index.op_ids[op] for op in top],
            "names": [string(op, "sym_name") for op in holders.values() if "sym_name" in op.attributes],
            "attributes": attributes,
            "clutter": len(index.ops) + len(attributes),
        }


def splat(value: Any, before: Any) -> Any:
    """A constant of ones with the type of `value`."""
    spelling = str(value.type)
    torch = re.fullmatch(r"!torch\.vtensor<\[([\d,]*)\], ?(\w+)>", spelling)
    if torch:
        spelling = f"tensor<{''.join(size + 'x' for size in torch[1].split(',') if size)}{torch[2]}>"
    element = re.split(r"(?<=\d)x|<", spelling)[-1].rstrip(">")
    one = "true" if element == "i1" else "1.0" if re.match("b?f", element) else "1"
    literal = (
        f"dense<{one}> : {spelling}" if "<" in spelling else one if one == "true" else f"{one} : {spelling}"
    )
    op = ir.Operation.create(
        "torch.vtensor.literal" if torch else "arith.constant",
        results=[value.type],
        attributes={"value": ir.Attribute.parse(literal)},
        ip=ir.InsertionPoint(before),
    )
    return op.results[0]


def enclosing_function(op: Any) -> Any:
    while op.name not in FUNCTIONS:
        op = op.parent
    return op


def is_unused(value: Any) -> bool:
    return next(iter(value.uses), None) is None


def edit(index: Index, plan: dict[str, Any]) -> None:
    values = dict(index.values)
    for name, op in index.ops.items():
        op.attributes[ID] = ir.StringAttr.get(name)
    for name, attribute in plan["attributes"]:
        holder = index.module if name == "module" else index.ops.get(name)
        if holder is not None and attribute in holder.attributes:
            del holder.attributes[attribute]
    for name, source in plan["aliases"].items():
        values[name].replace_all_uses_with(values[source])
    for name in (name for name in plan["arguments"] + plan["splats"] if name in values):
        old, op = values[name], index.ops[name.partition("#")[0]]
        if name in plan["arguments"]:
            values[name] = blocks(enclosing_function(op))[0].add_argument(old.type, ir.Location.unknown())
        else:
            values[name] = splat(old, op)
        old.replace_all_uses_with(values[name])
    functions = [index.ops[body.partition("/")[0]] for body in plan["results"]]
    for function, results in zip(functions, plan["results"].values(), strict=True):
        end = operations(blocks(function)[0])[-1]
        ir.Operation.create(end.name, operands=[values[name] for name in results], ip=ir.InsertionPoint(end))
        end.erase()
    erase(index, set(plan["removed"]))
    for function in functions:
        update_signature(function)
    top = [op for block in blocks(index.module) for op in operations(block)]
    for op in top:
        if string(op, ID) in plan["symbols"]:
            op.erase()
    drop_unused_globals(index.module)


def erase(index: Index, removed: set[str]) -> None:
    """Readers go before what they read. An op that is still read means a wrong plan, not a crash."""
    for op in reversed(list(walk(index.module))):
        unused = all(map(is_unused, op.results))
        if string(op, ID) in removed and not unused:
            sys.exit(f"{op.name} is still in use")
        if unused and (string(op, ID) in removed or is_constant(op)):
            op.erase()


def drop_unused_globals(module: Any) -> None:
    wanted = referenced_symbols(module)
    for op in [op for block in blocks(module) for op in operations(block)]:
        if (
            op.name == "util.global"
            and string(op, "sym_name") not in wanted
            and "device" not in str(op.attributes["type"])
        ):
            op.erase()


def update_signature(function: Any) -> None:
    block = blocks(function)[0]
    for position in reversed(range(len(block.arguments))):
        if is_unused(block.arguments[position]):
            block.erase_argument(position)
    results = [value.type for value in operations(block)[-1].operands]
    signature = ir.TypeAttr.get(ir.FunctionType.get([value.type for value in block.arguments], results))
    if signature != function.attributes["function_type"]:
        function.attributes["function_type"] = signature
        for name in ("arg_attrs", "res_attrs", "tied_operands", "iree.reflection"):
            if name in function.attributes:
                del function.attributes[name]


def with_plain_names(data: bytes, module: Any) -> bytes:
    """Return a printed module whose functions, globals and resources have short names that say nothing."""
    top = [op for block in blocks(module) for op in operations(block)]
    own = [op for op in top if (op.name in FUNCTIONS and blocks(op)) or op.name == "util.global"]
    entry = next(
        (op for op in own if op.name in FUNCTIONS and string(op, "sym_visibility") != "private"), None
    )
    symbols = {string(op, "sym_name"): "main" if op is entry else f"f{n}" for n, op in enumerate(own)}
    if "sym_name" in module.attributes:
        symbols.setdefault(string(module, "sym_name"), "module")
    resources: dict[bytes, bytes] = {}

    def symbol(found: re.Match[bytes]) -> bytes:
        new = symbols.get(found[1].strip(b'"').decode(errors="replace"))
        return b"@" + new.encode() if new else found[0]

    def resource(found: re.Match[bytes]) -> bytes:
        return found[1] + resources.setdefault(found[2], b"c%d" % len(resources))

    data = re.sub(rb'@("[^"]*"|[\w$.-]+)', symbol, data)
    data = re.sub(rb'(dense_resource<)(?!__elided__)("[^"]*"|[^>]*)', resource, data)
    return re.sub(rb'(?m)^( +)("[^"]*"|[\w$.-]+)(?=: "0x)', resource, data)


def take_ids(module: Any, taken: list[str]) -> list[str]:
    """Remove the marks; an op without one is new, and gets a new id."""
    number = max((int(name[1:]) for name in taken), default=0)
    ids = []
    for op in walk(module):
        number += 1
        ids.append(string(op, ID) or f"o{number}")
        if ID in op.attributes:
            del op.attributes[ID]
    return ids


def main() -> None:
    request = json.loads(Path("request.json").read_text(encoding="utf-8"))
    data = Path(request["source"]).read_bytes()
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        try:
            module = ir.Module.parse(data)
            index = Index(module.operation, request.get("ids"))
            if "edit" in request:
                locations = b" loc(" in data and "locations" not in request["edit"]["tidy"]
                edit(index, request["edit"])
                ids = take_ids(module.operation, index.ids)
                module.operation.verify()
                data = module.operation.get_asm(
                    binary=True, enable_debug_info=locations, assume_verified=True
                )
                if "names" in request["edit"]["tidy"]:
                    data = with_plain_names(data, module.operation)
                Path("edited.mlir").write_bytes(data.rstrip() + b"\n")
                edited = ir.Module.parse(data)  # for the lines that the compiler's messages will name
                index = Index(edited.operation, ids)
        except ir.MLIRError as error:
            sys.exit(str(error))
        Path("answer.json").write_text(json.dumps(Description(index).answer()), encoding="utf-8")


if __name__ == "__main__":
    main()
