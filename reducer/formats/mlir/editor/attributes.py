"""Which attributes an op can do without."""

from __future__ import annotations

import re
from typing import Any

from . import ops

# An ONNX op's attributes and opset are its meaning, though no verifier asks for them. Those of a function are
# here so that it need not be printed.
_MEANING = re.compile(r"torch\.onnx\.|torch\.onnx_meta\.opset|(sym_name|sym_visibility|function_type)$")
_ANNOTATION = re.compile(r"\w+\.|(arg|res)_attrs")


class Optional:
    """The answer for a kind of op and a name is found once."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], bool] = {}

    def of(self, op: Any) -> list[str]:
        return [name for name in ops.attribute_names(op) if self._is_optional(op, name)]

    def _is_optional(self, op: Any, name: str) -> bool:
        if _MEANING.match(name):
            return False
        if _ANNOTATION.match(name):
            return True
        if (op.name, name) not in self._known:
            self._known[op.name, name] = not _is_property(op, name) and _verifies_without(op, name)
        return self._known[op.name, name]


def _is_property(op: Any, name: str) -> bool:
    """The generic form has an op's own attributes in <{ }>, and the annotations of others after that."""
    printed = op.get_asm(
        print_generic_op_form=True, large_elements_limit=1, use_local_scope=True, assume_verified=True
    )
    own = re.search(r"<\{(.*)\}>", printed.partition("\n")[0])
    return own is not None and re.search(rf"(^|, ){re.escape(name)}( = |, |$)", own[1]) is not None


def _verifies_without(op: Any, name: str) -> bool:
    """Some dialects keep their own attributes among the annotations."""
    value = op.attributes[name]
    del op.attributes[name]
    verifies = not ops.complaint(op)
    op.attributes[name] = value
    return verifies
