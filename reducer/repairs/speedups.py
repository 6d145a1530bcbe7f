"""Time the catalogue's changes on a part of a model, where a trial costs a second or two."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from reducer.errors import shortened
from reducer.experiments import catalogue
from reducer.experiments.bench import Bench, Trial
from reducer.experiments.steps import Chain
from reducer.search.session import Session
from reducer.system.process import Cancel

_MOST_PROBES = 40
_LEAST_SECONDS = 20  # a faster form may take far longer to compile


class Saving(NamedTuple):
    steps: Chain
    share: float  # of the part's time; below 0 for a change that makes it slower
    failure: str = ""


def savings(session: Session, kinds: Sequence[str], is_regression: bool, cancel: Cancel) -> list[Saving]:
    """Return what each change that applies to a slow case saves.

    A regression may come from any optimisation, so each is then switched off too.
    """
    case, oracle, toolchain = session.case, session.oracle, session.job.toolchain
    levels = list(catalogue.other_levels(toolchain, case))
    changes = chain(
        (change for change in catalogue.faster_flags(toolchain, case) if change not in levels),
        catalogue.faster_forms(case, kinds),
        catalogue.switches(oracle, case, cancel, keep_threads=True) if is_regression else (),
    )
    trials = Bench(oracle, 1, cancel, oracle.runner, _LEAST_SECONDS).run_all(changes, case, _MOST_PROBES)
    return [_saving(trial, oracle.failure.seconds_taken) for trial in trials if trial.case]


def _saving(trial: Trial, before: float | None) -> Saving:
    steps, failure = tuple(step for step, _ in trial.applied), trial.failure
    if before and failure and failure.seconds_taken:
        return Saving(steps, 1 - failure.seconds_taken / before)
    return Saving(steps, 0, shortened(failure.headline) if failure else trial.reason or "it gives no time")
