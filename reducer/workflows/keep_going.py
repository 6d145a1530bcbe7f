"""--keep-going: cut each bug out of the model, and reduce the next."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reducer.bundle import manifest
from reducer.bundle.finding import Blocker, Finding
from reducer.core import patterns
from reducer.diagnose.baseline import run_baseline
from reducer.inputs.references import input_provider
from reducer.job import Job
from reducer.system.process import Cancel
from reducer.workflows.one_bug import reduce_bug

MOST_BLOCKERS = 20


def without_culprit(job: Job, pattern: patterns.Pattern, origin: Sequence[str]) -> Job | None:
    """Return the job with a known bug cut out of its model, if anything else is left."""
    case, options = job.case, job.options
    observe = input_provider(job, case).observer(case, Cancel())
    rest = case.apply(patterns.cut_out(case.program, pattern, origin), observe)
    if rest is None or not 0 < rest.program.nodes < case.program.nodes:
        return None
    names = {value.name for value in rest.graph.inputs}
    inputs = {name: value for name, value in options.inputs.items() if name in names}
    rest_options = options.but(inputs=inputs, input_sets=(), expected={}, expected_sets=())
    return replace(job, case=rest, options=rest_options, log=None, model=None)


def places_of(job: Job, finding: Finding) -> list[str]:
    """Return what the original calls each op at which a bug's pattern occurs."""
    program = job.case.program
    labels = (program.graph.ops[op].label for op in patterns.places(program, finding.pattern))
    return list(filter(None, labels))


def further_blockers(job: Job, first: Finding, folder: Path) -> Iterator[Finding]:
    """Yield the first finding again with each bug behind it, and last with a word on what is left."""
    found, last, seen = first, first, {_identity(first)}
    ending = f"was not tried, since the search ends after {MOST_BLOCKERS} bugs"
    for _ in range(MOST_BLOCKERS):
        if time.monotonic() > job.deadline:  # a stopped search has found no culprit to cut out
            job.reporter.note(
                "the budget ended before all blockers were looked for; raise --budget to find more"
            )
            ending = "was not tried to the end, since the budget ran out"
            break
        rest = without_culprit(job, last.pattern, last.origin)
        if rest is None:
            ending = "is empty, or cannot be cut loose from them"
            break
        baseline = run_baseline(rest, Cancel())
        if baseline.failure is None or baseline.failure.excuse:
            ending = f"passes {baseline.runner.stage}"
            ending += ", but its numbers were not checked" if baseline.is_inconclusive else ""
            break
        job, stage, name = rest, baseline.failure.stage, f"blockers/{len(seen) + 1}"
        reduced = reduce_bug(replace(job, options=job.options.but(stage=stage)), folder / name)
        result = reduced.result
        if result.interrupted:
            raise KeyboardInterrupt
        if reduced.finding is None:
            ending = f"fails at {stage}, in a way that could not be reduced"
            break
        last = reduced.finding
        if _identity(last) in seen:
            manifest.discard(folder / name)
            continue
        seen.add(_identity(last))
        places, remains = ", ".join(places_of(job, last)), ", ".join(result.remains)
        blocker = Blocker(stage, result.signature or "", result.title or "", name, places, remains)
        found = replace(found, blockers=[*found.blockers, blocker])
        yield found
    yield replace(found, rest=f"with the bugs cut out, the rest of the model {ending}")


def _identity(finding: Finding) -> tuple[str, str]:
    return str(finding.failure.signature), (finding.culprit or finding.case).program.digest
