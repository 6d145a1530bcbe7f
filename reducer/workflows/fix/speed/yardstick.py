"""The time and memory that a fixed model takes on its target, beside the original's on its reference."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from reducer.core import Case, sizes_of
from reducer.core.reference import Unrunnable
from reducer.errors import BadInput
from reducer.failures.slowdown import timing
from reducer.failures.slowdown.builds import Build, Inputs, NotTimed
from reducer.failures.slowdown.sides import baseline_side
from reducer.job import Job, on_native_cpu, release_name
from reducer.options import parse_threshold
from reducer.stages import BENCHMARK
from reducer.workflows.fix.speed.stopwatch import Stopwatch
from reducer.workflows.fix.speed_record import Lag
from reducer.workflows.fix.states import State, Stepper

_FAR_SLOWER = "5x"  # than another runtime. Against another release, the usual limit of a slowdown holds


@dataclass(frozen=True)
class Costs:
    """Of one run on the largest sample. docs/fix.md has the keys."""

    milliseconds: dict[str, float] = field(default_factory=dict)
    memory: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)


class Yardstick:
    """With `has_baseline` the model is held to a baseline that the user has asked for, as a slowdown is."""

    def __init__(self, stepper: Stepper, stopwatch: Stopwatch, has_baseline: bool) -> None:
        self._stepper, self._job, self._stopwatch = stepper, stepper.job, stopwatch
        self.has_baseline = has_baseline

    @cached_property
    def lacking_baseline(self) -> str | None:
        """Why no toolchain can be timed beside the target, as the script of a slowdown needs it."""
        try:
            if parse_threshold(self._job.options.slower_than).factor:
                baseline_side(self._stopwatch.timed_job)
        except BadInput as error:
            return str(error)
        return None

    @cached_property
    def _native(self) -> Job | None:
        job = self._job
        with contextlib.suppress(BadInput):
            options = job.options.but(oracle=None, interesting=False, stage=BENCHMARK)
            return on_native_cpu(replace(job, options=options)) if job.format.native_tool else None
        return None

    @cached_property
    def _original(self) -> Build | None:
        return self._build(self._native, replace(self._job.case, flags=())) if self._native else None

    def costs(self, state: State) -> Costs:
        """A side that cannot be timed has none, and a later run of the job tries it again."""
        samples = self._stopwatch.samples(state)
        if not samples:
            return Costs()
        inputs = samples[-1].inputs
        builds = {"target": None if self._stopwatch.obstacle else self._stopwatch.build(state)}
        if self._native:
            builds["before"] = self._original
            builds["after"] = self._build(self._native, replace(state.case, flags=()))
        costs = Costs(sizes=sizes_of(state.case.graph, inputs))
        for name, build in builds.items():
            with contextlib.suppress(NotTimed):
                seconds, peak = self._cost(name, build, inputs) if build else (None, None)
                costs.milliseconds.update({name: round(1000 * seconds, 4)} if seconds else {})
                costs.memory.update({name: peak} if peak else {})
        return costs

    def _cost(self, side: str, build: Build, inputs: Inputs) -> tuple[float, int | None]:
        key, measure = f"cost {side} {build.digest(inputs)}", partial(build.seconds_and_memory, inputs)
        return self._stopwatch.cache.remembered(key, tuple[float, int | None], measure)

    def lag(self, state: State, costs: Costs | None = None) -> Lag | None:
        """Return how the model compares with its reference if it is too slow, or raise NotTimed.

        Where `costs` show the model to be well within the limit, nothing more is run.
        """
        build, inputs = self._stopwatch.build(state), self._stopwatch.samples(state)[-1].inputs
        limit = self._job.options.slower_than or (None if self.has_baseline else _FAR_SLOWER)
        threshold = parse_threshold(limit)
        name, reference = self._reference(inputs) if threshold.factor else ("", None)
        once = costs.milliseconds if costs and not self.has_baseline else {}
        ours, theirs = (once.get(side, 0) / 1000 for side in ("target", "before"))
        if threshold.factor and theirs and timing.is_well_within(ours, theirs, threshold.factor):
            return None
        measure = partial(timing.lags, partial(build.seconds, inputs), reference, threshold)
        times, is_slow = self._stopwatch.cache.remembered(
            f"lag {build.digest(inputs)} {name} {limit}", tuple[timing.Times, bool], measure
        )
        return Lag(times.in_words(name), round(times.ratio, 2), name or None) if is_slow else None

    def _reference(self, inputs: Inputs) -> tuple[str, Callable[[], float]]:
        """Return the name of what the original is timed on, and its clock."""
        job, interpreters = self._stopwatch.timed_job, self._stepper.meaning.judge.interpreters
        if self.has_baseline:
            side = baseline_side(job)
            build = self._build(replace(job, toolchain=side.toolchain), side.case(job.case))
            return side.name, partial(build.seconds, inputs)
        if self._native and self._original:
            return release_name(self._native.toolchain), partial(self._original.seconds, inputs)
        if not interpreters:
            raise NotTimed("there is no reference to time")

        def seconds() -> float:
            with contextlib.suppress(Unrunnable):
                if found := interpreters[0].seconds(job.original, inputs, self._stepper.budget):
                    return found
            raise NotTimed(f"{interpreters[0].name} gives no time")

        return interpreters[0].name, seconds

    def _build(self, job: Job, case: Case) -> Build:
        return Build(job.toolchain, case, job.limits, self._stepper.budget)
