"""`reduce flags`: bisect flags and variables, with the model untouched."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from reducer.bundle import results
from reducer.bundle.result import Result
from reducer.diagnose.baseline import as_first_look, run_baseline
from reducer.diagnose.expectations import is_reducible
from reducer.errors import Cancelled
from reducer.explain import workarounds
from reducer.options import Options
from reducer.oracle import keys
from reducer.oracle.budget import Budget
from reducer.passes import selected, strategies
from reducer.progress import Progress, Watcher
from reducer.search.session import Session
from reducer.system import text
from reducer.system.process import Cancel, cancelling
from reducer.workflows.reduce import prepare_search


def flags(path: Path, options: Options, watcher: Watcher) -> Result:
    # Each probe compiles the whole model, and in a bisection half of those made ahead are in vain.
    job = prepare_search(path, options.but(jobs=options.jobs or 1), watcher)
    cache, schedule = keys.open_cache(job, "flags"), selected(strategies.FLAGS_ONLY, options)
    with cancelling() as cancel:
        # A flag that breaks every model is an answer here, so there is no control.
        with as_first_look(cache):
            baseline = run_baseline(job, cancel, cache, controls=False)
        if is_reducible(baseline):
            result = _confirmed(Session.start(baseline, cache, cancel).searched(schedule, cancel), cancel)
        else:
            result = results.nothing_to_reduce(baseline)
    if result.status != "stopped":
        cache.store.discard()
    return result


def _confirmed(session: Session, cancel: Cancel) -> Result:
    oracle, best = session.oracle, session.case
    session.job.reporter.show(Progress("verifying"))
    verified = oracle.with_stock_tools(best, cancel) is not None
    try:
        budget = Budget(session.job, oracle.prober.cache, cancel)
        found = [] if session.state.stopped else workarounds.by_hand(session, budget)
    except Cancelled:
        found, session = [], replace(session, state=replace(session.state, stopped=True))
    given = len(session.baseline.case.flags)
    return replace(
        results.of_session(session),
        verified=verified,
        workarounds=[trial.change.advice for trial in found],
        commands=[text.pasteable(command.argv) for command in oracle.runner.replay_commands(best)],
        message=f"the failure needs {len(best.flags)} of {given} optional flags and variables",
    )
