"""Take names and metadata out of a result whose search was stopped before it got to that."""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace

from reducer.core import Case
from reducer.errors import Cancelled
from reducer.oracle.oracle import Answer, Verdict
from reducer.pipeline.reduction import Reduction
from reducer.search import passes
from reducer.search.candidates import EditFailed, editing
from reducer.search.search import SearchState, search
from reducer.system.process import Cancel

_RUNS, _SLACK = 4, 5.0  # it gets the time of this many runs of the original, and these seconds


def stripped(reduction: Reduction, cancel: Cancel) -> Reduction:
    """Return the reduction without what its failure does not need. That mostly takes one probe."""
    job = reduction.job
    schedule = passes.select(passes.strategies.STRIP_ONLY, (), job.options.skip_passes)
    deadline = time.monotonic() + _RUNS * reduction.baseline.observation.seconds + _SLACK
    in_time, state = Cancel(cancel, deadline), reduction.state
    with contextlib.suppress(Cancelled):
        whole = _wholly_stripped(reduction, in_time) if schedule else None
        state = whole or search(state, schedule, job.jobs, in_time)
    return replace(reduction, state=replace(state, stopped=True))


def _without_text(case: Case) -> Case | None:
    with contextlib.suppress(EditFailed), editing():
        return case.apply(passes.strategies.strippings(case))
    return None


def _wholly_stripped(reduction: Reduction, cancel: Cancel) -> SearchState | None:
    """Names cannot make a program larger or illegal, so this saves the search's checks of a huge one."""
    oracle, state = reduction.oracle, reduction.state
    plain = _without_text(reduction.case)
    failure = oracle.prober.observe(plain, cancel).failure if plain else None
    if plain is None or failure is None or not oracle.failure.matches(failure):
        return None
    verdict = Verdict(Answer.SAME, plain, failure)
    return replace(state, oracle=oracle.after(verdict), history=(*state.history, verdict))


def stripped_unchecked(reduction: Reduction) -> Reduction:
    """Return the reduction stripped without a run, for a bundle that is marked as not verified."""
    case, failure = reduction.case, reduction.failure
    plain = _without_text(case) or case
    # What the tool printed is about the old names.
    failure = replace(failure, headline=str(failure.signature), log=f"{failure.signature}\n")
    if failure.mismatch:
        output = case.program.canonical_names().get(failure.mismatch.output, failure.mismatch.output)
        failure = replace(failure, mismatch=replace(failure.mismatch, output=output))
    last = Verdict(reduction.state.history[-1].answer, plain, failure)
    return replace(reduction, state=replace(reduction.state, history=(last,), stopped=True))
