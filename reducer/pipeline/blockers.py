"""--keep-going: cut each bug out of the model, and reduce the next."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reducer.core import patterns
from reducer.pipeline.baseline import run_baseline
from reducer.pipeline.job import Job
from reducer.pipeline.reducing import reduce_job
from reducer.pipeline.references import input_provider
from reducer.report import bundle_files
from reducer.report.result import Result
from reducer.system.process import Cancel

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


def places_of(job: Job, found: Result) -> list[str]:
    """Return what the original calls each op at which a bug's pattern occurs."""
    program = job.case.program
    labels = (program.graph.ops[op].label for op in patterns.places(program, found.replay["pattern"]))
    return list(filter(None, labels))


def keep_going(job: Job, first: Result, folder: Path) -> Iterator[Result]:
    """Yield the first bug's result again each time that it gains a blocker or a note."""
    last, seen = first, {(first.signature, first.replay["digest"])}
    first = replace(first, places=places_of(job, first))
    yield first
    for _attempt in range(MOST_BLOCKERS):
        if time.monotonic() > job.deadline:  # a stopped search has found no culprit to cut out
            note = "the budget ended before all blockers were looked for; raise --budget to find more"
            job.reporter.note(note)
            yield replace(first, notes=[*first.notes, note])
            return
        remaining = without_culprit(job, last.replay["pattern"], last.origin)
        failure = run_baseline(remaining, Cancel()).failure if remaining else None
        if remaining is None or failure is None or failure.is_rounding:
            return
        job, name = remaining, f"blockers/{len(first.blockers) + 2}"
        last, _ = reduce_job(replace(job, options=job.options.but(stage=failure.stage)), folder / name)
        if last.interrupted:
            raise KeyboardInterrupt
        if last.bundle is None:
            return
        if (last.signature, last.replay["digest"]) in seen:
            bundle_files.discard(folder / name)
            continue
        seen.add((last.signature, last.replay["digest"]))
        places = ", ".join(places_of(job, last))
        entry = {"stage": last.stage or "", "signature": last.signature or "", "title": last.title or ""}
        first = replace(
            first,
            blockers=[
                *first.blockers,
                entry | {"folder": name, "places": places, "remains": ", ".join(last.remains)},
            ],
        )
        yield first
