"""Tests of one pass, in the form of IREE's own."""

from __future__ import annotations

import contextlib
import difflib
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from reducer.core import Case, Flag, edits
from reducer.core.commands import Attachment
from reducer.core.flags import variables_of, words_of
from reducer.core.toolchain import Toolchain
from reducer.formats.mlir.format import MLIR
from reducer.formats.mlir.planning import UNNEST
from reducer.system.process import RunContext
from reducer.toolchains.iree import tracing
from reducer.toolchains.iree.modules import ModuleText
from reducer.toolchains.iree.passes import pipeline_flag
from reducer.toolchains.iree.replaying import Opt, PassFailed
from reducer.toolchains.iree.tracing import TracedPass

TEST = "pass_test.mlir"
_SHOWN_LINES, _SHOWN_WIDTH = 24, 300
_CONSTANT = re.compile(r"[-+] %(c|int)-?\d\w* = \S*constant")
_NUMBERED = re.compile(r"(%c-?\d+)\w*|[%^][\w$.-]+")  # a constant's name starts with its value


def test_file(program: str, flags: Iterable[Flag], ir: str) -> dict[str, bytes]:
    flags = list(flags)
    variables = [f"{name}={value}" for name, value in variables_of(flags).items()]
    words = [*(["env", *variables] if variables else []), program, *words_of(flags, "compile")]
    line = " ".join(re.sub(r"^'(--[\w-]+=)", r"\1'", shlex.quote(word)) for word in words)
    return {TEST: f"// RUN: {line} %s\n\n{ir}".encode()}


@dataclass(frozen=True)
class Runnable:
    opt: Opt
    traced: TracedPass

    def on(self, ir: str, context: RunContext) -> str:
        return self.opt.run(ir, tracing.pipeline_of([self.traced]), context, "--mlir-print-local-scope")

    def unnested(self) -> Runnable:
        scopes = self.traced.scopes[len(tracing.IN_EXECUTABLE) - 1 :]
        return replace(self, traced=replace(self.traced, scopes=scopes))


@dataclass(frozen=True)
class _Test:
    ir: str
    ours: Runnable
    theirs: Runnable | None  # the same pass in a good release

    def changes(self, context: RunContext) -> list[str]:
        """Return the lines that the pass changes, or those in which it differs from the good release."""
        if self.theirs:
            old = self.theirs.on(self.ir, context)
        else:
            old = self.ours.opt.printed(self.ir, context, "--mlir-print-local-scope")
        return _changed_lines(old, self.ours.on(self.ir, context))


def of_changes(
    ir: str, ours: Runnable, theirs: Runnable | None, toolchain: Toolchain, case: Case, context: RunContext
) -> Attachment | None:
    """Return the test of a pass that ends without an error. Raise PassFailed if it does not.

    The IR is that of a minimal reproducer, and only whole functions, globals and executables are taken out.
    With an op less, the pass may make the same changes, and rightly so.
    """
    test = _Test(ir, ours, theirs)
    if not (changes := test.changes(context)):
        return None

    def is_alike(other: _Test) -> bool:
        with contextlib.suppress(PassFailed):
            return _comparable(other.changes(context)) == _comparable(changes)
        return False

    test = next(filter(is_alike, _unnested(test, toolchain, context)), test)
    while simpler := next(filter(is_alike, _simpler(test)), None):
        test = simpler
    flags = [pipeline_flag(tracing.pipeline_of([test.ours.traced]))]
    flags += [Flag("compile", (word,)) for word in test.ours.opt.flags]
    flags += [flag for flag in case.flags if flag.kind == "env"]
    files = test_file("iree-opt", flags, test.ours.opt.printed(test.ir, context).strip() + "\n")
    return Attachment(files, _description(test), _shown(test.changes(context)))


def _unnested(test: _Test, toolchain: Toolchain, context: RunContext) -> Iterator[_Test]:
    """Yield the test with the functions of its executable at the top."""
    if test.ours.traced.scopes[: len(tracing.IN_EXECUTABLE)] == tracing.IN_EXECUTABLE:
        file = context.folder / "nested.mlir"
        file.write_text(test.ir, encoding="utf-8")
        if bare := MLIR.load(file, toolchain.environment).apply([edits.Canonicalise(UNNEST)]):
            yield _Test(bare.text(), test.ours.unnested(), test.theirs and test.theirs.unnested())


def _simpler(test: _Test) -> Iterator[_Test]:
    """Yield the test without the flags, the pass's options, the module's attributes or one of its ops."""
    ours, module = test.ours, ModuleText.of(test.ir)
    if ours.opt.flags:
        yield replace(test, ours=replace(ours, opt=replace(ours.opt, flags=())))
    if ours.traced.options:
        yield replace(test, ours=replace(ours, traced=replace(ours.traced, options="")))
    if (head := re.sub(r"(?m)^module .*", "module {", module.head)) != module.head:
        yield replace(test, ir=str(replace(module, head=head)))
    for at in reversed(range(len(module.ops))):
        yield replace(test, ir=str(module.with_ops([*module.ops[:at], *module.ops[at + 1 :]])))


def _changed_lines(old: str, new: str) -> list[str]:
    """Lines that differ only in the numbers of their values count only if no others differ."""
    before, after = ([line.strip() for line in ir.splitlines() if line.strip()] for ir in (old, new))
    keys = _comparable(before), _comparable(after)
    matcher = difflib.SequenceMatcher(
        None, *(keys if keys[0] != keys[1] else (before, after)), autojunk=False
    )
    changed: list[str] = []
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        if kind != "equal":
            changed += (f"- {line}" for line in before[start:end])
            changed += (f"+ {line}" for line in after[new_start:new_end])
    return changed


def _comparable(lines: Iterable[str]) -> list[str]:
    return [_NUMBERED.sub(lambda name: name[1] or "%", line) for line in lines]


def _shown(changes: list[str]) -> str:
    changes = [line for line in changes if not _CONSTANT.match(line)] or changes  # their uses name them
    shown = [line if len(line) <= _SHOWN_WIDTH else line[:_SHOWN_WIDTH] + " ..." for line in changes]
    if len(shown) > _SHOWN_LINES:
        shown[_SHOWN_LINES:] = [f"  ... and {len(shown) - _SHOWN_LINES} more lines"]
    return "\n".join(shown)


def _description(test: _Test) -> str:
    what = (
        "These lines of its output (+) differ from those of the same pass in the release that is right (-)"
        if test.theirs
        else "The pass changes these lines"
    )
    return (
        f"`{TEST}` is the input of `{test.ours.traced.name}` for this reproducer, without the functions and "
        f"executables that make no difference to it. It has no CHECK lines yet. {what}:"
    )
