"""Bisect releases: the first that has a failure, and the one that fixes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from reducer.bundle import results, sections, stored, trust
from reducer.bundle.details import failure_of
from reducer.bundle.result import RELEASE_WORDS, ReleaseTable
from reducer.core.commands import Mode
from reducer.core.toolchain import Toolchain
from reducer.diagnose.baseline import run_baseline
from reducer.diagnose.expectations import is_reducible
from reducer.errors import BadInput
from reducer.failures.failure import Failure, Observation
from reducer.inputs.samples import Sample
from reducer.job import Job, on_release, prepare
from reducer.options import Options
from reducer.oracle import keys
from reducer.privacy import clean
from reducer.progress import Progress, Watcher
from reducer.system import packages
from reducer.system.environment import own_environment
from reducer.system.process import Cancel
from reducer.toolchains import opening, registry
from reducer.workflows import between_releases, verify


def bisect(
    path: Path,
    options: Options,
    oldest: str | None,
    newest: str | None,
    watcher: Watcher,
    trusted: bool = False,
) -> ReleaseTable:
    if stored.is_bundle(path):
        return _bisect_bundle(path, options, oldest, newest, watcher, trusted)
    baseline = run_baseline(prepare(path, options, watcher), Cancel())
    if baseline.failure is None or not is_reducible(baseline):
        nothing = results.nothing_to_reduce(baseline)
        return ReleaseTable(
            nothing.status, f"{nothing.message}; name the release that fails with --toolchain"
        )
    job = replace(baseline.job, options=baseline.job.options.but(stage=baseline.failure.stage))
    # The sample that fails may be one that was added, and that another release's run would not come to.
    generated = frozenset(baseline.case.inputs) - baseline.case.data
    sample = Sample(inputs=baseline.case.inputs, generated=generated, is_added=True) if generated else None
    return _bisect(job, baseline.failure, baseline.rate, oldest, newest, sample)


def _bisect_bundle(
    path: Path, options: Options, oldest: str | None, newest: str | None, watcher: Watcher, trusted: bool
) -> ReleaseTable:
    with stored.opened(path) as (folder, known):
        given = trust.typed_options(known.replay["options"], "the bundle")  # `job_from` asks for trust
        which = Options(tool=given.get("tool"), provider=given.get("provider"))
        tool = registry.named(which.tool)
        start = options.toolchain or _release_of(tool, known.versions)
        installed = own_environment().package_versions(*opening.releases_of(which).packages).values()
        spec = None if start in installed else options.toolchain or opening.as_release(start)
        job = verify.job_from(folder, known, spec, options.find_links, watcher, trusted)
        failure = failure_of(known)
        outcome, baseline = verify.compare(job, failure, known.failure_rate, Mode(fast=True), Cancel())
        if outcome != "same":
            return ReleaseTable(
                outcome,
                f"the reproducer does not show its failure on {start}: "
                f"{results.of_baseline(baseline).message}; name a release on which it does with --toolchain",
            )
        found = _bisect(job, failure, known.failure_rate, oldest, newest)
        if path.suffix != ".zip":
            stored.add_section(folder, known, "Releases", found.table)
            found = replace(found, bundle=str(folder), remains=known.remains)
        located = between_releases.locate(job, failure, known.failure_rate, found.releases)
        if located is None or (known.place.get("pass") and not located.place.compiler_pass):
            return found
        if located.place.compiler_pass and known.repository:
            form = job.toolchain.issue_form(failure.stage, located.place, failure.signature.parts)
            known.repository = form.repository
        if path.suffix != ".zip":
            stored.add_whereabouts(folder, known, located)
        return replace(found, place=results.place_keys(located.place), evidence=list(located.place.evidence))


def _release_of(tool: type[Toolchain], versions: Mapping[str, str]) -> str:
    release = tool.releases.release_in(versions) if tool.releases else None
    if release is None:
        raise BadInput(
            "the failing toolchain is not a release on a package index; name one that fails with --toolchain"
        )
    return release


def _bisect(
    job: Job,
    failure: Failure,
    rate: float,
    oldest: str | None,
    newest: str | None,
    sample: Sample | None = None,
) -> ReleaseTable:
    tool = type(job.toolchain)
    start = _release_of(tool, job.versions)
    releases = opening.releases_of(job.options)
    order = releases.order
    if (oldest and order(oldest) > order(start)) or (newest and order(newest) < order(start)):
        raise BadInput(f"the failing release, {start}, is outside --oldest and --newest; widen them")
    cache = keys.open_cache(job, "versions")  # keeps what was learnt, should the network fail
    outcomes, details = {start: "same"}, {}

    def outcome(release: str) -> str:
        job.reporter.show(Progress(f"trying {release}", probes=len(outcomes)))
        seen = cache.get(f"release {release}") or _try_release(job, release, failure, rate, sample)
        cache.put(f"release {release}", seen)
        outcomes[release] = "unusable" if seen.unresolved else seen.note or ""
        if outcomes[release] in ("unusable", "different"):
            detail = seen.failure.headline if seen.failure else seen.unresolved
            details[release] = clean(job, detail or "")[:200]
        job.reporter.show(Progress(note=f"{release}: {RELEASE_WORDS[outcomes[release]]}"))
        return outcomes[release]

    try:
        listed = opening.available_releases(job.options)
        newer = [one for one in listed if order(start) < order(one) <= order(newest or listed[-1])]
        older = [one for one in listed if order(oldest or releases.oldest) <= order(one) < order(start)]
        _, fixed_in = find_edge(newer, outcome)
        last_bad, last_good = find_edge(older[::-1], outcome)
    except packages.Unreachable as error:
        learnt = ", ".join(f"{release} {RELEASE_WORDS[word]}" for release, word in outcomes.items())
        raise BadInput(f"{error}. So far: {learnt}; the same command goes on from there") from None
    cache.store.discard()
    first_bad = (last_bad or start) if last_good else None
    began = f"first bad release: {first_bad}" if first_bad else "no older release that was tried passes"
    ended = f"fixed in {fixed_in}" if fixed_in else "not fixed in any release tried"
    found = ReleaseTable(
        "bisected",
        f"{began}; {ended}",
        signature=str(failure.signature),
        first_bad=first_bad,
        fixed_in=fixed_in,
        releases={release: outcomes[release] for release in sorted(outcomes, key=order)},
        details=details,
    )
    return replace(found, table=sections.releases(found, last_good, releases.compare_link))


def _try_release(job: Job, release: str, failure: Failure, rate: float, sample: Sample | None) -> Observation:
    """Return the observation on a release, with same, different or passes as its note."""
    try:
        outcome, baseline = verify.compare(
            on_release(job, opening.as_release(release)), failure, rate, Mode(fast=True), Cancel(), sample
        )
    except packages.Unreachable:
        raise
    except BadInput as error:
        return Observation(unresolved=str(error).rpartition("; ")[0] or str(error))
    return replace(baseline.observation, note=outcome)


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
