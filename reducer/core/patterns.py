"""What a reproducer is made of, in terms that can be looked for in another program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from reducer.core.edits import Delete, DropAttribute
from reducer.core.program import Program

Pattern = Sequence[Sequence[str]]  # the traits of each op


def traits(program: Program) -> dict[str, frozenset[str]]:
    """For each op: its kind, unusual dtypes, optional attributes and the kinds that feed it."""
    graph = program.graph
    found: dict[str, set[str]] = defaultdict(set)
    for op in graph.ops.values():
        found[op.id].add(op.kind)
        for value in (graph.values[name] for name in op.inputs if name in graph.values):
            if value.producer is not None:
                found[op.id].add(f"{op.kind} after {graph.ops[value.producer].kind}")
            if value.type is not None and value.type.dtype != "float32" and not value.known:
                found[op.id].add(f"{op.kind} of {value.type.dtype}")
            elif value.type is not None and value.type.is_float and value.type.dtype != "float32":
                found[op.id].add(f"{op.kind} of constant {value.type.dtype}")
    for edit in program.simplifications(DropAttribute):
        if edit.op in graph.ops:
            trait = f"{graph.ops[edit.op].kind} with {edit.name}"
            word = program.attributes(edit.op).get(edit.name, "")
            found[edit.op].update([trait, f"{trait}={word}"] if word[:1].isalpha() else [trait])
    return {op: frozenset(words) for op, words in found.items()}


def pattern_of(program: Program) -> list[list[str]]:
    return sorted(map(sorted, set(traits(program).values())))


def occurs(pattern: Pattern, among: Iterable[Iterable[str]]) -> bool:
    ops = [set(words) for words in among]
    return bool(pattern) and all(any(op.issuperset(wanted) for op in ops) for wanted in pattern)


def kind_of(traits: Sequence[str]) -> str:
    return min(traits, key=len)


def ops_with(program: Program, pattern: Pattern) -> list[str]:
    """Return the ops that are like any one of the pattern's."""
    return [op for op, words in traits(program).items() if any(map(words.issuperset, pattern))]


def kinds_only(pattern: Pattern) -> list[list[str]]:
    """Return the pattern of any op of these kinds."""
    return [[kind_of(traits)] for traits in pattern]


def places(program: Program, pattern: Pattern) -> list[str]:
    """Return the ops like the pattern's rarest one."""
    present = traits(program)
    matches = ([op for op, words in present.items() if words.issuperset(wanted)] for wanted in pattern)
    return min(filter(None, matches), key=len, default=[])


def cut_out(program: Program, pattern: Pattern, labels: Sequence[str]) -> list[Delete]:
    """Break a pattern everywhere by deleting its places; failing that, the named ops."""
    named = (op.id for op in program.graph.ops.values() if op.label in labels)
    return [Delete(op) for op in places(program, pattern) or named]
