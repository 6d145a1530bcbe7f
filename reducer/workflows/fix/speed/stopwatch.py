"""Time and profile the whole model after some steps. What was measured is cached like any other run."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

from reducer.core import sizes_of
from reducer.core.commands import Kernel
from reducer.core.reference import Unrunnable
from reducer.diagnose.baseline import run_baseline
from reducer.diagnose.observing import Baseline
from reducer.errors import BadInput
from reducer.failures.slowdown import timing
from reducer.failures.slowdown.builds import Build
from reducer.inputs.samples import Sample
from reducer.job import Job, for_timing
from reducer.oracle import keys
from reducer.oracle.cache import Cache
from reducer.progress import Progress
from reducer.repairs.hot_spots import HotSpot, hot_spots
from reducer.repairs.parts import Part, part_around
from reducer.search.session import Session
from reducer.workflows.fix.speed_record import Gain, Timed
from reducer.workflows.fix.states import State, Stepper, job_for_part

_ANY_TIME = "1us"  # under this limit each run is a slowdown, and so is reported with its time


class Stopwatch:
    """Its methods raise NotTimed with the reason, and Cancelled once the budget ends."""

    def __init__(self, stepper: Stepper, cache: Cache) -> None:
        self._stepper, self._job, self.cache = stepper, stepper.job, cache.part("times")
        self._builds: dict[str, Build] = {}

    @cached_property
    def timed_job(self) -> Job:
        return for_timing(self._job)

    @property
    def obstacle(self) -> str | None:
        """Why the target cannot be timed. The CPU may check numbers in its place, but never times."""
        toolchain = self._job.toolchain
        return toolchain.runtime.cannot_run() if toolchain.runtime else f"{toolchain.name} times no run"

    def samples(self, state: State) -> list[Sample]:
        """Return up to three of different sizes, the largest last. If the user chose sizes, only those."""
        ran, graph = state.checked.baseline.case, state.case.graph
        known = self._stepper.meaning.samples_for(state.case)
        if not known and ran.needs_execution:
            known = [Sample("", ran.inputs, generated=frozenset(ran.inputs) - ran.from_data)]
        dims = self._job.options.dims.items()
        chosen = [one for one in known if one.given] or [
            one
            for one in known
            if all(sizes_of(graph, one.inputs).get(dim, size) == size for dim, size in dims)
        ]
        by_shapes: dict[object, Sample] = {}
        for sample in chosen or known:
            by_shapes.setdefault(frozenset((name, one.shape) for name, one in sample.inputs.items()), sample)
        ranked = sorted(by_shapes.values(), key=lambda one: sum(array.size for array in one.inputs.values()))
        return ranked if len(ranked) <= 3 else [ranked[0], ranked[len(ranked) // 2], ranked[-1]]

    def build(self, state: State) -> Build:
        case, stepper = state.case, self._stepper
        if case.digest not in self._builds:
            built = stepper.checker.built(case)
            build = Build(self.timed_job.toolchain, case, self._job.limits, stepper.budget, built)
            self._builds[case.digest] = build
        return self._builds[case.digest]

    def keep_only(self, state: State) -> None:
        """Free the disk of all other builds."""
        self._builds = {} if self.obstacle else {state.case.digest: self.build(state)}

    def gain(self, old: State, new: State) -> tuple[Gain, bool]:
        """Time two states in turns. Return the figures, and whether the new one is clearly faster."""
        samples, builds = self.samples(old), (self.build(old), self.build(new))

        def measured() -> tuple[Gain, bool]:
            clocks = ([partial(build.seconds, one.inputs) for one in samples] for build in builds)
            least, is_faster = timing.race(*clocks)
            times = tuple(
                Timed(one.label, sizes_of(old.case.graph, one.inputs), 1000 * before, 1000 * after)
                for one, (before, after) in zip(samples, least, strict=True)
            )
            if not is_faster:
                return Gain(times), False
            largest = samples[-1].inputs
            costs: dict[str, list[int | None]] = {
                "model": [one.case.program.bytes for one in (old, new)],
                "compiled": [build.compiled_bytes(largest) for build in builds],
                "memory": [build.seconds_and_memory(largest)[1] for build in builds],
            }
            return Gain(
                times, {name: (one, other) for name, (one, other) in costs.items() if one and other}
            ), True

        self._job.reporter.show(Progress("timing the model before and after"))
        return self.cache.remembered(f"gain {old.case.digest} {new.case.digest}", tuple[Gain, bool], measured)

    def spots(self, state: State) -> list[HotSpot]:
        build, inputs = self.build(state), self.samples(state)[-1].inputs
        self._job.reporter.show(Progress("finding the ops that take the time"))
        key = f"kernels {build.digest(inputs)}"
        kernels = self.cache.remembered(key, list[Kernel], partial(build.kernels, inputs))
        return hot_spots(kernels, state.case, self._job.original.graph)

    def part(self, state: State, ops: Sequence[str]) -> Part | None:
        """Return some ops alone, with the values that they have in the whole. No ops mean the whole."""
        samples, interpreters = self.samples(state), self._stepper.meaning.judge.interpreters
        if not ops:
            return Part(state.case, replace(samples[-1], expected={}, source=None))
        for sample in reversed(samples) if interpreters else ():  # a branch may not take each of them
            with contextlib.suppress(Unrunnable):
                if part := part_around(state.case, ops, sample, interpreters[0], self._stepper.budget):
                    return part
        return None

    def slowdown_of(self, part: Part, slower_than: str | float | None) -> Baseline | None:
        """Return the baseline of a part, if it is slower than that, and has no other failure."""
        job = job_for_part(self.timed_job, part)
        job = replace(job, options=job.options.but(slower_than=slower_than))
        cache = self.cache.part(keys.digest(part.case.digest, slower_than))
        with contextlib.suppress(BadInput):  # the baseline cannot run it
            baseline = run_baseline(job, self._stepper.budget, cache, samples=[part.sample])
            return baseline if baseline.failure and baseline.failure.is_measured else None
        return None

    def session_for(self, part: Part) -> Session | None:
        """Return a session whose bench gives the time of each change to a part."""
        baseline = self.slowdown_of(part, _ANY_TIME)
        if baseline is None:
            return None
        return Session.start(baseline, self.cache.part("changes"), self._stepper.budget)
