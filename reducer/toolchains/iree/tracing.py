"""Which passes the compiler has run, read from its IR dumps.

No printed pipeline has them all: code generation chooses its passes as it goes, and newer releases hide most
others behind an adaptor.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reducer.core.flags import split_outside

FLAGS = (
    "--mlir-print-ir-before-all",
    "--mlir-print-ir-after-all",
    "--mlir-print-local-scope",
    "--mlir-elide-elementsattrs-if-larger=64",
    "--mlir-disable-threading",
)
MODULE, EXECUTABLE = "builtin.module", "hal.executable"
IN_EXECUTABLE = (MODULE, EXECUTABLE, "hal.executable.variant", MODULE)
END_OF_PHASE = "iree-util-dump-module"

_HEADER = re.compile(r"^// -----// IR Dump (Before|After) (.*) //----- //\n", re.M)
_PASS = re.compile(r"(?:: | \()([\w.-]+)(?:\{(.*)\})?\)?$")
_FIRST_OP = re.compile(r'"?([\w.]+)"?(?: (?:\w+ )?@("[^"]*"|[\w$.-]+))?')
_KIND = re.compile(r"(?<![\w%@$.\"])[#!]?[a-z_]+(?:\.[A-Za-z_]\w*)+")
_NOT_AN_OPTION = re.compile(r"target-registry=.*|[\w-]+=(\{\}|opaque|unknown)?")  # printed, and not parsed
# Passes that do nothing but run others. Some more run others beside work of their own, as the inliner does.
_ONLY_RUNS_OTHERS = re.compile(
    r"hal-(configure|translate)-|lower-executable-target|auto-input|homogeneous|pipeline"
)
_BRACKETS = "({", ")}"


@dataclass(frozen=True)
class TracedPass:
    name: str
    options: str | None  # None where the release does not print them
    scopes: tuple[str, ...]  # the ops that hold the one on which it ran, and that one
    symbol: str = ""  # of that op
    changes: bool = False
    added: frozenset[str] = frozenset()  # kinds of op and attribute
    removed: frozenset[str] = frozenset()
    inner: list[TracedPass] = field(default_factory=list)  # the passes that it ran

    @property
    def text(self) -> str:
        """The pass as an item of a module's pipeline."""
        options = split_outside(self.options or "", " ", _BRACKETS)
        given = " ".join(option for option in options if not _NOT_AN_OPTION.fullmatch(option))
        nests = self.scopes[1:]
        return "(".join([*nests, self.name + (f"{{{given}}}" if given else "")]) + ")" * len(nests)


def pipeline_of(passes: Sequence[TracedPass]) -> str:
    return f"{MODULE}({','.join(one.text for one in passes)})"


def kinds_in(ir: str) -> set[str]:
    return set(_KIND.findall(ir))


def read_phases(log: str) -> list[list[TracedPass]]:
    """Return the outermost passes of each phase that has come to its end."""
    phases: list[list[TracedPass]] = [[]]
    under_way: list[tuple[TracedPass, str]] = []
    _, *parts = _HEADER.split(log)
    for when, title, dump in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        ir = dump.partition("\n\n")[0].strip()  # warnings may follow it
        if when == "Before":
            under_way.append((_begun(title, ir, under_way[-1][0].scopes if under_way else (MODULE,)), ir))
        elif under_way:
            done = _ended(*under_way.pop(), ir)
            if under_way:
                under_way[-1][0].inner.append(done)
            elif done.name == END_OF_PHASE:
                phases.append([])
            else:
                phases[-1].append(done)
    return phases[:-1]


def _begun(title: str, ir: str, outer: tuple[str, ...]) -> TracedPass:
    named, op = _PASS.search(title), _FIRST_OP.match(ir)
    kind = MODULE if op is None or op[1] == "module" else op[1]
    has_options = named is not None and not title.endswith(")")
    options = (named[2] or "") if named and has_options else None
    return TracedPass(named[1] if named else title, options, _scopes(kind, outer), op[2] or "" if op else "")


