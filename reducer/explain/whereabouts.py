"""Say where a failure comes from, in words that claim no more than the runs of pass_search.py show."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from reducer import privacy
from reducer.core import Case
from reducer.core.commands import Attachment, Place
from reducer.core.pipeline import PassRun, Pipeline
from reducer.errors import BadInput, Cancelled
from reducer.experiments import catalogue
from reducer.experiments.bench import Bench
from reducer.experiments.change import Change
from reducer.explain.pass_search import Handover, Omissions, PassSearch
from reducer.job import Job, on_release, release_name
from reducer.oracle.oracle import Answer
from reducer.progress import Progress
from reducer.search.session import Session
from reducer.stages import IMPORT, NUMERICS, RUN_STAGES
from reducer.system.process import Cancel
from reducer.system.text import listed

MOST_NAMED = 3
LEAST_SECONDS = 40  # that the search is given. For the shared cases it takes 8 to 42 on two cores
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
    job, case, runner = session.job, session.case, session.oracle.strict_runner
    is_of_a_run = runner.stage in RUN_STAGES
    bench = Bench(session.oracle, job.jobs, Cancel(cancel, deadline), runner)
    cancel = Cancel(cancel, deadline + _GRACE_SECONDS)
    job.reporter.show(Progress("looking for the pass"))
    with contextlib.ExitStack() as folders:
        pipeline = folders.enter_context(_traced(job, case, cancel))
        if pipeline is None:
            return Whereabouts(place)
        report = _Report(job, PassSearch(bench, case, pipeline, session.failure), runner.stage == NUMERICS)
        with contextlib.suppress(Cancelled):
            if is_of_a_run:
                report.try_other_backend()
            good = good or _installed_if_good(job, case, bench)
            if good and (theirs := folders.enter_context(_traced(good, case, cancel))):
                report.hand_over(theirs, release_name(good.toolchain))
        with contextlib.suppress(Cancelled):
            if not report.is_settled:
                report.leave_out(has_good=good is not None)
        return report.added_to(place, is_of_a_run)


def _installed_if_good(job: Job, case: Case, bench: Bench) -> Job | None:
    """Return the job on the release that is installed with us, if that is another one and passes."""
    if job.options.toolchain is None or job.toolchain.prefix:
        return None
    with contextlib.suppress(BadInput):
        own = on_release(job, None)
        if bench.run(Change("", toolchain=own.toolchain), _spelt_for(own, case)).passes:
            return own
    return None


def _spelt_for(job: Job, case: Case) -> Case:
    return replace(case, flags=job.toolchain.translate(case.flags))


@contextlib.contextmanager
def _traced(job: Job, case: Case, cancel: Cancel) -> Iterator[Pipeline | None]:
    case = _spelt_for(job, case)
    with job.toolchain.in_scratch(case, job.limits, cancel) as context:
        yield job.toolchain.pipeline(case, context)


class _Report:
    """Each public method makes some runs, and notes what they show."""

    def __init__(self, job: Job, search: PassSearch, checks_numbers: bool) -> None:
        self._job, self._search, self._pipeline = job, search, search.pipeline
        self._is_right, self._right = ("is right", "right") if checks_numbers else ("passes", "passes")
        self._lines: list[str] = []
        self._summary = ""
        self._phases = list(self._pipeline.phases)  # in the order in which they are searched
        self._possible = list(self._pipeline.phases)  # those that no good release has cleared
        self._likely = self._phases[:1]
        self._shown_phase: str | None = None
        self._suspects: list[PassRun] = []
        self._test: Attachment | None = None
        self.is_settled = False  # leaving passes out would add nothing

    def try_other_backend(self) -> None:
        search, backend_phases = self._search, self._pipeline.backend_phases
        trial = next(
            iter(search.bench.run_all(catalogue.other_cpu_backends(self._job), search.case, 1)), None
        )
        if trial is None or trial.answer is Answer.INVALID:
            return
        name = trial.change.label
        if trial.passes:
            self._lines.append(f"It {self._is_right} on `{name}`.")
            self._summary, self._likely = f"{self._right} on {name}", list(backend_phases)
        elif search.is_wrong(trial):
            self._lines.append(f"It fails alike on `{name}`, so the fault is in what both backends share.")
            self._summary = f"also on {name}"
            self._phases.sort(key=lambda phase: phase in backend_phases)
        else:
            self._lines.append(f"On `{name}` it fails too, but not alike.")

    def hand_over(self, good: Pipeline, name: str) -> None:
        found = self._search.hand_over(good)
        if found is None:
            self._lines.append(f"It {self._is_right} on {name}, which cannot go on from this release's IR.")
        elif 0 < len({run.name for run in found.runs}) <= MOST_NAMED:
            self._with_runs(found.runs, good, name)
        elif found.phases:
            self._with_phases(found, name)
        elif found.is_wrong_after and IMPORT in self._job.toolchain.stages:
            self._lines.append(f"It fails alike when {name} compiles what this release's importer writes.")
            self._summary, self._shown_phase, self.is_settled = "wrong as it is imported", IMPORT, True
        elif found.is_right_before:
            self._lines.append(f"It {self._is_right} when {name} only writes and runs the finished module.")
            self._summary, self.is_settled = f"{self._right} on the runtime of {name}", True

    def _with_runs(self, runs: Sequence[PassRun], good: Pipeline, name: str) -> None:
        first, last, is_one = runs[0], runs[-1], len(runs) == 1
        self._lines.append(
            f"It {self._is_right} when {name} takes over just before {_named([first])}, and fails alike when "
            f"that release takes over just after {'it' if is_one else _named([last])}."
        )
        self._test = self._pipeline.test_of(last, good) if is_one else None
        if is_one and self._test is None:
            self._lines[-1] += " Both releases make the same of that pass's input, so they differ beside it."
            self._possible = self._likely = [last.phase]
            return
        if is_one and last.runs_others:
            self._lines[-1] += " It runs further passes, which could not be taken one by one on this release."
        if not is_one:
            self._lines[-1] += " The points in between could not be told."
        self._suspects, self.is_settled = list({run.name: run for run in runs}.values()), True
        self._summary = f"first wrong after {listed([run.name for run in self._suspects], 'or')}"

    def _with_phases(self, found: Handover, name: str) -> None:
        first, last, halves = found.phases[0], found.phases[-1], []
        if found.is_right_before:
            halves.append(f"{self._is_right} when {name} takes over before the phase `{first}`")
        if found.is_wrong_after:
            halves.append(f"fails alike when {name} takes over after the phase `{last}`")
        self._lines.append(
            f"It {', and '.join(halves)}. No closer points could be told: that release could not go on from "
            "the IR there, or the time ended."
        )
        self._possible = list(found.phases)
        self._likely = [phase for phase in self._likely if phase in found.phases] or [first]
        if first == last and len(halves) == 2:
            self._shown_phase, self._summary = first, f"first wrong in the phase {first}"

    def leave_out(self, has_good: bool) -> None:
        """A pass before the phases that are in doubt may cure it too, and so point at one in them."""
        last = self._pipeline.phases.index(self._possible[-1])
        found = self._search.leave_out(
            [one for one in self._phases if one in self._pipeline.phases[: last + 1]]
        )
        try:
            self._with_omissions(found)
        finally:
            for phases, reason in (
                (found.not_replayed, "it does not fail alike when their passes are run one by one"),
                (found.not_reached, "the time ended"),
            ):
                if phases:
                    self._lines.append(f"Phases not searched, since {reason}: {listed(_as_code(phases))}.")
            if not has_good:
                self._lines.append("To go further takes a release on which it passes, and none was at hand.")

    def _with_omissions(self, found: Omissions) -> None:
        curing, order = sorted(found.curing, key=self._search.order), self._search.order
        if curing:
            self._with_cures(curing, found)
        elif found.cleared:
            count = len(found.cleared)
            self._lines.append(f"It still fails alike without any one of {count} passes that change its IR.")
        if not self._suspects:
            self._not_cleared([run for run in found.needed if run.phase in self._likely], found)
        elif (last := self._suspects[-1]) in curing:
            later = [run for run in found.needed if run.phase == last.phase and order(run) > order(last)]
            self._not_cleared(later, found)

    def _not_cleared(self, runs: Sequence[PassRun], found: Omissions) -> None:
        if runs:
            others = len(found.needed) - len(runs)
            self._lines.append(
                f"Without {_named(runs, 'or')} it fails in another way, which clears none of those."
                + (f" The same holds for {others} other passes." if others else "")
            )

    def _with_cures(self, curing: Sequence[PassRun], found: Omissions) -> None:
        """The suspects are the last of the passes that cure and of those that lower what they bring in."""
        search, is_many = self._search, len(curing) > MOST_NAMED
        each = "" if len(curing) == 1 else "any one of "
        self._lines.append(f"It {self._is_right} without {each}{_named(curing, 'or')}.")
        leads = curing[-1:] if is_many else curing
        heirs = {heir.name: (heir, run, kind) for run in leads for heir, kind in search.heirs(run, found)}
        if len(heirs) >= MOST_NAMED:
            heirs = {}
        if is_many and not heirs:
            self._lines[-1] += " Those are too many to point at one."
            return
        self._lines[-1] += " Such a pass may be at fault, or may only prepare what a later one gets wrong."
        self._lines += (
            f"`{run.name}` brings in `{kind}`, which {_named([heir])} lowers. No run has cleared that pass."
            for heir, run, kind in heirs.values()
        )
        if self._shown_phase is None:
            self._summary = f"{self._right} without {curing[-1].name}"
        suspects = sorted([*leads, *(heir for heir, _, _ in heirs.values())], key=search.order)
        self._suspects = [run for run in suspects if run.phase in self._possible][-MOST_NAMED:]
        if self._suspects:  # a pass that alone cures has better evidence than any that comes after it
            tested = curing[0] if len(curing) == 1 and curing[0] in self._suspects else self._suspects[-1]
            test = self._pipeline.test_of(search.telling_run(tested) if tested in curing else tested)
            lead = "The runs point at this pass, but do not show that it is at fault."
            self._test = test and replace(test, description=f"{lead} {test.description}")

    def added_to(self, place: Place, is_of_a_run: bool) -> Whereabouts:
        """The place of a check that fails stays what it is."""
        if not is_of_a_run:
            self._lines.append(f"The passes of the check's own phase, `{place.phase}`, were not searched.")
        place = replace(place, summary=self._summary, evidence=tuple(self._lines), is_inferred=is_of_a_run)
        first = self._pipeline.phases[0]
        if is_of_a_run and self._suspects:
            phases = ", ".join(dict.fromkeys(run.phase for run in self._suspects))
            names = ", ".join(dict.fromkeys(run.name for run in self._suspects))
            place = replace(place, phase=phases, compiler_pass=names, lowering_of=None)
        elif place.lowering_of and first in self._possible and not self.is_settled:
            place = replace(place, phase=first)
        elif is_of_a_run:
            place = replace(place, phase=self._shown_phase, lowering_of=None)
        return Whereabouts(place, self._test if self._test and _is_clean(self._job, self._test) else None)


def _named(runs: Sequence[PassRun], conjunction: str = "and") -> str:
    """Name each pass, and each phase after the last of its passes."""
    names = _as_code([run.name for run in runs])
    for at, run in enumerate(runs):
        if at + 1 == len(runs) or runs[at + 1].phase != run.phase:
            names[at] += f" (phase `{run.phase}`)"
    return listed(names, conjunction)


def _as_code(names: Sequence[str]) -> list[str]:
    return [f"`{name}`" for name in names]


def _is_clean(job: Job, test: Attachment) -> bool:
    """A pass may write a path of this machine."""
    texts = [test.changes, *(content.decode() for content in test.files.values())]
    return all(privacy.is_clean(job, one) for one in texts)
