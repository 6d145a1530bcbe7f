"""Make many edits at once, on the guess that a lone op fails whatever its sizes, dtypes and names are.

On four of seven bugs of one op, this saved a third to two thirds of the probes. A wrong guess costs two.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from reducer.core import Case
from reducer.oracle.oracle import Answer, Oracle
from reducer.passes import Strategy
from reducer.search.attempts import Attempt, Best, attempts
from reducer.search.trying import Contender, Tried
from reducer.system.process import Cancel


def may_leap(case: Case) -> bool:
    """The failure of a run mostly needs its data."""
    return case.program.nodes == 1 and not case.needs_execution


def leap(
    strategies: Sequence[Strategy], best: Best, oracle: Oracle, cancel: Cancel
) -> tuple[Attempt, Tried] | None:
    """Probe the case that the passes would end with if every legal edit kept the failure.

    Return None where that would save no probe, or is unlikely to work.
    """
    if not may_leap(best.case):
        return None
    started, last = time.monotonic(), best
    taken: list[Attempt] = []
    coming = attempts(strategies, best)
    while attempt := next(coming, None):
        if case := Contender(attempt, last.case, oracle).if_accepted(cancel):
            taken.append(attempt)
            last = replace(last, case=case)
            coming = attempt.then(last)
    if len(taken) < 2:
        return None
    verdict = oracle.judge(last.case, taken[-1].base, cancel)
    step = tuple(edit for attempt in taken for edit in attempt.step)
    tried = Tried(verdict, time.monotonic() - started, is_better=verdict.answer is Answer.SAME)
    return Attempt(best.case, step, strategy=taken[0].strategy), tried
