"""The ops at the top of a module, in the text that IREE prints."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

_MODULE = re.compile(r"(.*?^module\b[^\n]*\n)(.*?)(^\}.*)", re.M | re.S)
_OP_START = re.compile(r"^(?=  [^\s^})])", re.M)


@dataclass(frozen=True)
class ModuleText:
    head: str  # the aliases, and the line that opens the module
    ops: tuple[str, ...]
    tail: str

    @classmethod
    def of(cls, ir: str) -> ModuleText:
        found = _MODULE.fullmatch(ir)
        if found is None:
            return cls(ir, (), "")
        return cls(found[1], tuple(filter(None, _OP_START.split(found[2]))), found[3])

    def with_ops(self, ops: Iterable[str]) -> ModuleText:
        return replace(self, ops=tuple(ops))

    @property
    def executables(self) -> list[int]:
        return [at for at, op in enumerate(self.ops) if op.startswith("  hal.executable ")]

    def __str__(self) -> str:
        return self.head + "".join(self.ops) + self.tail
