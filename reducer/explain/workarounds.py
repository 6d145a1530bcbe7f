"""What makes the original pass, and on which other targets the reproducer fails, all from runs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from reducer.core import Case
from reducer.experiments import catalogue
from reducer.experiments.bench import Bench, Trial, passing
from reducer.experiments.change import Change
from reducer.experiments.steps import widened
from reducer.oracle.oracle import Answer
from reducer.oracle.prober import Prober
from reducer.progress import Progress
from reducer.repairs.cures import Cures
from reducer.repairs.meaning import Meaning
from reducer.search.session import Session
from reducer.stages import COMPILATION, IMPORT, PREPROCESSING, RUN_STAGES
from reducer.system.process import Cancel

_MOST_CURES = 2  # of each kind; each costs a run of the whole model


@dataclass(frozen=True)
class Workarounds:
    sentences: Sequence[str] = ()
    example: Trial | None = None  # the reproducer after the first that rewrites it, which passes


def find_workarounds(session: Session, cancel: Cancel) -> Workarounds:
    """Return the changes by hand with which the original passes, and the first rewrite and flag that do."""
    job, found = session.job, by_hand(session, cancel)
    if not session.failure.is_measured:
        meaning = Meaning.of(job, cancel) if job.case.program.rules else None
        found = [trial for trial in found if _keeps_meaning(session, trial, meaning, cancel)]
        cures = Cures(session, cancel, only_plain=not (meaning and meaning.samples))
        if not any(_rewrites(trial, session.baseline.case) for trial in found):  # none is plainer than those
            found += _first_repair(
                session, chain(cures.by_rewrites(), cures.by_two_rewrites()), meaning, cancel
            )
        found += _first_repair(session, cures.by_switches(), meaning, cancel)
    later = "; the model then meets another bug"
    sentences = [trial.change.advice + ("" if trial.passes else later) for trial in found]
    examples = (rewritten_reproducer(session, trial.change, cancel) for trial in found)
    return Workarounds(sentences, next(filter(None, examples), None))


def by_hand(session: Session, cancel: Cancel) -> list[Trial]:
    """Return the changes that need no search, and with which the original passes."""
    original, reduced = session.baseline.case, session.case
    changes = chain(
        catalogue.fewer_flags(original, reduced),
        catalogue.shorter_lists(original, reduced),
        catalogue.declared_types(original, reduced),
        catalogue.newer_opsets(original),
    )
    return passing(_bench_for_original(session, cancel).run_all(_announced(session, changes), original))


def rewritten_reproducer(session: Session, change: Change, cancel: Cancel) -> Trial | None:
    """Return the reproducer after a workaround that rewrites the original, if it then passes."""
    trial = Bench(session.oracle, 1, cancel, session.oracle.runner).run(_widened(change), session.case)
    return trial if trial.passes and _rewrites(trial, session.case) else None


def _rewrites(trial: Trial, case: Case) -> bool:
    return trial.case is not None and trial.case.program is not case.program


def _first_repair(
    session: Session, cures: Iterable[Trial], meaning: Meaning | None, cancel: Cancel
) -> list[Trial]:
    """Return the first cure of the small case that also takes the original past its bug, if any does."""
    bench = _bench_for_original(session, cancel)
    for change in _announced(session, (_widened(cure.change) for cure in islice(cures, _MOST_CURES))):
        trial = bench.run(change, session.baseline.case)
        is_past_it = trial.answer is Answer.DIFFERENT and not bench.oracle.failure.comes_after(trial.failure)
        if (trial.passes or is_past_it) and _keeps_meaning(session, trial, meaning, cancel):
            return [trial]
    return []


def _widened(change: Change) -> Change:
    return Change.of(*map(widened, change.steps))


def _keeps_meaning(session: Session, trial: Trial, meaning: Meaning | None, cancel: Cancel) -> bool:
    original = session.baseline.case
    if meaning is None or not _rewrites(trial, original):
        return True
    return meaning.after_steps(original, trial.applied, cancel).objection is None


def _bench_for_original(session: Session, cancel: Cancel) -> Bench:
    """Passing an early stage is no use if the model then fails to compile."""
    baseline, runner, searching = session.baseline, session.baseline.runner, session.oracle.prober
    prober = Prober.for_failure(runner, baseline.observation, searching.rate, searching.cache)
    prober = replace(prober, mode=replace(prober.mode, one_thread=False))
    if runner.stage in (IMPORT, PREPROCESSING):
        runner = replace(runner, stage=session.job.toolchain.last_static_stage)
    return Bench(replace(session.oracle, prober=prober), session.job.jobs, cancel, runner, math.inf)


def _announced(session: Session, changes: Iterable[Change]) -> Iterator[Change]:
    for change in changes:
        session.job.reporter.show(Progress(f"trying to {change.advice}"))
        yield change


def try_other_targets(session: Session, cancel: Cancel) -> dict[str, str]:
    """Return same, different or passes for the reproducer on each of the tool's common targets."""
    job, oracle, stage = session.job, session.oracle, session.failure.stage
    if stage not in (COMPILATION, *RUN_STAGES):
        return {}
    job.reporter.show(Progress("trying other targets"))
    changes = catalogue.other_targets(job, job.toolchain.backends.common, runs=stage in RUN_STAGES)
    trials = Bench(oracle, job.jobs, cancel, oracle.runner, math.inf).run_all(changes, session.case)
    return {trial.change.label: trial.answer.value for trial in trials if trial.answer is not Answer.INVALID}
