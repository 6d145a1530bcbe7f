"""The main job: from a failing model to a verified bundle."""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from reducer.case import Case
from reducer.case.load import trivial_like
from reducer.engine.schedule import EVERYTHING, Schedule, weightless
from reducer.engine.search import Search
from reducer.errors import BadInput, Cancelled
from reducer.jobs import results
from reducer.jobs.events import Progress
from reducer.jobs.examine import FIRST_LOOK, Finding, examine, static_stage
from reducer.jobs.job import Job
from reducer.jobs.publish import Publication
from reducer.options import RUN_STAGES
from reducer.oracle.cache import Cache
from reducer.oracle.feeding import Feeder
from reducer.oracle.oracle import Answer, Oracle, Verdict, needs_replays
from reducer.report import bundle
from reducer.report.result import Result
from reducer.system import folders
from reducer.system.process import Cancel
from reducer.toolchains.base import Mode

_ATTEMPTS = 3
# With this many bytes to a node, the original's run is mostly weights, and the weightless model is far ahead.
_HEAD_START_BYTES = 50_000
_HEAD_START_TOTAL = 8 << 20
_SAVED_BYTES = 256 << 20  # a larger best case is little more than the original, which is on disk already
_SAVE_SHARE = 20  # saving takes at most one part in this many of the time
# These change how a job is run or where it goes, but not what a probe shows.
_NOT_IN_KEY = {"jobs": None, "budget": None, "output": None, "workarounds": False, "keep_going": False}


@dataclass
class Hunt:
    """A search for one locked failure."""

    finding: Finding
    oracle: Oracle
    search: Search


