"""Time the catalogue's changes on a part of a model, where a trial costs a second or two."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from reducer.experiments import catalogue
from reducer.experiments.bench import Bench, Trial
from reducer.search.session import Session
from reducer.system.process import Cancel

_MOST_PROBES = 40
_LEAST_SECONDS = 20  # a faster form may take far longer to compile


def timed_changes(
    session: Session, kinds: list[str], is_regression: bool, cancel: Cancel
) -> Iterator[tuple[Trial, float | None]]:
    """Yield each change that applies to a slow case, with the share of the time that it saves if it runs.

    A regression may come from any optimisation, so each is then switched off too.
    """
    case, oracle = session.case, session.oracle
    changes = chain(
        catalogue.faster_forms(case, kinds),
        catalogue.faster_flags(oracle.runner.toolchain, case),
        catalogue.switches(oracle, case, cancel) if is_regression else (),
    )
    before = oracle.failure.seconds_taken
    for trial in Bench(oracle, 1, cancel, oracle.runner, _LEAST_SECONDS).run_all(changes, case, _MOST_PROBES):
        after = trial.failure.seconds_taken if trial.failure else None
        if trial.case:
            yield trial, 1 - after / before if before and after else None
