"""The public functions. Their keyword options are the command line's, as docs/api.md lists them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from reducer.core.issue_form import IssueForm
from reducer.errors import BadInput
from reducer.options import Options
from reducer.pipeline import commands, rerun
from reducer.progress import Progress, ignore
from reducer.report.result import Result
from reducer.toolchains.script import ScriptToolchain

__all__ = ["BadInput", "IssueForm", "Progress", "Result", "ScriptToolchain", "check", "reduce", "verify"]

PathLike = str | os.PathLike[str]


def reduce(model: PathLike, *, progress: Callable[[Progress], None] | None = None, **options: Any) -> Result:
    """Reduce a failing model, verify the reproducer, and write its bundle."""
    return commands.reduce(Path(model), Options().but(**options), progress or ignore)


def check(model: PathLike, *, progress: Callable[[Progress], None] | None = None, **options: Any) -> Result:
    """Run the stages once. The status is passes, fails or rounding."""
    return commands.check(Path(model), Options().but(**options), progress or ignore)


def verify(
    bundle: PathLike,
    *,
    toolchain: PathLike | None = None,
    find_links: Sequence[str] = (),
    progress: Callable[[Progress], None] | None = None,
    trust: bool = False,
) -> Result:
    """Run a bundle's reproducer again. The status is fails (in the same way), different or passes."""
    return rerun.verify(
        Path(bundle),
        None if toolchain is None else os.fspath(toolchain),
        find_links,
        progress or ignore,
        trust,
    )
