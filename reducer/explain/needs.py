"""Say what a bug needs, from the changes with which its reproducer passes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain, pairwise

from reducer.core import Case, Tag, edits, sizes_of
from reducer.diagnose.causes import is_refusal, may_be_unsupported
from reducer.experiments import catalogue
from reducer.experiments.bench import Bench, Trial, passing
from reducer.experiments.neighbours import is_about_size, like_ops_alone, neighbours, without_last_op
from reducer.explain.differences import further_differences
from reducer.search.session import Session
from reducer.system.process import Cancel
from reducer.system.text import listed
from reducer.system.threads import ahead

SMALL_NODES = 200  # past this a reproducer is not explained or drawn; the search was cut short
# Each probe runs to the end of its stage, and the user is waiting.
_MOST_NEIGHBOURS = 10
_MOST_OF_A_GROUP = 8  # of forms, of switches and of definitions
_MOST_PAIRS = 2  # of like ops


def find_needs(session: Session, cured: Callable[[], list[Trial]], cancel: Cancel) -> list[Trial]:
    """Return all that was tried, the most telling first. A group is tried only if it has something to add.

    `cured` gives the trials of the switches that are known to cure.
    """
    case, oracle, is_measured = session.case, session.oracle, session.failure.is_measured
    bench = Bench(oracle, session.job.jobs, cancel, oracle.runner)
    if stored := passing(bench.until_one_passes(catalogue.other_storage(case), case)):
        return stored  # any other change may take that cause away too
    has_spare_jobs = session.job.jobs > _MOST_NEIGHBOURS and not is_measured

    def group(
        work: Callable[[Bench, Case], list[Trial]],
    ) -> AbstractContextManager[Callable[[], list[Trial]]]:
        return ahead(lambda cancel: work(replace(bench, cancel=cancel), case), cancel, has_spare_jobs)

    with group(_by_other_forms) as by_other_forms, group(_without_last_op) as by_last_op:
        trials = _by_neighbours(session, bench)
        if not is_measured and _may_be_its_form(session, trials):
            trials = by_other_forms() + trials
        has_quick_probes = session.job.is_on_native_tool
        if switched := cured():
            trials = switched + trials
        elif not is_measured and (not passing(trials) or has_quick_probes):
            switches = catalogue.switches(oracle, case, cancel)
            trials = bench.until_one_passes(switches, case, _MOST_OF_A_GROUP) + trials
        if not passing(trials) and not any(like_ops_alone(case)):
            trials += by_last_op()
    if not (is_measured or passing(trials) or seems_unsupported(session, trials)):
        trials += bench.until_one_passes(catalogue.definitions(case), case, _MOST_OF_A_GROUP)
    if not is_measured:  # in a minimal case this always passes, so it settles none of the groups above
        trials += bench.run_all(like_ops_alone(case), case, _MOST_PAIRS)
    return sorted(trials, key=lambda trial: is_about_size(trial.change))


def _without_last_op(bench: Bench, case: Case) -> list[Trial]:
    return list(bench.run_all(without_last_op(case), case))


def seems_unsupported(session: Session, trials: Sequence[Trial]) -> bool:
    """Return whether a lone op fails in its plainest use, and no run has shown a use in which it passes."""
    case, failure = session.case, session.failure
    is_vague = session.job.toolchain.diagnostics.is_vague(failure.signature.parts)
    refuses_any_body = len(case.graph.top) == 1 and is_refusal(failure) and not is_vague
    is_dynamic = case.program.supports(edits.MakeStatic) and sizes_of(case.graph, {})
    is_plainest = (case.program.nodes <= 1 or refuses_any_body) and not case.flags and not is_dynamic
    has_no_use = all(trial.change.is_about_support for trial in passing(trials))
    return is_plainest and has_no_use and may_be_unsupported(session.baseline)


def _by_neighbours(session: Session, bench: Bench) -> list[Trial]:
    case = session.case
    changes = neighbours(case, {} if session.job.options.anonymous else original_dims(session))
    if session.failure.gives_no_reason:  # a kernel is for some versions of its op
        changes = chain(catalogue.other_opsets(case), (one for one in changes if one.topic != "opset"))
    if session.failure.is_measured:  # any program is quick once it is small enough
        changes = (one for one in changes if not any(isinstance(edit, edits.Resize) for edit in one.edits))
    trials = [_with_all_differences(trial, case) for trial in bench.run_all(changes, case, _MOST_NEIGHBOURS)]
    return _with_attributes_together(trials, case)


def _with_attributes_together(trials: Sequence[Trial], case: Case) -> list[Trial]:
    """Where a case passes without either of an op's attributes, one line says that it takes both."""
    by_op: dict[str, list[Trial]] = defaultdict(list)
    for trial in passing(trials):
        if len(trial.change.edits) == 1 and isinstance(edit := trial.change.edits[0], edits.DropAttribute):
            by_op[edit.op].append(trial)
    merged = list(trials)
    for op, (first, *others) in by_op.items():
        if others:
            labels = [trial.change.label for trial in (first, *others)]
            lead = f"fails only with {listed(labels)} together on {case.graph.ops[op].kind}: passes"
            change = replace(first.change, lead=lead, words="without any one of them", label=listed(labels))
            merged = [replace(first, change=change) if one is first else one for one in merged]
            merged = [one for one in merged if not any(one is other for other in others)]
    return merged


