"""The part of a result that goes into the zip. A key or an option that is not declared public stays out."""

from __future__ import annotations

import os
import shlex
from dataclasses import replace
from typing import Any

from reducer.bundle.result import Flags, Result, Variables
from reducer.bundle.script import portable_command
from reducer.core import Case
from reducer.core.flags import as_options
from reducer.job import Job
from reducer.options import DECLARED
from reducer.stages import NEED_INPUTS, TIMED_STAGES
from reducer.system import text

# These are ours, or describe only the reproducer.
_PUBLIC_KEYS = """status message format verified stage signature error before after versions probes seconds
    title repository commands needs place mismatch failure_rate stages workarounds targets timings
    interrupted statistics cause remains pass_test slowdown rest same_compiler cure evidence""".split()
_PUBLIC_OF_BLOCKERS = ("stage", "signature", "title", "folder", "remains")


def published(result: Result) -> Result:
    """Return what the issue says, and what a replay needs."""
    return replace(
        Result(**{key: getattr(result, key) for key in _PUBLIC_KEYS}),
        flags=Flags(result.flags.kept),
        env=Variables(result.env.kept),
        origin=[] if result.replay.get("anonymous") else result.origin,
        reference=result.reference if result.stage in NEED_INPUTS else None,
        blockers=[{key: one.get(key, "") for key in _PUBLIC_OF_BLOCKERS} for one in result.blockers],
        replay={key: value for key, value in result.replay.items() if key != "added"}
        | {"options": portable_options(result.replay.get("options", {}))},
    )


def replay_options(job: Job, case: Case, stage: str) -> dict[str, Any]:
    """Return the options that a reproducer needs to fail again at this stage."""
    options, toolchain = job.options, job.toolchain
    stored = options.selected(lambda option: option.stored) | as_options(case.flags)
    stored["flags"] = [*toolchain.target_flags, *stored["flags"], *toolchain.implied_flags(case)]
    stored["run_prefix"] = shlex.join(toolchain.prefix)
    if options.provider and os.path.exists(options.provider) and toolchain.own_files:
        stored["provider"] = os.path.abspath(options.provider)
    if isinstance(options.oracle, str):
        stored["oracle"] = shlex.join(text.split_command(options.oracle, "--oracle"))
    empty: tuple[object, ...] = (None, "", (), [], {})
    given = {name: value for name, value in stored.items() if value not in empty and value is not False}
    return {name: value for name, value in given.items() if _counts(name, job, stage)}


def _counts(name: str, job: Job, stage: str) -> bool:
    if DECLARED[name].visibility not in ("public", "listed") or name in job.toolchain.ignored_options:
        return False
    if name in ("reference_backend", "reference_flags"):  # an interpreter is the better reference
        return stage in TIMED_STAGES or (stage in NEED_INPUTS and not job.interpreters)
    if name == "device" and not job.toolchain.backends.default:  # it is what such a tool compiles for
        return True
    return stage in NEED_INPUTS or name not in ("device", "run_prefix", "run_flags")


def portable_options(options: dict[str, Any]) -> dict[str, Any]:
    commands = {name: options[name] for name in ("oracle", "run_prefix") if name in options}
    provider = {"provider": os.path.basename(options["provider"])} if "provider" in options else {}
    return options | provider | {name: portable_command(str(command)) for name, command in commands.items()}