def _scopes(kind: str, outer: tuple[str, ...]) -> tuple[str, ...]:
    """A dump names only the op itself. Below an executable, there is one way to it."""
    if kind == outer[-1]:
        return outer
    if kind in IN_EXECUTABLE[1:3]:
        return IN_EXECUTABLE[: IN_EXECUTABLE.index(kind) + 1]
    if outer[-1] in IN_EXECUTABLE[1:3]:
        return IN_EXECUTABLE if kind == MODULE else (*IN_EXECUTABLE, kind)
    return (*outer, kind)


def _ended(begun: TracedPass, before: str, after: str) -> TracedPass:
    if before == after:
        return begun
    old, new = kinds_in(before), kinds_in(after)
    return replace(begun, changes=True, added=frozenset(new - old), removed=frozenset(old - new))


def flattened(passes: Sequence[TracedPass], depth: int, registered: Container[str]) -> list[TracedPass]:
    """Return a pipeline for iree-opt. Down to `depth`, a pass that only runs others is replaced by those."""
    return _once_for_each_op(list(_leaves(passes, depth, registered)))


def _leaves(passes: Sequence[TracedPass], depth: int, registered: Container[str]) -> Iterator[TracedPass]:
    for one in passes:
        if one.name not in registered or "fixed-point" in one.name:  # it cannot be written in a pipeline
            yield from _leaves(one.inner, depth, registered)
        elif one.inner and depth and _ONLY_RUNS_OTHERS.search(one.name):
            yield from _leaves(one.inner, depth - 1, registered)
        else:
            yield one


def _once_for_each_op(passes: Sequence[TracedPass]) -> list[TracedPass]:
    """A nested pipeline shows once for each function. Keep the first, with what the others changed."""
    kept: list[TracedPass] = []
    first: dict[tuple[str, ...], str] = {}  # by scopes: the symbol whose passes are kept
    places: dict[tuple[str, ...], list[int]] = defaultdict(list)  # by scopes: where those are
    counts: dict[tuple[tuple[str, ...], str], int] = defaultdict(int)
    for one in passes:
        if one.scopes[-1] == MODULE:
            kept.append(one)
            first, places, counts = {}, defaultdict(list), defaultdict(int)
        elif first.setdefault(one.scopes, one.symbol) == one.symbol:
            places[one.scopes].append(len(kept))
            kept.append(one)
        else:
            turn = counts[one.scopes, one.symbol]
            counts[one.scopes, one.symbol] += 1
            for at in places[one.scopes][turn : turn + 1] if one.changes else ():
                added, removed = kept[at].added | one.added, kept[at].removed | one.removed
                kept[at] = replace(kept[at], changes=True, added=added, removed=removed)
    return kept


def printed_options(pipeline: str) -> list[Mapping[tuple[str, str], list[str]]]:
    """Return the options in a printed pipeline: for each phase, by op and pass, in their order."""
    phases: list[dict[tuple[str, str], list[str]]] = [defaultdict(list)]

    def walk(items: str, op: str) -> None:
        for item in split_outside(items, ",", _BRACKETS):
            if nest := re.fullmatch(r"([\w.]+)\((.*)\)", item, re.S):
                walk(nest[2], nest[1])
            elif item.startswith(END_OF_PHASE):
                phases.append(defaultdict(list))
            else:
                name, _, options = item.partition("{")
                phases[-1][op, name].append(options[:-1])

    walk(pipeline, MODULE)
    return list(phases)


def with_options(
    passes: Sequence[TracedPass], printed: Mapping[tuple[str, str], list[str]]
) -> list[TracedPass]:
    """Give each pass whose options were not traced those that it has in the printed pipeline."""
    turns: dict[tuple[str, str], int] = defaultdict(int)
    found = []
    for one in passes:
        key = one.scopes[-1], one.name
        if one.options is None and (listed := printed.get(key)):
            turns[key] += 1
            found.append(replace(one, options=listed[min(turns[key], len(listed)) - 1]))
        else:
            found.append(one)
    return found
