"""The steps that are worth trying on a failure, each group in the order of preference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reducer.core import Case, edits, patterns
from reducer.core.flags import edit_flags
from reducer.core.repairs import Switch
from reducer.failures.failure import Failure
from reducer.failures.runner import Runner
from reducer.repairs.steps import ChangeFlag, Rewrite
from reducer.system import folders
from reducer.system.process import Cancel, RunContext


def rewrites(case: Case, at: patterns.Pattern, only_plain: bool = False) -> Iterator[Rewrite]:
    """Yield each rule that is for some op of the pattern, or for the whole program."""
    for rule in case.program.rules:
        if only_plain and not rule.is_plain:
            continue
        suited = tuple(
            tuple(traits) for traits in at if not rule.kinds or patterns.kind_of(traits) in rule.kinds
        )
        if not rule.is_local and (suited or not rule.kinds):
            yield Rewrite(rule.name, rule.description)
        elif rule.kinds or len(suited) == 1:
            if suited:
                yield Rewrite(rule.name, rule.description, suited)
        elif suited:
            yield from (Rewrite(rule.name, rule.description, (traits,)) for traits in suited)
            yield Rewrite(rule.name, rule.description, suited)


def switches_for(runner: Runner, case: Case, failure: Failure, cancel: Cancel) -> list[Switch]:
    with folders.scratch() as folder:
        runner.toolchain.write(case, folder)
        context = RunContext(folder, runner.limits, cancel, runner.toolchain.variables(case))
        return runner.toolchain.switches(case, failure.stage, failure.log, context)


def added_flags(switches: Sequence[Switch], case: Case) -> Iterator[ChangeFlag]:
    """A switch takes the place of the user's flag of the same name."""
    for switch in switches:
        name = switch.word.partition("=")[0]
        is_boolean = switch.word.endswith(("=true", "=false"))
        old = next((str(flag) for flag in case.flags if flag.name == name and is_boolean), "")
        yield ChangeFlag(switch.kind, old, switch.word, f"Use {switch.word}.")


def removed_flags(case: Case, needed: Case) -> Iterator[ChangeFlag]:
    """Yield ways to do with less of the flags that the failure needs: items, flags, and last the levels."""
    values = {flag.id: flag.value for flag in needed.flags}
    flags = [flag for flag in case.flags if flag.id in values]
    for flag in flags:
        for item in flag.items():
            [shorter] = edit_flags((flag,), [edits.DropItem(flag.id, item)])
            if item in values[flag.id] and "(" not in item and shorter != flag:
                yield ChangeFlag(flag.kind, str(flag), str(shorter), f"Take {item} out of {flag.name}.")
    for flag in sorted(flags, key=lambda flag: bool(flag.lower_levels())):
        for lower, _ in flag.lower_levels():
            lowered = str(flag.with_value(lower.value))
            yield ChangeFlag(flag.kind, str(flag), lowered, f"Use {lowered} in place of {flag.value}.")
        yield ChangeFlag(flag.kind, str(flag), "", f"{'Unset' if flag.kind == 'env' else 'Drop'} {flag}.")
