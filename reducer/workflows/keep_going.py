"""--keep-going: cut each bug out of the model, and reduce the next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reducer.bundle import manifest
from reducer.bundle.finding import Blocker, Finding
from reducer.core import patterns
from reducer.diagnose.baseline import run_baseline
from reducer.errors import Cancelled
from reducer.inputs.references import input_provider
from reducer.inputs.samples import given_inputs
from reducer.job import Job
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.system.process import Cancel
from reducer.workflows.one_bug import reduce_bug

MOST_BLOCKERS = 20
_REST = "with the bugs cut out, the rest of the model"
OUT_OF_BUDGET = f"{_REST} was not tried to the end, since the budget ran out"


def without_culprit(job: Job, pattern: patterns.Pattern, origin: Sequence[str]) -> Job | None:
    """Return the job with a known bug cut out of its model, if anything else is left."""
    case, options = job.case, job.options
    observe = input_provider(job, case).observer(case, Cancel())
    rest = case.apply(patterns.cut_out(case.program, pattern, origin), observe)
    if rest is None or not 0 < rest.program.nodes < case.program.nodes:
        return None
    names = {value.name for value in rest.graph.inputs}
    inputs = {name: value for name, value in {**given_inputs(job), **options.inputs}.items() if name in names}
    rest_options = options.but(inputs=inputs, input_sets=(), expected={}, expected_sets=())
    return replace(job, case=rest, options=rest_options, log=None, model=None)


def places_of(job: Job, finding: Finding) -> list[str]:
    """Return what the original calls each op at which a bug's pattern occurs."""
    program = job.case.program
    labels = (program.graph.ops[op].label for op in patterns.places(program, finding.pattern))
    return list(filter(None, labels))


def further_blockers(
    job: Job, first: Finding, folder: Path, cache: Cache, cancel: Cancel
) -> Iterator[Finding]:
    """Yield the first finding again with each bug behind it, and last with a word on what is left.

    Raise Cancelled when the budget ends.
    """
    found, last, seen = first, first, {_identity(first)}
    ending = f"was not tried, since the search ends after {MOST_BLOCKERS} bugs"
    for number in range(MOST_BLOCKERS):
        if last.session.state.stopped:  # it has found no culprit to cut out
            raise Cancelled
        rest = without_culprit(job, last.pattern, last.origin)
        if rest is None:
            ending = "is empty, or cannot be cut loose from them"
            break
        its_cache = cache.part(f"blocker {number}")
        baseline = run_baseline(rest, Budget(job, cache, cancel).for_each_compile(0), its_cache)
        if baseline.failure is None or baseline.failure.excuse:
            ending = f"passes {baseline.runner.stage}"
            ending += ", but its numbers were not checked" if baseline.is_inconclusive else ""
            break
        job, stage, name = rest, baseline.failure.stage, f"{manifest.BLOCKERS}/{len(seen) + 1}"
        at_its_stage = replace(baseline.job, options=baseline.job.options.but(stage=stage))
        reduced = reduce_bug(
            at_its_stage, folder / name, its_cache, known=replace(baseline, job=at_its_stage)
        )
        result = reduced.result
        if result.interrupted:
            raise KeyboardInterrupt
        if reduced.finding is None or result.bundle is None:
            ending = f"fails at {stage}, in a way that could not be reduced"
            break
        last = reduced.finding
        if _identity(last) in seen:
            manifest.discard(Path(result.bundle))
            continue
        seen.add(_identity(last))
        name = Path(result.bundle).relative_to(folder).as_posix()
        places, remains = ", ".join(places_of(job, last)), ", ".join(result.remains)
        blocker = Blocker(stage, result.signature or "", result.title or "", name, places, remains)
        found = replace(found, blockers=[*found.blockers, blocker])
        yield found
    yield replace(found, rest=f"{_REST} {ending}")


def _identity(finding: Finding) -> tuple[str, str]:
    return str(finding.failure.signature), (finding.culprit or finding.case).program.digest