class Reduction:
    def __init__(self, job: Job, folder: Path | None, schedule: Schedule = EVERYTHING) -> None:
        """Without a `folder` nothing is written."""
        self.job = job
        self.hunt: Hunt | None = None
        self.stopped = False
        self.cancel = Cancel()
        self._folder = folder
        self._schedule = schedule
        self._cache = open_cache(job)
        self._budget = Cancel(self.cancel, job.deadline)
        self._timings = {"loading": round(time.monotonic() - job.started, 2)}
        self._early: Result | None = None  # verified while the original was still running
        self._saved: Case | None = None
        self._next_save = 0.0

    def run(self) -> Result:
        """An interrupt gives a result too, once there is a failing case to keep."""
        assert self._folder is not None
        try:
            result = self.search() or self._early or self._publish(self._folder)
        except KeyboardInterrupt:
            self.cancel.set()
            if self.hunt is None:
                raise
            return self._publication("stopped").unverified(self._folder, interrupted=True)
        finally:
            self.cancel.set()
        if result.bundle is None and self._saved is not None:
            bundle.discard(bundle.unfinished_home(self._folder))
        self.finish()
        return result

    def finish(self) -> None:
        if not self.stopped:
            self._cache.discard()

    def search(self) -> Result | None:
        """Leaves the search in `hunt`, or returns the reason why there is nothing to reduce."""
        if self._cache.resumed:
            self.job.note(f"resuming: {self._cache.resumed} probes of an earlier run are cached")
        with ThreadPoolExecutor(1) as pool:
            try:
                original = pool.submit(self._examine)
                if self.job.jobs == 1 or not self.job.toolchain.is_steady:
                    original.result()
                self._head_start(original)
                finding = original.result()
            except BaseException:
                self.cancel.set()
                raise
        if answer := results.nothing_to_reduce(finding):
            self.hunt = None
            return answer
        assert finding.failure is not None
        if self.hunt is not None and finding.failure.matches(self.hunt.oracle.failure):
            self.hunt.search.history.insert(0, Verdict(Answer.SAME, finding.case, finding.failure))
            return None
        self._begin(finding)
        self._continue(self._budget)
        return None

    def _examine(self) -> Finding:
        started = time.monotonic()
        finding = examine(self.job, self.cancel, self._cache)
        self._timings["original"] = round(time.monotonic() - started, 2)
        return finding

    def _head_start(self, original: Future[Finding]) -> None:
        """Reduce the weightless model while the original is still running; it counts if they fail alike."""
        job, program = self.job, self.job.case.program
        heavy = program.bytes > max(_HEAD_START_TOTAL, _HEAD_START_BYTES * program.nodes)
        if (
            not heavy
            or job.options.stage in RUN_STAGES
            or job.options.good_toolchain
            or self._schedule is not EVERYTHING
        ):
            return
        in_vain = Cancel(self._budget)

        def compare(_: object = None) -> None:
            if original.done():
                failure = (
                    None
                    if original.exception() or results.nothing_to_reduce(original.result())
                    else original.result().failure
                )
                if failure is None or (
                    self.hunt is not None and not failure.matches(self.hunt.oracle.failure)
                ):
                    in_vain.set()

        def confirm() -> None:
            wait([original])
            compare()
            in_vain.check()

        original.add_done_callback(compare)
        with contextlib.suppress(Cancelled):
            in_vain.check()
            light = job.case.apply(weightless(job.case))
            if light is None or (light.program.problem and not program.problem):
                return
            runner = job.runner(static_stage(job))
            observation = runner.observe(light, FIRST_LOOK, in_vain)
            failure = observation.failure
            if (
                failure
                and failure.signature.kind in ("message", "match")
                and not needs_replays(runner, observation)
            ):
                self._begin(Finding(job, light, replace(runner, stage=failure.stage), observation))
                compare()
                self._continue(in_vain)
                if self._folder is not None and not original.done() and not in_vain.is_set():
                    result = self._verify(self._folder, in_vain, confirm)
                    self._early = result if result.verified else None
        if self.hunt is not None and in_vain.is_set() and not self._budget.is_set():
            self.hunt = None

    def _begin(self, finding: Finding) -> None:
        job, options = finding.job, finding.job.options
        if job.onnx_reference is not None:
            job.onnx_reference.start()
        feeder = Feeder(
            job.onnx_reference, finding.case if finding.case.live else job.case, options.seed, options.dims
        )
        good = (
            replace(finding.runner, toolchain=job.on(options.good_toolchain).toolchain)
            if options.good_toolchain
            else None
        )
        oracle = Oracle(finding.runner, feeder, self._cache, finding.observation, finding.rate, good)
        if not oracle.passes_when_good(finding.case, self.cancel):
            raise BadInput(
                f"the model does not pass on --good-toolchain {options.good_toolchain}; name one on which "
                "it does"
            )
        if job.toolchain.opaque and self._schedule is EVERYTHING:
            self._refuse_blind_oracle(finding)
        start = Verdict(Answer.SAME, finding.case, finding.failure)
        self.hunt = Hunt(finding, oracle, Search(oracle, [start], job.jobs, self._listen))

    def _refuse_blind_oracle(self, finding: Finding) -> None:
        """A command that fails alike on a trivial model would accept any candidate at all."""
        python = finding.job.toolchain.environment.with_own_tools().require("python")
        trivial = Case(trivial_like(finding.case.program, python), finding.case.flags)
        failure = finding.runner.observe(trivial, Mode(), self.cancel).failure
        if failure and finding.failure and finding.failure.matches(failure):
            raise BadInput(
                f"--oracle fails in the same way on a trivial model ({failure.headline[:200]}); check the "
                "command"
            )

    def _continue(self, cancel: Cancel) -> None:
        assert self.hunt is not None
        started = time.monotonic()
        try:
            self.hunt.search.run(self._schedule, cancel)
        except Cancelled:
            self.stopped = self._budget.is_set()
        self._timings["search"] = round(self._timings.get("search", 0) + time.monotonic() - started, 2)

    def _listen(self, strategy: str, best: Case) -> None:
        assert self.hunt is not None
        self.job.watcher(Progress(strategy, best.program.nodes, best.program.bytes, self.hunt.oracle.probes))
        now = time.monotonic()
        if (
            self._folder is None
            or best is self._saved
            or now < self._next_save
            or best.program.bytes > _SAVED_BYTES
        ):
            return
        if best.program is not self.job.case.program or best.program.bytes < _HEAD_START_TOTAL:
            self._publication("stopped").unverified(self._folder)
            self._saved, self._next_save = best, now + _SAVE_SHARE * (time.monotonic() - now)

    def _publication(self, status: str) -> Publication:
        assert self.hunt is not None
        finding = self.hunt.finding
        return Publication(
            finding.job, self.hunt.oracle, self.hunt.search.history[-1], status, self._timings, finding.dims
        )

    def _verify(self, folder: Path, cancel: Cancel, confirm: Callable[[], None] = lambda: None) -> Result:
        assert self.hunt is not None
        best = self.hunt.search.best.program
        self.job.watcher(Progress("verifying", best.nodes, best.bytes, self.hunt.oracle.probes))
        return self._publication("stopped" if self.stopped else "reduced").verified(folder, cancel, confirm)

    def _publish(self, folder: Path) -> Result:
        assert self.hunt is not None
        oracle, search = self.hunt.oracle, self.hunt.search
        for attempt in range(1, _ATTEMPTS + 1):
            result = self._verify(folder, self.cancel)
            if result.verified or attempt == _ATTEMPTS:
                break
            self.job.note(
                "the result did not replay with stock tools, so the search steps back and takes no shortcuts"
            )
            before = search.best, oracle.rate
            oracle.doubt(search.best, self.cancel)
            search.step_back(self.cancel)
            self._continue(self._budget)
            if before == (search.best, oracle.rate) and attempt > 1:
                break
        return result


def open_cache(job: Job) -> Cache:
    """Named after all that a probe's outcome depends on beside its case, so that any change starts afresh."""
    if callable(job.options.oracle):
        return Cache()
    toolchain = job.toolchain
    commands = toolchain.commands(replace(job.case, flags=()), toolchain.last_static_stage)
    words = [word for command in commands for word in command.argv] + list(toolchain.prefix)
    files = [
        Path(path) for path in (*words, *(source for flag in job.case.flags for _, source in flag.files))
    ]
    stamps = [
        (file.stat().st_size, file.stat().st_mtime_ns)
        for file in files
        if file.is_absolute() and file.is_file()
    ]
    tools = toolchain.environment.stamp(*(command.argv[0] for command in commands), "iree-run-module")
    options = replace(job.options, inputs={}, **_NOT_IN_KEY)  # type: ignore[arg-type]
    key = repr((version("onnx-reduce"), job.case.digest, options, words, stamps, tools))
    return Cache(folders.cache_folder("probes", hashlib.sha256(key.encode()).hexdigest()[:32]))
