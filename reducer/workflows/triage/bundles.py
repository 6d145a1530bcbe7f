"""The bundles under bugs/: this triage's own, and those of the triage that it is compared with."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path

from reducer.bundle import archive, manifest, script, stored, trust
from reducer.bundle.manifest import BUGS
from reducer.bundle.result import Result
from reducer.errors import BadInput
from reducer.options import Options
from reducer.system import folders
from reducer.workflows.triage.state import Journal

# No reproducer needs these.
_DISPENSABLE = (archive.ZIP, manifest.PAGE, script.LOCAL_PATHS, f"{manifest.OTHERS}/")


class Bundles:
    def __init__(self, journal: Journal, compared: Journal | None) -> None:
        self._folder = journal.folder / BUGS
        self._journal = journal
        self._homes: dict[str, tuple[Path, Journal]] = {}
        self.results: dict[str, Result] = {}  # by the bug's id
        for home in self._folder.glob("*/"):
            manifest.complete(home)
        for one in filter(None, (compared, journal)):
            for home in sorted(one.folder.glob(f"{BUGS}/*")):
                with contextlib.suppress(BadInput):
                    self.results[home.name] = stored.read_result(home)
                    self._homes[home.name] = home, one

    def suits(self, name: str, options: Options) -> bool:
        """Return whether a bundle is as good, and as private, as these options would make it."""
        result = self.results[name]
        if bool(result.replay.get("anonymous")) != options.anonymous:
            return False
        shortcuts = self._homes[name][1].get(f"shortcuts {name}", str)
        if result.status == "stopped":
            return shortcuts == _shortcuts(options, result)
        return shortcuts in (None, _shortcuts(Options(), result), _shortcuts(options, result))

    def files(self, name: str) -> dict[str, bytes] | None:
        """Return a bundle's files. One that was deleted comes from its zip; without that there is None."""
        home = self._homes[name][0]
        listed, found = manifest.read_manifest(home), {}
        if stored.ISSUE not in listed:
            return None
        for file in sorted(listed):
            if (content := archive.read(home, file)) is not None:
                found[file] = content
            elif not file.startswith(_DISPENSABLE):
                return None
        return found

    def take_up(self, name: str) -> bool:
        """Make an earlier bundle whole in this triage's folder, and return whether that could be done."""
        files, (home, journal) = self.files(name), self._homes[name]
        if files is None:
            return False
        if home != self._folder / name:
            self._write(name, files, journal.get(f"shortcuts {name}", str))
        for file, content in files.items():
            if not (self._folder / name / file).exists():
                write_files(self._folder / name, {file: content})
        return True

    def store(self, name: str, result: Result, files: Mapping[str, bytes], options: Options) -> Result:
        """Return the result of the bundle that now stands for the bug. A better one of its kind stays."""
        old = self.results.get(name)
        is_alike = old is not None and old.replay.get("anonymous") == result.replay.get("anonymous")
        if (
            old
            and is_alike
            and stored.standing_of(old).rank > stored.standing_of(result).rank
            and self.take_up(name)
        ):
            return old
        self._write(name, files, _shortcuts(options, result))
        self.results[name] = result
        trust.remember(self._folder / name, result)
        return result

    def _write(self, name: str, files: Mapping[str, bytes], shortcuts: str | None) -> None:
        with manifest.staging(self._folder / name) as new:
            write_files(new, files)
        self._journal.put(f"shortcuts {name}", shortcuts)
        self._homes[name] = self._folder / name, self._journal


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        folders.write_whole(folder / name, content)
        if Path(name).name == script.NAME:
            (folder / name).chmod(0o755)


def _shortcuts(options: Options, result: Result) -> str:
    """Return what a search left out."""
    budget = options.budget if result.status == "stopped" else None
    return repr((options.passes, options.skip_passes, options.no_pass_test, budget))
