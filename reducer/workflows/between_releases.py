"""Look for the pass behind a bundle's failure, once a bisection has found a release on which it passes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

from reducer.core.commands import Mode, Place
from reducer.errors import Cancelled
from reducer.explain import whereabouts
from reducer.explain.whereabouts import Whereabouts
from reducer.failures.failure import Failure
from reducer.job import Job, on_release, release_name
from reducer.oracle.cache import Cache
from reducer.search.session import Session
from reducer.stages import RUN_STAGES
from reducer.system.process import Cancel, cancelling
from reducer.toolchains.opening import as_release
from reducer.workflows import verify

_SECONDS = 2 * whereabouts.LEAST_SECONDS  # each of two releases is traced


def locate(job: Job, failure: Failure, rate: float, outcomes: Mapping[str, str]) -> Whereabouts | None:
    """`outcomes` has the releases, oldest first. A good one reads the IR of its failing neighbour best."""
    if failure.stage not in RUN_STAGES or not job.toolchain.has_lower_forms:
        return None
    told = [release for release, outcome in outcomes.items() if outcome in ("same", "passes")]
    edges = [pair for pair in pairwise(told) if outcomes[pair[0]] != outcomes[pair[1]]]
    found = None
    with contextlib.suppress(Cancelled), cancelling() as cancel:
        for edge in reversed(edges):
            good, bad = sorted(edge, key=lambda release: outcomes[release] == "same")
            if session := _on_a_failing_release(job, bad, failure, rate, cancel):
                found = _found(session, on_release(job, as_release(good)), cancel) or found
            if found and found.place.compiler_pass:
                break
    return found


def _on_a_failing_release(
    job: Job, nearest: str, failure: Failure, rate: float, cancel: Cancel
) -> Session | None:
    """Where the nearest release gives other wrong numbers, it may have another bug. Take the bundle's own."""
    for other in (replace(on_release(job, as_release(nearest)), reporter=job.reporter), job):
        outcome, baseline = verify.compare(other, failure, rate, Mode(fast=True), cancel)
        is_that_bug = not failure.depends_on_reference or failure.gives_same_result(baseline.failure)
        if outcome == "same" and (is_that_bug or other is job):
            return Session.start(baseline, Cache(), cancel)
    return None


def _found(session: Session, good: Job, cancel: Cancel) -> Whereabouts | None:
    if not whereabouts.can_be_found(session, Place()):
        return None
    place, test = whereabouts.find(session, Place(), good, time.monotonic() + _SECONDS, cancel)
    lead = f"These runs are on {release_name(session.job.toolchain)}."
    return Whereabouts(replace(place, evidence=(lead, *place.evidence)), test) if place.evidence else None
