"""Make candidates from edits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from reducer.core import Ablation, Case
from reducer.core.editing import EditFailed, editing
from reducer.core.plans import Step
from reducer.oracle.oracle import Oracle
from reducer.system.process import Cancel


def edited(base: Case, step: Step, oracle: Oracle, cancel: Cancel) -> Case | None:
    """Return the edited case, or None if the edits leave none."""
    with editing():
        candidate = base.apply(step, oracle.inputs.observer(base, cancel))
        cancel.check()
        if candidate is not None:
            _ = candidate.size  # it is derived lazily, and may be where a bad edit shows
    return candidate


def neighbours(
    oracle: Oracle, case: Case, ablations: Iterable[Ablation], cancel: Cancel
) -> Iterator[tuple[Ablation, Case]]:
    """Yield the ablations that give a legal program, each with that program."""
    told: set[str] = set()
    for ablation in ablations:
        if ablation.sentence in told:
            continue
        try:
            changed = edited(case, ablation.step, oracle, cancel)
        except EditFailed:
            continue
        if changed and changed.digest != case.digest and (legal := oracle.prepared(changed, case, cancel)):
            told.add(ablation.sentence)
            yield ablation, legal
