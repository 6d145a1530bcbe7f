"""Say where a failure comes from, in words that claim no more than the runs of pass_search.py show."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from reducer import privacy
from reducer.core import Case
from reducer.core.commands import Attachment, Place
from reducer.core.pipeline import PassRun, Pipeline
from reducer.errors import Cancelled
from reducer.experiments import catalogue
from reducer.experiments.bench import Bench
from reducer.explain.pass_search import Handover, Omissions, PassSearch
from reducer.job import Job, release_name
from reducer.oracle.oracle import Answer
from reducer.progress import Progress
from reducer.search.session import Session
from reducer.stages import IMPORT, NUMERICS, RUN_STAGES
from reducer.system.process import Cancel
from reducer.system.text import listed

MOST_NAMED = 3
LEAST_SECONDS = 40  # that the search is given. For the shared cases it takes 7 to 30 on two cores
_GRACE_SECONDS = 5  # for the test, once the probes have had their time
_MOST_NODES = 50  # the trace of a compile takes about 3 MB for each


class Whereabouts(NamedTuple):
    place: Place
    test: Attachment | None = None


def can_be_found(session: Session, place: Place) -> bool:
    """Return whether the failure shows in a run or in a check, and so not in the pass that is at fault."""
    failure = session.failure
    shows_later = failure.stage in RUN_STAGES or session.job.toolchain.is_a_check(place)
    is_a_bug = not (failure.meets_limit or failure.excuse or session.baseline.cause == "model")
    return shows_later and is_a_bug and session.case.program.nodes <= _MOST_NODES


def find(session: Session, place: Place, good: Job | None, deadline: float, cancel: Cancel) -> Whereabouts:
    """Add to what is known of the place. No further probe starts after `deadline`."""
    job, case, runner = session.job, session.case, session.oracle.runner
    if runner.stage in RUN_STAGES and runner.reference:  # without a pass, it may run only to give nonsense
        runner = replace(runner, stage=NUMERICS)
    bench = Bench(session.oracle, job.jobs, Cancel(cancel, deadline), runner)
    cancel = Cancel(cancel, deadline + _GRACE_SECONDS)
    job.reporter.show(Progress("looking for the pass"))
    with contextlib.ExitStack() as folders:
        pipeline = folders.enter_context(_traced(job, case, cancel))
        if pipeline is None:
            return Whereabouts(place)
        report = _Report(job, PassSearch(bench, case, pipeline), place)
        with contextlib.suppress(Cancelled):
            if runner.stage in RUN_STAGES:
                report.try_other_backend()
            if good and (theirs := folders.enter_context(_traced(good, case, cancel))):
                report.hand_over(theirs, release_name(good.toolchain))
        if not report.suspects:
            report.leave_out(has_good=good is not None)
        return report.finished()


@contextlib.contextmanager
def _traced(job: Job, case: Case, cancel: Cancel) -> Iterator[Pipeline | None]:
    case = replace(case, flags=job.toolchain.translate(case.flags))
    with job.toolchain.in_scratch(case, job.limits, cancel) as context:
        yield job.toolchain.pipeline(case, context)


class _Report:
    """Each method makes some runs, and notes what they show. A later one has the better evidence."""

    def __init__(self, job: Job, search: PassSearch, place: Place) -> None:
        self._job, self._search, self._pipeline, self._place = job, search, search.pipeline, place
        runner = search.bench.runner
        self._is_right = "is right" if runner and runner.stage == NUMERICS else "passes"
        self._lines: list[str] = []
        self._summary = ""
        self._phases = list(self._pipeline.phases)  # those that may hold the fault, the likeliest first
        self._shown_phase: str | None = None
        self._likely_phases = self._phases[:1]
        self._test: Attachment | None = None
        self.suspects: list[PassRun] = []

    def try_other_backend(self) -> None:
        job, search, backend_phases = self._job, self._search, self._pipeline.backend_phases
        others = catalogue.other_cpu_backends(job)
        trial = next(iter(search.bench.run_all(others, search.case, 1)), None)
        if trial is None or trial.answer is Answer.INVALID:
            return
        name = trial.change.label
        if trial.passes:
            self._lines.append(f"It {self._is_right} on `{name}`.")
            self._summary = f"{self._is_right.removeprefix('is ')} on {name}"
            self._likely_phases = list(backend_phases)
        elif search.is_wrong(trial):
            self._lines.append(f"It fails alike on `{name}`, so the fault is in what both backends share.")
            self._summary = f"also on {name}"
            self._phases.sort(key=lambda phase: phase in backend_phases)
        else:
            self._lines.append(f"On `{name}` it fails too, but not alike.")

    def hand_over(self, good: Pipeline, name: str) -> None:
        found = self._search.hand_over(good)
        if found is None:
            self._lines.append(f"It passes on {name}, but that release cannot go on from this one's IR.")
            return
        names = list(dict.fromkeys(run.name for run in found.runs))
        if 0 < len(names) <= MOST_NAMED:
            self._with_runs(found.runs, good, name)
        elif found.phases:
            self._with_phases(found, name)
        elif found.is_wrong_after:
            source = (
                "this release's importer writes" if IMPORT in self._job.toolchain.stages else "it is given"
            )
            self._lines.append(f"It fails alike when {name} compiles the IR that {source}.")
            self._summary, self._phases = "wrong as it is imported", []
        else:
            self._lines.append(f"It {self._is_right} when {name} only writes and runs the finished module.")
            self._summary, self._phases = f"{self._is_right.removeprefix('is ')} on the runtime of {name}", []

    def _with_runs(self, runs: Sequence[PassRun], good: Pipeline, name: str) -> None:
        first, last = runs[0], runs[-1]
        after = "just after it" if len(runs) == 1 else f"just after {_named([last])}"
        self._lines.append(
            f"It {self._is_right} when {name} takes over just before {_named([first])}, and fails alike when "
            f"that release takes over {after}."
            + (" In between, that release cannot go on from this one's IR." if len(runs) > 1 else "")
        )
        self._test = self._pipeline.test_of(last, good) if len(runs) == 1 else None
        if len(runs) == 1 and self._test is None:
            self._lines[-1] += " Both releases make the same of that pass's input, so they differ beside it."
            self._phases = self._likely_phases = [last.phase]
            return
        self.suspects = list({run.name: run for run in runs}.values())
        self._summary = f"first wrong after {listed([run.name for run in self.suspects], 'or')}"

    def _with_phases(self, found: Handover, name: str) -> None:
        first, last = found.phases[0], found.phases[-1]
        halves = [
            f"{self._is_right} when {name} takes over before the phase `{first}`"
        ] * found.is_right_before
        halves += [f"fails alike when {name} takes over after the phase `{last}`"] * found.is_wrong_after
        self._lines.append(
            f"It {', and '.join(halves)}. No closer points could be told: that release could not go on "
            "from the IR there, or the time ended."
        )
        self._phases = self._likely_phases = list(found.phases)
        if len(found.phases) == 1 and found.is_right_before and found.is_wrong_after:
            self._shown_phase, self._summary = first, f"first wrong in the phase {first}"

    def leave_out(self, has_good: bool) -> None:
        found = self._search.leave_out(self._phases)
        if found.curing:
            self._with_cures(found)
        elif found.cleared:
            self._lines.append(
                "No pass that was left out cures it. Of those that change the IR, it still fails alike "
                f"without each of {len(found.cleared)}."
            )
        if not self.suspects and (
            needed := [run for run in found.needed if run.phase in self._likely_phases]
        ):
            others = len(found.needed) - len(needed)
            self._lines.append(
                f"Without {_named(needed, 'or')} it fails in another way, so those are not cleared"
                + (f", and nor are {others} such passes of other phases." if others else ".")
            )
        for phases, reason in (
            (found.not_replayed, "it does not fail alike when their passes are run one by one"),
            (found.not_reached, "the time ended"),
        ):
            if phases:
                self._lines.append(
                    f"Not searched, since {reason}: {', '.join(f'`{one}`' for one in phases)}."
                )
        if not has_good:
            self._lines.append("To go further takes a release on which it passes, and none was given.")

    def _with_cures(self, found: Omissions) -> None:
        """The suspects are the last of the passes that cure and of those that lower what they bring in."""
        search, curing = self._search, sorted(found.curing, key=self._search.order)
        each = "" if len(curing) == 1 else "any one of "
        self._lines.append(f"It {self._is_right} without {each}{_named(curing, 'or')}.")
        leads = curing if len(curing) <= MOST_NAMED else curing[-1:]
        heirs = {heir.name: (heir, run, kind) for run in leads for heir, kind in search.heirs(run, found)}
        if len(heirs) >= MOST_NAMED:
            heirs = {}
        if len(curing) > MOST_NAMED and not heirs:
            self._lines[-1] += " Those are too many to point at one."
            return
        self._lines[-1] += " Such a pass may be at fault, or may only prepare what a later one gets wrong."
        self._lines += (
            f"`{run.name}` brings in `{kind}`, which {_named([heir])} lowers. No run has cleared that pass."
            for heir, run, kind in heirs.values()
        )
        self._summary = f"{self._is_right.removeprefix('is ')} without {curing[-1].name}"
        suspects = [*leads, *(heir for heir, _, _ in heirs.values())]
        self.suspects = sorted(suspects, key=search.order)[-MOST_NAMED:]
        last = self.suspects[-1]
        if test := self._pipeline.test_of(search.telling_run(last) if last in curing else last):
            lead = (
                "The runs do not show which pass is at fault. This is the last of those that they point at."
            )
            self._test = replace(test, description=f"{lead} {test.description}")

    def finished(self) -> Whereabouts:
        place, test = replace(self._place, summary=self._summary, evidence=tuple(self._lines)), self._test
        if test and not _is_clean(self._job, test):  # a pass may write a path of this machine
            test = None
        if self._search.bench.oracle.failure.stage not in RUN_STAGES:  # the place stays that of the check
            return Whereabouts(place, test)
        place = replace(place, is_inferred=True)
        if self.suspects:
            phases = ", ".join(dict.fromkeys(run.phase for run in self.suspects))
            names = ", ".join(dict.fromkeys(run.name for run in self.suspects))
            place = replace(place, phase=phases, compiler_pass=names, lowering_of=None)
        elif self._shown_phase:
            is_first = self._shown_phase == self._pipeline.phases[0]
            place = replace(
                place, phase=self._shown_phase, lowering_of=place.lowering_of if is_first else None
            )
        return Whereabouts(place, test)


def _named(runs: Iterable[PassRun], conjunction: str = "and") -> str:
    """Name each pass, and each phase after the last of its passes."""
    runs = list(runs)
    following = [*(run.phase for run in runs[1:]), None]
    return listed(
        [
            f"`{run.name}`" + (f" (phase `{run.phase}`)" if run.phase != after else "")
            for run, after in zip(runs, following, strict=True)
        ],
        conjunction,
    )


def _is_clean(job: Job, test: Attachment) -> bool:
    texts = [test.description, *(content.decode() for content in test.files.values())]
    return all(privacy.clean(job, one) == one for one in texts)
