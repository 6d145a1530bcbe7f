"""Bisect releases: the first that has a failure, and the one that fixes it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from reducer.errors import BadInput
from reducer.jobs import bundles, results
from reducer.jobs.events import Progress, Watcher
from reducer.jobs.examine import examine
from reducer.jobs.job import Job, prepare
from reducer.jobs.reduction import open_cache
from reducer.options import Options
from reducer.oracle.records import Failure, Observation
from reducer.report import bundle, markdown
from reducer.report.result import Releases
from reducer.system.process import Cancel
from reducer.toolchains import releases
from reducer.toolchains.base import Mode

_PACKAGES = ("iree-base-compiler", "iree-compiler", "onnxruntime")
_REPOSITORIES = {"iree": "iree-org/iree", "onnxruntime": "microsoft/onnxruntime"}
_WORDS = {"same": "fails", "different": "fails differently", "passes": "passes", "unusable": "unusable"}


def bisect(
    path: Path, options: Options, oldest: str | None, newest: str | None, watcher: Watcher
) -> Releases:
    for bound in filter(None, (oldest, newest)):
        releases.order(bound)
    if not bundle.is_bundle(path):
        job = prepare(path, options, watcher)
        finding = examine(job, Cancel())
        if nothing := results.nothing_to_reduce(finding):
            return Releases(
                nothing.status, f"{nothing.message}; name the release that fails with --toolchain"
            )
        assert finding.failure is not None
        job = finding.job
        job.options = job.options.but(stage=finding.failure.stage)
        return _Bisection(job, finding.failure, finding.rate, {_release_of(job.versions): "same"}).run(
            oldest, newest
        )
    with bundle.opened(path) as (folder, stored):
        start = options.toolchain or _release_of(stored.versions)
        job = bundles.job_from(
            folder, stored, None if _is_installed(start) else start, options.find_links, watcher
        )
        failure = bundles.recorded_failure(stored)
        outcome, finding = bundles.compare(job, failure, stored.failure_rate, Mode(fast=True), Cancel())
        if outcome != "same":
            message = (
                f"the reproducer does not show its failure on {start}: {results.checked(finding).message}"
            )
            return Releases(outcome, f"{message}; name a release on which it does with --toolchain")
        found = _Bisection(job, failure, stored.failure_rate, {_release_of(job.versions): "same"}).run(
            oldest, newest
        )
        if path.suffix != ".zip":
            bundle.add_sections(folder, stored, {"Releases": found.table})
        return found


def _is_installed(release: str) -> bool:
    from reducer.toolchains.environment import own_environment

    return release in own_environment().package_versions(*_PACKAGES).values()


def _release_of(versions: dict[str, str]) -> str:
    release = next(
        (versions[name] for name in versions if name in _PACKAGES or name.startswith("onnxruntime-")), None
    )
    if release is None:
        raise BadInput(
            "the failing toolchain is not a release of IREE or ONNX Runtime; name one that fails with "
            "--toolchain"
        )
    return release


class _Bisection:
    def __init__(self, job: Job, failure: Failure, rate: float, outcomes: dict[str, str]) -> None:
        self.job = job
        self.failure = failure
        self.rate = rate
        self.outcomes = outcomes
        self.start = next(iter(outcomes))
        self.details: dict[str, str] = {}
        self.cache = open_cache(job)  # keeps what was learnt, should the network fail

    def run(self, oldest: str | None, newest: str | None) -> Releases:
        tool, order = self.job.toolchain.name, releases.order
        low, high = order(oldest or releases.OLDEST[tool]), order(newest) if newest else None
        if (oldest and low > order(self.start)) or (high and high < order(self.start)):
            raise BadInput(f"the failing release, {self.start}, is outside --oldest and --newest; widen them")
        try:
            listed = [
                r
                for r in releases.available(tool, self.job.options.find_links)
                if low <= order(r) and (not high or order(r) <= high)
            ]
            _, fixed_in = find_edge([r for r in listed if order(r) > order(self.start)], self.outcome)
            last_bad, last_good = find_edge(
                [r for r in reversed(listed) if order(r) < order(self.start)], self.outcome
            )
        except releases.Unreachable as error:
            learnt = ", ".join(f"{release} {_WORDS[outcome]}" for release, outcome in self.outcomes.items())
            raise BadInput(f"{error}. So far: {learnt}; the same command goes on from there") from None
        self.cache.discard()
        tried = {release: self.outcomes[release] for release in sorted(self.outcomes, key=order)}
        first_bad = (last_bad or self.start) if last_good else None
        found = Releases(
            "bisected",
            signature=str(self.failure.signature),
            first_bad=first_bad,
            fixed_in=fixed_in,
            releases=tried,
            details=self.details,
        )
        began = f"first bad release: {first_bad}" if first_bad else "no older release that was tried passes"
        found.message = f"{began}; " + (
            f"fixed in {fixed_in}" if fixed_in else "not fixed in any release tried"
        )
        found.table = _table(tool, found, last_good)
        return found

    def outcome(self, release: str) -> str:
        if release not in self.outcomes:
            self.job.watcher(Progress(f"trying {release}", probes=len(self.outcomes)))
            known = self.cache.get(f"release {release}") or self._try(release)
            self.cache.put(f"release {release}", known)
            self.outcomes[release] = "unusable" if known.refusal else known.note or ""
            if detail := known.refusal or (
                known.failure.headline if known.failure and known.note == "different" else None
            ):
                self.details[release] = results.clean(self.job, detail)[:200]
            self.job.watcher(Progress(note=f"{release}: {_WORDS[self.outcomes[release]]}"))
        return self.outcomes[release]

    def _try(self, release: str) -> Observation:
        try:
            outcome, finding = bundles.compare(
                self.job.on(release), self.failure, self.rate, Mode(fast=True), Cancel()
            )
        except releases.Unreachable:
            raise
        except BadInput as error:
            return Observation(refusal=str(error).rpartition("; ")[0] or str(error))
        return replace(finding.observation, note=outcome)


def find_edge(away: Sequence[str], outcome: Callable[[str], str]) -> tuple[str | None, str | None]:
    """Going away from a failing release: the last that fails alike, and the first that passes.

    Strides double until one passes, then the gap is bisected. A release that is neither good nor bad says
    nothing of its neighbours, so it is only taken out of the list.
    """
    left = list(away)
    last_bad, first_good = None, None
    stride = 1
    while left:
        index = len(left) // 2 if first_good else min(stride, len(left)) - 1
        answer = outcome(left[index])
        if answer == "same":
            last_bad, left = left[index], left[index + 1 :]
            stride *= 2
        elif answer == "passes":
            first_good, left = left[index], left[:index]
        else:
            del left[index]
    return last_bad, first_good


def _table(tool: str, found: Releases, last_good: str | None) -> str:
    rows = [
        (
            release,
            _WORDS[outcome],
            markdown.code(found.details[release]).replace("|", "\\|") if release in found.details else "",
        )
        for release, outcome in found.releases.items()
    ]
    failing = [release for release, outcome in found.releases.items() if outcome == "same"]
    lines = []
    for words, old, new in (("Broken", last_good, found.first_bad), ("Fixed", failing[-1], found.fixed_in)):
        if old and new:
            lines.append(
                f"{words} between {old} and {new}: "
                f"https://github.com/{_REPOSITORIES[tool]}/compare/{_tag(old)}...{_tag(new)}"
            )
    return "\n\n".join([markdown.table(("Release", "Result", "Notes"), rows), *lines])


def _tag(release: str) -> str:
    if re.match(r"20\d{6}", release):
        return f"candidate-{release}"
    return f"iree-{release}" if "rc" in release else f"v{release}"
