"""What a triage is asked for, and its answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reducer.errors import BadInput
from reducer.options import Options
from reducer.passes import selected
from reducer.stages import TIMED_STAGES
from reducer.workflows.triage import junit
from reducer.workflows.triage.changes import Changes


@dataclass(frozen=True)
class Request:
    paths: Sequence[Path]
    options: Options
    backends: Sequence[str] = ()
    only: str | None = None
    config: Path | None = None
    compare: Path | None = None
    benchmark: bool = False
    cluster: str | None = None
    flag_sets: Sequence[str] = ()  # each NAME=FLAGS
    known: Path | None = None
    update_known: bool = False
    junit: Path | None = None
    fix: bool = False

    @property
    def folder(self) -> Path:
        return Path(self.options.output or "triage")

    @property
    def compared_folder(self) -> Path | None:
        if self.compare is None or self.compare.is_dir():
            return self.compare
        return self.compare.parent

    def check(self) -> None:
        """Refuse now what would otherwise go wrong only after all the work."""
        selected((), self.options)
        if self.update_known and self.known is None:
            raise BadInput("--update-known writes the file that --known names; add --known FILE")
        if self.fix and self.options.stage in TIMED_STAGES:
            raise BadInput("--fix repairs failures and not slowdowns; leave out --fix or --stage")
        if self.junit:
            junit.check_path(self.junit)
        for path in filter(None, (self.junit, self.known)):
            if not next(parent for parent in path.absolute().parents if parent.exists()).is_dir():
                raise BadInput(f"{path} cannot be written, as a folder above it is a file; check the path")


@dataclass
class Triaged:
    output: str
    models: int
    statuses: dict[str, dict[str, int]]
    bugs: list[dict[str, Any]]
    jobs_run: int
    jobs_reused: int
    searches: int
    changes: Changes | None
    repairs: list[dict[str, Any]]
    failed: bool = False  # the job is red
    inconclusive: bool = False  # under --compare or --known, a stage that was run before could not be run now
