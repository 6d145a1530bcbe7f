"""How likely an attempt is to be accepted, as learnt during the job. It decides what is probed ahead."""

from __future__ import annotations

from collections import Counter

from reducer.core.edits import Edit, Lift, Structural
from reducer.core.plans import Step
from reducer.search.attempts import Attempt

_SURE, _HOPELESS = 0.92, 0.04  # an edit seldom does otherwise on the next case than it did on the last
# Before a pass has a record: for the steps that take ops away, and for those that only simplify.
# With these and `_FEW_OPS`, benchmarks/cores.py takes a fifth less time at -j 16 than with 0.35 for all.
_AT_FIRST_STRUCTURE, _AT_FIRST_DETAIL = 0.35, 0.75
_FEW_OPS = 4  # below this, each op is ever more likely to be one of those that the bug needs


class Odds:
    """It is told of every probe that ends, also of one that was made ahead on a case which is now gone."""

    def __init__(self) -> None:
        self._harmless: set[Edit] = set()  # the failure has been seen without what these take away
        self._refused: dict[Edit, set[frozenset[Edit]]] = {}  # each refused step, under its first edit
        self._tried: Counter[str] = Counter()
        self._accepted: Counter[str] = Counter()

    def learn(self, attempt: Attempt, is_accepted: bool) -> None:
        if self._from_edits(attempt.step) is None:
            self._tried[attempt.strategy] += 1
            self._accepted[attempt.strategy] += is_accepted
        if is_accepted:
            self._harmless.update(attempt.step)
        elif attempt.step:
            self._refused.setdefault(attempt.step[0], set()).add(frozenset(attempt.step))

    def of(self, attempt: Attempt) -> float:
        """Return what the attempt's own edits suggest, or else the record of its pass."""
        takes_ops = any(isinstance(edit, Structural) and not isinstance(edit, Lift) for edit in attempt.step)
        at_first = _AT_FIRST_STRUCTURE if takes_ops else _AT_FIRST_DETAIL
        by_pass = (self._accepted[attempt.strategy] + 2 * at_first) / (self._tried[attempt.strategy] + 2)
        if takes_ops:
            by_pass *= min(attempt.base.program.nodes / _FEW_OPS, 1) ** 2
        return self._from_edits(attempt.step) or by_pass

    def _from_edits(self, step: Step) -> float | None:
        edits = frozenset(step)
        if any(refused <= edits for edit in step for refused in self._refused.get(edit, ())):
            return _HOPELESS
        return _SURE if edits <= self._harmless else None
