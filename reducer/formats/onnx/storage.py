"""What loading changes in a model, and how writing puts it back.

In memory each value has a name of its own, all text is UTF-8, and small tensors are inside the model. A
tool may fail on just what the file had instead. So it is given that again, until an edit or a step of a
repair takes it away.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace

from google.protobuf import descriptor_pb2
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from onnx import ModelProto

from reducer.core.repairs import RuleInfo
from reducer.formats.onnx import protos

SHARED, RAW, EXTERNAL = "unique-names", "readable-names", "inline-small-tensors"
RULES = tuple(
    RuleInfo(name, description, is_local=False, is_plain=True, avoids=avoids)
    for name, description, avoids in (
        (SHARED, "Give each value in a branch or a body a name of its own.", "one name for two values"),
        (RAW, "Write names that are not UTF-8 with escapes.", "a name that is not UTF-8"),
        (EXTERNAL, "Store small tensors inside the model.", "a small tensor in external data"),
    )
)
_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f])")


@dataclass(frozen=True)
class Storage:
    namesakes: tuple[tuple[str, ...], ...] = ()  # values that are all written with the first one's name
    shadows: bool = False  # the file gives a value in a body the name of one that the body can read
    has_raw_bytes: bool = False  # the escapes in names stand for bytes
    external: tuple[str, ...] = ()  # the small tensors that are written to the data file

    @property
    def places(self) -> dict[str, list[str]]:
        """Where each of `RULES` that has something to take away would do so."""
        found = {
            SHARED: [group[0] for group in self.namesakes],
            RAW: ["the model"] * self.has_raw_bytes,
            EXTERNAL: list(self.external),
        }
        return {rule: places for rule, places in found.items() if places}

    def without(self, rules: Collection[str]) -> Storage:
        return Storage(
            () if SHARED in rules else self.namesakes,
            self.shadows and SHARED not in rules,
            self.has_raw_bytes and RAW not in rules,
            () if EXTERNAL in rules else self.external,
        )

    def within(self, model: ModelProto, renamed: Mapping[str, str] | None = None) -> Storage:
        """Return what is left of this in an edited model, whose values may have been `renamed`."""
        if not self.places:
            return self
        present = {name for scope in protos.scopes(model) for name in protos.defined(scope)}

        def left(names: tuple[str, ...]) -> tuple[str, ...]:
            now = (renamed.get(name) for name in names) if renamed else names
            return tuple(name for name in now if name and name in present)

        return replace(
            self,
            namesakes=tuple(group for group in map(left, self.namesakes) if len(group) > 1),
            has_raw_bytes=self.has_raw_bytes and bool(_ESCAPE.search(model.SerializeToString())),
            external=left(self.external),
        )

    def with_shared_names(self, model: ModelProto) -> ModelProto:
        """Return the model with its values named as in the file, wherever that leaves them apart."""
        if not self.namesakes:
            return model
        written, model = {name: group[0] for group in self.namesakes for name in group[1:]}, deepcopy(model)

        def restore(scope: protos.Scope, outer: frozenset[str]) -> None:
            taken = protos.read(scope).union(*map(protos.defined, protos.scopes(scope)))
            taken |= set() if self.shadows else outer
            new = {written[name]: name for name in protos.defined(scope) if name in written}
            protos.rename_values(scope, {name: old for old, name in new.items() if old not in taken})
            restore_bodies(scope, outer)

        def restore_bodies(scope: protos.Scope, outer: frozenset[str]) -> None:
            for body, visible in _bodies(scope, outer):
                restore(body, visible)

        restore_bodies(model.graph, frozenset())  # runs are fed and read by the names in the main graph
        for function in model.functions:
            restore(function, frozenset())
        return model


def has_shadows(scope: protos.Scope, outer: frozenset[str] = frozenset()) -> bool:
    inner = (has_shadows(body, visible) for body, visible in _bodies(scope, outer))
    return not outer.isdisjoint(protos.defined(scope)) or any(inner)


def _bodies(scope: protos.Scope, outer: frozenset[str]) -> Iterator[tuple[protos.Scope, frozenset[str]]]:
    """Yield each body with the names that it can read. Those of its own node's results are not among them."""
    own, later = set(protos.defined(scope)), {name for node in scope.node for name in node.output}
    for node in scope.node:
        for _, body in protos.bodies_of(node):
            yield body, outer.union(own - later)
        later.difference_update(node.output)


def restore_raw_bytes(message: Message) -> None:
    """Undo `names.make_readable`. protobuf takes such text only by parsing it."""
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for inner in [value] if isinstance(value, Message) else value:
                restore_raw_bytes(inner)
        elif field.type == field.TYPE_STRING:
            texts = [value] if isinstance(value, str | bytes) else list(value)
            message.ClearField(field.name)
            message.MergeFromString(b"".join(_on_the_wire(field, text) for text in texts))


def _on_the_wire(field: FieldDescriptor, text: str | bytes) -> bytes:
    """Any message with a field of bytes gives the length and the content. The tag is that of `field`."""
    escaped = text.encode() if isinstance(text, str) else text
    raw = _ESCAPE.sub(lambda found: bytes.fromhex(found[1].decode()), escaped)
    tag = descriptor_pb2.UninterpretedOption(positive_int_value=field.number << 3 | 2).SerializeToString()
    return bytes(tag[1:] + descriptor_pb2.UninterpretedOption(string_value=raw).SerializeToString()[1:])
