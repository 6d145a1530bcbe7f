"""The three kinds of step that a repair is made of. They are stored in fix.json, and apply to any model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from reducer.core import Case, Flag, Program, edits, patterns, sizes_of
from reducer.core.editing import EditFailed, editing
from reducer.core.flags import Kind, group_words
from reducer.core.repairs import NotApplicable

_FIRST_ADDED_ID = 1000  # above those of the user's own flags


@dataclass(frozen=True)
class Applied:
    case: Case
    places: Sequence[str] = ()


class Rewrite(msgspec.Struct, frozen=True, tag="rewrite", tag_field="kind"):
    """One of the format's rules, at every op that has all the traits in one entry of `at`."""

    rule: str
    description: str = ""
    at: tuple[tuple[str, ...], ...] = ()  # none means the whole program

    def apply(self, case: Case) -> Applied | None:
        ops = patterns.ops_with(case.program, self.at) if self.at else None
        if ops == [] or all(rule.name != self.rule for rule in case.program.rules):
            return None
        try:
            with editing():
                rewritten = case.program.rewritten(self.rule, ops)
        except (EditFailed, NotApplicable):
            return None
        if rewritten.program.problem and not case.program.problem:
            return None
        return Applied(replace(case, program=rewritten.program), rewritten.places)

    def everywhere(self, program: Program) -> Program | None:
        """Return the program with the rule applied wherever it can be."""
        applied = Rewrite(self.rule).apply(Case(program))
        return applied.case.program if applied else None

    def widened(self) -> Rewrite:
        """Return the step for all ops of the same kinds, however they are used."""
        kinds = dict.fromkeys(map(tuple, patterns.kinds_only(self.at)))
        return msgspec.structs.replace(self, at=tuple(kinds))


class ChangeFlag(msgspec.Struct, frozen=True, tag="flag", tag_field="kind"):
    """Take a flag or a variable away, add one, or both."""

    flag_kind: Kind
    remove: str = ""
    add: str = ""
    description: str = ""
    rule: str = "change-flag"

    def apply(self, case: Case) -> Applied | None:
        flags = [flag for flag in case.flags if (flag.kind, str(flag)) != (self.flag_kind, self.remove)]
        if self.remove and len(flags) == len(case.flags):
            return None
        for added in self.added():
            if any(flag.kind == added.kind and flag.words == added.words for flag in flags):
                return None
            flags.append(replace(added, id=max([_FIRST_ADDED_ID, *(flag.id + 1 for flag in case.flags)])))
        return Applied(replace(case, flags=tuple(flags)))

    def added(self) -> list[Flag]:
        is_pair = re.match(r"-[\w-]+ ", self.add)
        return group_words(self.flag_kind, self.add.split(" ", 1) if is_pair else filter(None, [self.add]))

    def widened(self) -> ChangeFlag:
        return self


class FixSizes(msgspec.Struct, frozen=True, tag="sizes", tag_field="kind"):
    sizes: dict[str, int]
    description: str = ""
    rule: str = "fix-sizes"

    @classmethod
    def of(cls, sizes: dict[str, int]) -> FixSizes:
        listed = ", ".join(f"{dim}={size}" for dim, size in sizes.items())
        return cls(sizes, f"Fix the sizes {listed}. The model then takes no others.")

    def apply(self, case: Case) -> Applied | None:
        dims = [dim for dim in sizes_of(case.graph, {}) if dim in self.sizes]
        if not dims or not case.program.supports(edits.MakeStatic):
            return None
        program = case.program.apply([edits.MakeStatic(dim, self.sizes[dim]) for dim in dims])
        return Applied(replace(case, program=program), dims) if program else None

    def widened(self) -> FixSizes:
        return self


Step = Rewrite | ChangeFlag | FixSizes
Chain = tuple[Step, ...]


def apply_all(chain: Sequence[Step], case: Case) -> list[tuple[Step, Applied]]:
    """Return the steps that apply, each with what it gives. One that does not apply is left out."""
    done = []
    for step in chain:
        if applied := step.apply(case):
            done.append((step, applied))
            case = applied.case
    return done
