"""After the bundle: reduce the failure again, in the forms that it has further down in the compiler."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reducer.core.commands import Attachment, Mode, Place
from reducer.core.toolchain import LowerForm
from reducer.errors import BadInput, Cancelled
from reducer.options import Options
from reducer.oracle.cache import Cache
from reducer.oracle.records import Failure
from reducer.pipeline import results
from reducer.pipeline.job import Job
from reducer.pipeline.observing import Baseline
from reducer.pipeline.reduction import Reduction, run_search, start_reduction
from reducer.pipeline.references import runner_for
from reducer.pipeline.stripping import stripped
from reducer.progress import Progress, Reporter
from reducer.report import bundle, sections
from reducer.report.result import Result
from reducer.search.passes import strategies
from reducer.stages import COMPILATION, PREPROCESSING
from reducer.system import folders
from reducer.system.process import Cancel, RunContext

_LEAST_SECONDS = 5
_SEARCH_SHARE = 0.5  # of the time that is left, for each form; the rest is for stripping and the next one
_MOST_BYTES = 1 << 20


def is_wanted(reduction: Reduction) -> bool:
    job, failure = reduction.job, reduction.failure
    is_an_error = failure.stage in (PREPROCESSING, COMPILATION) and failure.signature.kind not in (
        "hang",
        "memory",
    )
    can_do = job.toolchain.has_lower_forms and reduction.case.program.bytes < _MOST_BYTES
    return is_an_error and can_do and not (job.options.no_pass_test or reduction.state.stopped)


def announce(job: Job, folder: Path) -> None:
    job.reporter.show(Progress(note=f"the bundle is in {folder}; what follows only adds to it"))


def add_lower_forms(
    reduction: Reduction, place: Place, result: Result, folder: Path, cancel: Cancel
) -> Result:
    """Add the forms that fail alike to a bundle. This takes about as long as the job has, at most."""
    job, started = reduction.job, time.monotonic()
    announce(job, folder)
    job.reporter.show(Progress("reducing under one pass"))
    deadline = min(started + max(started - job.started, _LEAST_SECONDS), job.deadline)
    found: list[tuple[LowerForm, Attachment]] = []
    with contextlib.suppress(Cancelled):
        for pair in _reduced_forms(reduction, place, deadline, cancel):
            found.append(pair)
    test = next(((form.name, attachment) for form, attachment in found if form.is_test), None)
    if test is None:
        reason = (
            "time ran out" if time.monotonic() > deadline else "no single pass fails alike with stock tools"
        )
        job.reporter.note(f"there is no test of one pass: {reason}")
    result = replace(
        result,
        pass_test=test[0] if test else None,
        notes=[results.clean(job, note) for note in job.reporter.notes],
        timings=result.timings | {"pass_test": round(time.monotonic() - started, 2)},
        seconds=round(time.monotonic() - job.started, 2),
    )
    files = {name: content for _, attachment in found for name, content in attachment.files.items()}
    bundle.add_sections(folder, result, sections.pass_test(*test) if test else {}, files)
    return result


def _reduced_forms(
    reduction: Reduction, place: Place, deadline: float, cancel: Cancel
) -> Iterator[tuple[LowerForm, Attachment]]:
    job, case, done = reduction.job, reduction.case, set()
    with folders.scratch() as folder, contextlib.suppress(BadInput):  # the IR in between may not parse
        job.toolchain.write(case, folder)
        context = RunContext(folder, job.limits, Cancel(cancel, deadline), job.toolchain.variables(case))
        for form in job.toolchain.lower_forms(case, reduction.failure.stage, place, context):
            if form.name not in done and (reduced := _reduce(job, form, reduction.failure, deadline, cancel)):
                done.add(form.name)
                yield form, reduced


def _reduce(
    parent: Job, form: LowerForm, failure: Failure, deadline: float, cancel: Cancel
) -> Attachment | None:
    """Return the reduced form, if stock tools fail on it as they do on the reproducer."""
    now, given = time.monotonic(), parent.options
    if now > deadline:
        raise Cancelled
    options = Options(
        match=given.match, timeout=given.timeout, memory_limit=given.memory_limit, jobs=given.jobs
    )
    options = options.but(budget=_SEARCH_SHARE * (deadline - now))
    job = Job(parent.path, options, form.toolchain, form.case.program, form.case, Reporter(), now)
    runner = runner_for(job, COMPILATION)

    def is_alike(seen: Failure | None) -> bool:
        return seen is not None and failure.signature.matches(seen.signature)

    first = runner.observe(form.case, Mode(fast=True), Cancel(cancel, deadline))
    if not is_alike(first.failure):
        return None
    reduction = start_reduction(Baseline.of(job, form.case, runner, first), Cache(), cancel)
    reduction = run_search(reduction, strategies.LOWER_FORMS, cancel)
    best = (stripped(reduction, cancel) if reduction.state.stopped else reduction).case
    if best.program.bytes >= _MOST_BYTES:  # too long to be a test, or to be shown whole
        return None
    if not form.is_test:  # the issue has its command already
        best = replace(best, flags=form.case.flags)
    attachment = form.finish(best)
    content = attachment.files[form.name].decode()
    is_clean = results.clean(parent, content) == content  # a pass may write a path of this machine
    return attachment if is_clean and is_alike(runner.observe(best, Mode(), cancel).failure) else None
