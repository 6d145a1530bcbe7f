"""The public functions. Their keyword options are the command line's, as docs/api.md lists them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from reducer.bundle.result import Result as Result
from reducer.core.issue_form import IssueForm as IssueForm
from reducer.errors import BadInput as BadInput
from reducer.options import Options
from reducer.progress import Progress as Progress
from reducer.progress import ignore
from reducer.toolchains.script import ScriptToolchain as ScriptToolchain
from reducer.workflows.check import check as run_check
from reducer.workflows.fix.record import Fix as Fix
from reducer.workflows.fix.run import fix as run_fix
from reducer.workflows.reduce import reduce as run_reduce
from reducer.workflows.verify import verify as run_verify

PathLike = str | os.PathLike[str]


def reduce(model: PathLike, *, progress: Callable[[Progress], None] | None = None, **options: Any) -> Result:
    """Reduce a failing model, verify the reproducer, and write its bundle."""
    return run_reduce(Path(model), Options().but(**options), progress or ignore)


def check(model: PathLike, *, progress: Callable[[Progress], None] | None = None, **options: Any) -> Result:
    """Run the stages once. The status is passes, fails, rounding or inconclusive."""
    return run_check(Path(model), Options().but(**options), progress or ignore)


def verify(
    bundle: PathLike,
    *,
    toolchain: PathLike | None = None,
    find_links: Sequence[str] = (),
    progress: Callable[[Progress], None] | None = None,
    trust: bool = False,
) -> Result:
    """Run a bundle's reproducer again. The status is fails (in the same way), different or passes."""
    return run_verify(
        Path(bundle),
        None if toolchain is None else os.fspath(toolchain),
        find_links,
        progress or ignore,
        trust,
    )


def fix(
    model: PathLike,
    *,
    recipe: PathLike | None = None,
    trust: bool = False,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Fix:
    """Write the nearest model that means the same and passes."""
    recipe_path = None if recipe is None else Path(recipe)
    return run_fix(Path(model), Options().but(**options), progress or ignore, recipe_path, trust)