def _with_all_differences(trial: Trial, case: Case) -> Trial:
    change = trial.change
    if trial.passes and trial.case and (also := further_differences(change, case, trial.case)):
        change = replace(change, ending=f"{change.ending}; in the run that passes, {', '.join(also)}")
    return replace(trial, change=change)


def _may_be_its_form(session: Session, trials: Sequence[Trial]) -> bool:
    """A constant may fail for how it is stored, and an op for a result or an operand that it skips."""
    topics = {trial.change.topic for trial in passing(trials)}
    skips_some = any(
        Tag.OPTIONAL_RESULTS in op.tags or "" in op.inputs for op in session.case.graph.ops.values()
    )
    is_unsettled = seems_unsupported(session, trials) and "opset" not in topics
    return not passing(trials) or is_unsettled or "constant" in topics or skips_some


def _by_other_forms(bench: Bench, case: Case) -> list[Trial]:
    """One message may have several reasons, so all forms are also tried together, and then with fewer."""
    forms = catalogue.other_forms(case)
    singly = bench.until_one_passes(forms, case, _MOST_OF_A_GROUP)
    if passing(singly) or len(forms) < 2 or not (best := bench.run(catalogue.together(forms), case)).passes:
        return singly
    for form in list(forms):
        rest = [other for other in forms if other is not form]
        if (fewer := bench.run(catalogue.together(rest), case)).passes:
            forms, best = rest, fewer
    return [best]


def original_dims(session: Session) -> dict[str, str]:
    """Return what the user's model calls each dynamic dim of the reproducer, where it has a name for it."""
    if not sizes_of(session.case.graph, {}):
        return {}
    cases = [verdict.case for verdict in session.state.history if verdict.case.program.nodes <= SMALL_NODES]
    found = {dim: dim for dim in sizes_of(cases[0].graph, {})} if cases else {}
    for before, after in pairwise(cases):
        found = {new: found.get(old, old) for old, new in _dim_pairs(before, after)}
    known = sizes_of(session.job.case.graph, {})
    return {dim: name for dim, name in found.items() if name in known and ":" not in name}


def _dim_pairs(before: Case, after: Case) -> list[tuple[str, str]]:
    """Return the old and the new name of each dynamic dim that is left after a step."""
    new_types = {value.name: value.type for value in after.graph.inputs}
    canonical = before.program.canonical_names
    renamed = {canonical.get(value.name, value.name): value.type for value in before.graph.inputs}
    if renamed.keys() != new_types.keys() or before.program.nodes != after.program.nodes:
        return [(dim, dim) for dim in sizes_of(after.graph, {})]
    pairs: list[tuple[int | str, int | str]] = []
    for name, new in new_types.items():
        old = renamed[name]
        if old and new and old.dims and new.dims:
            pairs += zip(reversed(old.dims), reversed(new.dims), strict=False)
    return [(old, new) for old, new in pairs if isinstance(old, str) and isinstance(new, str)]
