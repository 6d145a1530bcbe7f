"""Tell the numbers in a message that are quantities from those that name the bug, such as codes and lines."""

from __future__ import annotations

from dataclasses import dataclass

from reducer.core import Case, edits
from reducer.core.plans import Step
from reducer.oracle.oracle import Verdict

_RESIZING = (edits.Resize, edits.Retype, edits.MakeStatic, edits.DropAxes, edits.FlagEdit)
_SMALL = 8  # so small a size is equal to a code by chance


@dataclass(frozen=True)
class NumberWatch:
    """A number may change with the program's sizes, or once it has been seen with three values."""

    seen: frozenset[tuple[int, str]] = frozenset()  # each by its position in the message

    def allows(self, best: Verdict, verdict: Verdict, step: Step) -> bool:
        if any(isinstance(edit, _RESIZING) for edit in step):
            return True
        seen = self.after(best, verdict).seen
        return all(
            sum(place == position for place, _ in seen) >= 3
            or (_is_size(old, best.case) and _is_size(new, verdict.case) and max(int(old), int(new)) > _SMALL)
            for position, old, new in _changes(best, verdict)
        )

    def after(self, best: Verdict, verdict: Verdict) -> NumberWatch:
        return NumberWatch(
            self.seen | {(place, one) for place, *both in _changes(best, verdict) for one in both}
        )


def _changes(best: Verdict, verdict: Verdict) -> list[tuple[int, str, str]]:
    before, after = (one.failure.signature.numbers if one.failure else () for one in (best, verdict))
    pairs = zip(before, after, strict=True) if len(before) == len(after) else ()
    return [(position, old, new) for position, (old, new) in enumerate(pairs) if old != new]


def _is_size(number: str, case: Case) -> bool:
    types = (value.type for value in case.graph.values.values() if value.type)
    return number.isdecimal() and any(int(number) in (*(type_.dims or ()), type_.elements) for type_ in types)
