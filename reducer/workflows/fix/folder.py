"""The folder of a fix: whose it is, and how a new result gets into it."""

from __future__ import annotations

import contextlib
import itertools
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from reducer.bundle import manifest, markdown, stored
from reducer.bundle.homes import Homes, Standing
from reducer.bundle.remains import warning
from reducer.bundle.result import Result, to_json
from reducer.errors import BadInput, first_line
from reducer.job import Job
from reducer.stages import ALL_STAGES
from reducer.system import folders, text
from reducer.workflows.fix import placing
from reducer.workflows.fix.record import RECORD, Fix, Taken

REPORT = "fix.md"


def read_fix(folder: Path) -> Fix:
    try:
        found = msgspec.json.decode(text.read_text(folder / RECORD, "fix"), type=Fix)
        _standing(found)  # this and the next line refuse a record that an edit has damaged
        list(map(Taken.of_entry, found.steps))
    except (msgspec.MsgspecError, KeyError, TypeError, ValueError) as error:
        raise BadInput(f"{folder / RECORD} is damaged ({first_line(error)})") from None
    if not found.original:  # a fix that does not name its model has that in the bundle of its first bug
        first = next(filter(None, (_bundle_in(folder / name) for name in found.bundles)), None)
        found.original = first.model if first else {}
    return found


def _standing(fix: Fix) -> Standing:
    """One that passes is the best. Then a finished one is better, and then one that gets further."""
    reached = min((ALL_STAGES.index(str(bug["stage"])) for bug in fix.blockers), default=len(ALL_STAGES))
    so_far = (len(fix.steps), len(fix.bundles)) if fix.stopped else (bool(fix.model), 0)
    rank = (fix.status in ("fixed", "passes"), not fix.stopped, reached, *so_far)
    return Standing(fix.original, rank, is_draft=fix.stopped and not (fix.model or fix.bundles))


HOMES = Homes("fix", "fixed", lambda folder: _standing(read_fix(folder)))


@contextlib.contextmanager
def claimed(job: Job) -> Iterator[Path]:
    wanted = job.options.output
    if wanted:
        _require_outside(job, Path(wanted))
    with HOMES.claimed(wanted, job.path, job.identity, job.reporter.note) as folder:
        _require_outside(job, folder)
        existed = folder.exists()
        try:
            yield folder
        finally:
            for made in (folder / manifest.WORK, *(() if existed else [folder])):
                with contextlib.suppress(OSError):
                    made.rmdir()


def _require_outside(job: Job, folder: Path) -> None:
    if (job.model or job.path).resolve().is_relative_to(folder.resolve()):
        raise BadInput(
            f"{folder} holds the model itself, which stays as it is; choose another folder with -o"
        )


def with_own_bundles(steps: Sequence[Taken], folder: Path) -> list[Taken]:
    """Return a recipe's steps, each with the bundle that the fix in this folder has for its bug, if any."""
    old = _fix_in(folder)
    there = [name for name in old.bundles if _bundle_in(folder / name)] if old else []
    bundles = {bug["title"]: bug["bundle"] for bug in (old.bugs if old else ()) if bug["bundle"] in there}
    return [one.with_bundle(bundles.get(one.bug.title)) for one in steps]


def publish(fix: Fix, files: Path, base: Path, folder: Path) -> Fix:
    """Put a fix into its folder, or into a place inside that if the folder holds a better one.

    `files` has the model and what its commands read. The paths of the fix's bundles count from `base`.
    """
    home = HOMES.home_for(folder, _standing(fix))
    replaced = _fix_in(home)
    earlier = replaced.bundles if replaced else []
    if replaced and _has_more_to_it(replaced, fix):
        fix = replace(fix, kept=_set_aside(replaced, home))
    names = _places_of_bundles(fix, base, home, earlier)
    for old, new in names.items():
        if base / old != home / new:
            manifest.copy(base / old, home / new)
    remains = {name: result.remains for name in names.values() if (result := _bundle_in(home / name))}
    fix = replace(fix.with_bundles(names), remains=remains, folder=None)
    with manifest.staging(home) as staged:
        for entry in files.iterdir():
            if entry.name not in (manifest.MANIFEST, *manifest.LEFTOVERS):
                shutil.move(entry, staged)
        folders.write_whole(staged / RECORD, to_json(fix))
        places = placing.sentences(fix.placement)
        report = markdown.render("workflows/fix/fix.md.j2", fix=fix, warning=warning, places=places)
        folders.write_whole(staged / REPORT, report + "\n")
    for name in set(earlier) - set(names.values()):
        manifest.discard(home / name)
    manifest.discard(home / manifest.UNFINISHED)
    return replace(fix, folder=str(home))


def _has_more_to_it(old: Fix, new: Fix) -> bool:
    """Return whether the new fix lacks some of the old one's bundles, or some steps of a model that passed.

    Other steps may be for another target or release, so both models are of use.
    """
    has_skipped_bundles = not new.stopped and not all(bug["bundle"] for bug in new.bugs)
    if has_skipped_bundles and len(old.bundles) > len(new.bundles):
        return True
    ours, theirs = ([Taken.of_entry(entry).step for entry in one.steps] for one in (new, old))
    return old.status == "fixed" and not old.stopped and any(step not in ours for step in theirs)


def _set_aside(fix: Fix, home: Path) -> str:
    names = (f"earlier/{number}" for number in itertools.count(1))
    name = next(name for name in names if not HOMES.standing(home / name))
    for part in (*(bundle for bundle in fix.bundles if _bundle_in(home / bundle)), ""):
        manifest.copy(home / part, home / name / part)
    return name


def _places_of_bundles(fix: Fix, base: Path, home: Path, earlier: list[str]) -> dict[str, str]:
    """Give each bundle the first number that is free, or that only the fix which is replaced had."""
    names = {name: name for name in fix.bundles if base == home and name.startswith(manifest.BUGS)}

    def can_take(place: str, name: str) -> bool:
        there, new = _bundle_in(home / place), stored.read_result(base / name)
        is_same = there is not None and (there.model, there.signature) == (new.model, new.signature)
        return place not in names.values() and (there is None or place in earlier or is_same)

    for name in (name for name in fix.bundles if name not in names):
        places = (f"{manifest.BUGS}/{number}" for number in itertools.count(1))
        names[name] = next(place for place in places if can_take(place, name))
    return names


def _fix_in(folder: Path) -> Fix | None:
    return read_fix(folder) if HOMES.standing(folder) else None


def _bundle_in(folder: Path) -> Result | None:
    return stored.read_result(folder) if stored.HOMES.standing(folder) else None
