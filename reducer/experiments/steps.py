"""The three kinds of step that a repair is made of. They are stored in fix.json, and apply to any model.

Each `apply` raises NotApplicable with the reason, where the step changes nothing.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import msgspec

from reducer.core import Case, Flag, Program, edits, patterns, sizes_of
from reducer.core.editing import EditFailed, editing
from reducer.core.flags import Kind, group_words
from reducer.core.repairs import NotApplicable

_FIRST_ADDED_ID = 1000  # above those of the user's own flags
_MOST_SINGLE_REGIONS = 8  # to see whether a step is needed costs a run of the whole model


@dataclass(frozen=True)
class Applied:
    case: Case
    places: Sequence[str] = ()


class Rewrite(msgspec.Struct, frozen=True, tag="rewrite", tag_field="kind"):
    """One of the format's rules, at every op that has all the traits in one entry of `at`, or at `ops`."""

    rule: str
    description: str = ""
    at: tuple[tuple[str, ...], ...] = ()
    ops: tuple[str, ...] = ()  # by their ids. With neither, it is for the whole program

    def apply(self, case: Case) -> Applied:
        ops = patterns.ops_with(case.program, self.at) if self.at else None
        ops = [op for op in self.ops if op in case.graph.ops] if self.ops else ops
        if ops == [] or all(rule.name != self.rule for rule in case.program.rules):
            raise NotApplicable("the program has no such op")
        try:
            with editing():
                rewritten = case.program.rewritten(self.rule, ops)
        except EditFailed as error:
            raise NotApplicable(f"the rule has a fault ({error})") from error
        if rewritten.program.problem and not case.program.problem:
            raise NotApplicable(f"the checker refuses its result ({rewritten.program.problem})")
        return Applied(replace(case, program=rewritten.program), rewritten.places)

    def everywhere(self, program: Program) -> Program:
        return Rewrite(self.rule).apply(Case(program)).case.program


class ChangeFlag(msgspec.Struct, frozen=True, tag="flag", tag_field="kind"):
    """Take a flag or a variable away, add one, or both."""

    flag_kind: Kind
    remove: str = ""
    add: str = ""
    description: str = ""
    rule: str = "change-flag"

    def apply(self, case: Case) -> Applied:
        flags = [flag for flag in case.flags if (flag.kind, str(flag)) != (self.flag_kind, self.remove)]
        if self.remove and len(flags) == len(case.flags):
            raise NotApplicable(f"{self.remove} is not given")
        for added in self.added():
            if any(flag.kind == added.kind and flag.words == added.words for flag in flags):
                raise NotApplicable(f"{added} is given already")
            flags.append(replace(added, id=max([_FIRST_ADDED_ID, *(flag.id + 1 for flag in case.flags)])))
        return Applied(replace(case, flags=tuple(flags)))

    def added(self) -> list[Flag]:
        is_pair = re.match(r"-[\w-]+ ", self.add)
        return group_words(self.flag_kind, self.add.split(" ", 1) if is_pair else filter(None, [self.add]))


class FixSizes(msgspec.Struct, frozen=True, tag="sizes", tag_field="kind"):
    sizes: dict[str, int]
    description: str = ""
    rule: str = "fix-sizes"

    @classmethod
    def of(cls, sizes: dict[str, int]) -> FixSizes:
        listed = ", ".join(f"{dim}={size}" for dim, size in sizes.items())
        return cls(sizes, f"Fix the sizes {listed}. The model then takes no others.")

    def apply(self, case: Case) -> Applied:
        dims = [dim for dim in sizes_of(case.graph, {}) if dim in self.sizes]
        static = [edits.MakeStatic(dim, self.sizes[dim]) for dim in dims]
        program = case.program.apply(static) if dims and case.program.supports(edits.MakeStatic) else None
        if program is None:
            raise NotApplicable("the program has no such dim that can be fixed")
        return Applied(replace(case, program=program), dims)


Step = Rewrite | ChangeFlag | FixSizes
Chain = tuple[Step, ...]


def name_of(step: Step) -> str:
    """Return what a line of progress calls a step."""
    return step.add if isinstance(step, ChangeFlag) and step.add else step.rule


def by_rules_named(program: Program, names: Collection[str | None]) -> list[Rewrite]:
    """Return a step for the whole program, for each of these rules that it has."""
    return [Rewrite(rule.name, rule.description) for rule in program.rules if rule.name in names]


def in_float32(program: Program, groups: Sequence[tuple[str, ...]]) -> Chain:
    """Return the steps that end the overflows of some groups of ops. A few get a step each."""
    if len(groups) > _MOST_SINGLE_REGIONS:
        groups = [tuple(op for group in groups for op in group)]
    rules = (rule for rule in program.rules if rule.name == program.overflow_remedy)
    return tuple(Rewrite(rule.name, rule.description, ops=group) for rule in rules for group in groups)


def widened(step: Step) -> Step:
    """Return a rewrite for all ops of the same kinds, however they are used. Other steps stay as they are."""
    if not isinstance(step, Rewrite):
        return step
    return msgspec.structs.replace(step, at=tuple(dict.fromkeys(map(tuple, patterns.kinds_only(step.at)))))


def apply_all(chain: Sequence[Step], case: Case) -> list[tuple[Step, Applied]]:
    """Return the steps that apply, each with what it gives. Raise NotApplicable if none of them does."""
    done, refusals = [], []
    for step in chain:
        try:
            done.append((step, step.apply(case)))
            case = done[-1][1].case
        except NotApplicable as refusal:
            refusals.append(refusal)
    if refusals and not done:
        raise refusals[0]
    return done
