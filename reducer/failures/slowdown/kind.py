"""The slowdown as a kind of failure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from reducer.core import Array, Case, Hint, edits
from reducer.core.commands import Mode, Place
from reducer.core.flags import variables_of
from reducer.core.toolchain import Toolchain
from reducer.errors import BadInput
from reducer.failures.failure import Check, Failure, Observation
from reducer.failures.runner import Runner
from reducer.failures.signature import Signature
from reducer.failures.slowdown import timing
from reducer.failures.slowdown.runner import TimedRunner
from reducer.failures.slowdown.sides import baseline_side
from reducer.failures.slowdown.timing import Times
from reducer.job import Job
from reducer.options import parse_threshold
from reducer.passes import strategies
from reducer.stages import BENCHMARK, COMPILATION, TIMED_STAGES
from reducer.system import folders, text
from reducer.system.process import Cancel
from reducer.toolchains.opening import as_release

_BASELINE_VARIABLE = "BASELINE"
_SUBJECT = "subject"  # the folder in which the script runs the side under test


@dataclass(frozen=True)
class QuickSide:
    name: str = ""
    commands: tuple[str, ...] = ()
    is_elsewhere: bool = False
    release: str | None = None


@dataclass(frozen=True)
class Growth:
    size: str  # in words
    times: tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Slowdown(Failure):
    measured: Times = Times()
    baseline: QuickSide = QuickSide()
    original: Times | None = None  # once a search is held to this failure
    growth: Growth | None = None

    name = "slow"
    own_stages = TIMED_STAGES
    is_measured = True
    shows_in_logs = False
    schedule = strategies.SLOWDOWNS
    evidence_template = "failures/slowdown/evidence.md.j2"
    steps_template = "failures/slowdown/steps.md.j2"
    place_heading = "Where the most time goes"

    @classmethod
    def runner_for(cls, job: Job, case: Case, plain: Runner) -> Runner:
        """`plain` has the reference that vouches for the inputs."""
        stage, threshold = job.options.stage or BENCHMARK, parse_threshold(job.options.slower_than)
        side = baseline_side(job) if threshold.factor else None
        if stage == BENCHMARK:
            _require_timer(job.toolchain, case)
            if side:
                _require_timer(side.toolchain, case)
        return TimedRunner(
            job.toolchain,
            stage,
            plain.limits,
            plain.judge,
            plain.kinds,
            plain.reference,
            timed=stage,
            baseline=side,
            threshold=threshold,
            as_failure=cls._of_times,
        )

    @classmethod
    def _of_times(cls, runner: TimedRunner, case: Case, measured: Times) -> Self:
        baseline = QuickSide()
        if side := runner.baseline:
            commands = tuple(text.pasteable(one.argv) for one in runner.baseline_in_bundle(case)[0])
            baseline = QuickSide(side.name, commands, side.is_elsewhere, side.release)
        signature = Signature(cls.name, ("slower than it should be",))
        words = measured.in_words(baseline.name)
        return cls(runner.timed, signature, words, f"{words}\n", measured=measured, baseline=baseline)

    def with_hint(self, runner: Runner, case: Case, cancel: Cancel) -> Failure:
        if case.program.nodes == 1:
            return self
        return replace(self, hint=_where_the_time_goes(runner, case, cancel)[1])

    def matches(self, other: Failure | None) -> bool:
        if not isinstance(other, Slowdown) or other.stage != self.stage:
            return False
        if self.original is None:
            return True
        return timing.keeps_enough(other.measured, self.measured, self.original, timing.SCALES[self.stage])

    def accepts(self, found: Failure, candidate: Case, parent: Case) -> bool:
        """Where a slow candidate does its parent's work, a smaller loss is only chance."""
        ours, theirs = (one.program.measure._replace(clutter=0) for one in (candidate, parent))
        does_the_same = ours == theirs and candidate.flags == parent.flags
        return self.matches(found) or (isinstance(found, Slowdown) and does_the_same)

    def after(self, accepted: Failure) -> Failure:
        assert isinstance(accepted, Slowdown)
        return replace(accepted, original=self.original or self.measured)

    def is_cured(self, observation: Observation) -> bool:
        """A baseline that gets slower is no cure: half of the lost time has to be won back."""
        if not isinstance(observation.near_miss, Slowdown):
            return False
        to_win = self.measured.lost / 2 if self.measured.baseline_times else 0
        return observation.near_miss.measured.seconds <= self.measured.seconds - to_win

    @property
    def seconds_taken(self) -> float:
        return self.measured.seconds

    def check(self, runner: Runner, case: Case, expected: Sequence[Array], folder: Path) -> Check:
        assert isinstance(runner, TimedRunner)
        (commands, timer), side = runner.own.commands(case, runner.timed), runner.baseline
        values: dict[str, object] = {
            "measured": self.measured,
            "factor": runner.threshold.factor,
            "timer": timer,
            "side": side,
        }
        variables = {}
        if side:
            if side.toolchain.name != runner.toolchain.name:
                side.toolchain.write(side.case(case), folder)
            side_commands, side_timer, scripts = runner.baseline_in_bundle(case)
            for name, script in (scripts | runner.toolchain.scripts(case)).items():
                folders.write_whole(folder / name, script)
            side_variables = variables_of(side.case(case).flags)
            values |= {
                "side_commands": side_commands,
                "side_timer": side_timer,
                "side_variables": side_variables,
            }
            variables[_BASELINE_VARIABLE] = side.toolchain.environment.search_path()
        template = "failures/slowdown/repro.sh.j2"
        return Check(
            commands, None, template=template, values=values, variables=variables, work_folder=_SUBJECT
        )

    @classmethod
    def restored(cls, stage: str, signature: Signature, headline: str, result: Mapping[str, Any]) -> Self:
        stored = result["slowdown"] or {}
        release = stored.get("baseline_release")
        baseline = QuickSide(
            is_elsewhere=bool(stored.get("baseline_is_elsewhere")),
            release=release if isinstance(release, str) else None,
        )
        return cls(stage, signature, headline, baseline=baseline)

    def rerun_options(self) -> dict[str, Any]:
        if not self.baseline.is_elsewhere:
            return {}
        if self.baseline.release is None:
            raise BadInput(
                "this bundle's baseline is not a release; run its repro.sh with BASELINE set to those tools"
            )
        return {"good_toolchain": as_release(self.baseline.release)}

    def locate(self, runner: Runner, case: Case, cancel: Cancel) -> Place:
        return _where_the_time_goes(runner, case, cancel)[0]

    def examined(self, runner: Runner, case: Case, cancel: Cancel) -> Failure:
        """Time a slow compile at a quarter and a half of the largest size that matters."""
        assert isinstance(runner, TimedRunner)
        if self.stage == BENCHMARK:
            return self
        for size, _, (name, axis) in sorted(strategies.next_smaller(case), reverse=True)[:2]:
            times = []
            for smaller in filter(None, (size // 4, size // 2)):
                resized = case.apply([edits.Resize(((size, smaller),))])
                if resized and not resized.program.problem and (seconds := runner.own_time(resized, cancel)):
                    times.append((smaller, seconds))
            if times and times[0][1] < self.measured.seconds / 2:
                return replace(
                    self, growth=Growth(f"axis {axis} of {name}", (*times, (size, self.measured.seconds)))
                )
        return self

    @property
    def symptom(self) -> str:
        verb = "run" if self.stage == BENCHMARK else "compile"
        if not self.measured.baseline_times:
            return f" takes {text.human_time(self.measured.seconds)} to {verb}"
        return f" takes {self.measured.ratio:.1f} times as long to {verb} as on {self.baseline.name}"

    @property
    def search_words(self) -> list[str]:
        return ["slow"]

    def result_keys(self) -> dict[str, Any]:
        measured, baseline = self.measured, self.baseline
        keys: dict[str, Any] = {
            "ratio": round(measured.ratio, 2),
            "seconds": measured.seconds,
            "times": list(measured.times),
            "baseline": baseline.name or None,
            "baseline_seconds": min(measured.baseline_times, default=None),
            "baseline_times": list(measured.baseline_times),
            "baseline_commands": list(baseline.commands),
            "baseline_release": baseline.release,
            "baseline_is_elsewhere": baseline.is_elsewhere,
            "clock": "cpu" if measured.is_cpu_time else "wall",
        }
        if self.original:
            keys["original_ratio"] = round(self.original.ratio, 2)
            keys["original_seconds"] = self.original.seconds
            keys["growth"] = self.growth and {
                "size": self.growth.size,
                "times": list(map(list, self.growth.times)),
            }
        return {"slowdown": keys}


def _require_timer(toolchain: Toolchain, case: Case) -> None:
    if not (toolchain.runtime and toolchain.runtime.timer(case)):
        raise BadInput(
            f"{toolchain.name} cannot be given inputs here, so a run cannot be timed; "
            "choose sizes with --dim and not with its flags, or use --stage compile_time"
        )


def _where_the_time_goes(runner: Runner, case: Case, cancel: Cancel) -> tuple[Place, Hint | None]:
    toolchain = runner.toolchain
    with toolchain.in_scratch(case, runner.limits, cancel) as context:
        for command in toolchain.commands(case, COMPILATION)[:-1]:
            toolchain.run(command, context, Mode(fast=True))
        return toolchain.locate_slowdown(case, runner.stage, context)
