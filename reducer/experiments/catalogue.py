"""The changes that keep a program's meaning, each group in the order of preference.

The others are in neighbours.py.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from reducer.core import Case, Flag, edits, patterns
from reducer.core.flags import edit_flags
from reducer.core.repairs import NotApplicable, RuleInfo, Switch
from reducer.core.toolchain import Toolchain
from reducer.errors import BadInput
from reducer.experiments.change import Change
from reducer.experiments.steps import ChangeFlag, Rewrite, by_rules_named
from reducer.job import Job, on_backend
from reducer.oracle.oracle import Oracle
from reducer.system.process import Cancel, RunContext
from reducer.system.text import listed

_EQUIVALENT = "in an equivalent form: "


def rewrites(
    case: Case, at: patterns.Pattern, is_wanted: Callable[[RuleInfo], bool], for_speed: bool = False
) -> Iterator[Change]:
    """Yield each rule that is for some op of the pattern, or for the whole program."""
    for rule in filter(is_wanted, case.program.rules if for_speed else case.program.repair_rules):
        suited = tuple(
            tuple(traits) for traits in at if not rule.kinds or patterns.kind_of(traits) in rule.kinds
        )
        if (rule.kinds and not suited) or rule.name == case.program.overflow_remedy:
            continue
        if not rule.is_local:
            yield Change.of(Rewrite(rule.name, rule.description))
        elif suited:
            singly = [(traits,) for traits in suited] if len(suited) > 1 and not rule.kinds else []
            yield from (Change.of(Rewrite(rule.name, rule.description, ops)) for ops in (*singly, suited))


def faster_forms(case: Case, kinds: Sequence[str]) -> Iterator[Change]:
    """Yield the rewrites of these kinds of op, each also with the weights stored as it then uses them."""
    stored = by_rules_named(case.program, [case.program.precomputing_rule])
    yield from map(Change.of, stored)
    for kind in kinds:
        for change in rewrites(
            case, [[kind]], lambda rule: not (rule.is_plain or rule.widens), for_speed=True
        ):
            if change.steps[0].rule != case.program.precomputing_rule:
                yield change
                yield from (Change.of(*change.steps, step) for step in stored)


def faster_flags(toolchain: Toolchain, case: Case) -> Iterator[Change]:
    """Yield the tool's flags for speed, and the case without each of them that the user has given."""
    switches, given = toolchain.speedups(case), {flag.name for flag in case.flags}
    names = [switch.word.partition("=")[0] for switch in switches]
    yield from (
        _with_switch(case, one) for name, one in zip(names, switches, strict=True) if name not in given
    )
    own = tuple(flag for flag in toolchain.flags if flag.name in names)
    yield from fewer_flags(case, replace(case, flags=own))


def other_levels(toolchain: Toolchain, case: Case) -> Iterator[Change]:
    """Yield those of the `faster_flags` that change a level. It acts between ops, so no part shows it."""
    for change in faster_flags(toolchain, case):
        [step] = change.steps
        if (
            isinstance(step, ChangeFlag)
            and Flag(step.flag_kind, (step.remove or step.add,), 0).lower_levels()
        ):
            yield change


def other_forms(case: Case) -> list[Change]:
    """Return the rewrites that keep the ops, and change how they are written."""
    found, constants = [], {value.name for value in case.graph.constants}
    for rule in (rule for rule in _rules_for(case) if rule.avoids):
        with contextlib.suppress(NotApplicable):
            places = [place for place in Rewrite(rule.name).apply(case).places if place in constants]
            where = ", ".join(f"{place}, a {case.graph.type_of(place)}" for place in places)
            change = _equivalent(rule)
            found.append(replace(change, words=change.words + (f" ({where})" if where else "")))
    return found


def other_storage(case: Case) -> list[Change]:
    """Return the other forms that only undo how the program's file is written."""
    usual = case.program.usual_remedies
    return [
        _equivalent(rule)
        for rule in (case.program.rules if usual else ())
        if rule.avoids and rule.name in usual
    ]


def together(forms: Sequence[Change]) -> Change:
    words = "; ".join(form.words.removeprefix(_EQUIVALENT) for form in forms)
    label = " and ".join(dict.fromkeys(form.label for form in forms))
    return Change(
        _EQUIVALENT + words, steps=tuple(step for form in forms for step in form.steps), label=label
    )


def definitions(case: Case) -> Iterator[Change]:
    """Yield the rewrites that put other ops in an op's place."""
    rules = (rule for rule in _rules_for(case) if rule.kinds and not rule.avoids)
    return (replace(_equivalent(rule), is_about_support=True) for rule in rules)


def _rules_for(case: Case) -> list[RuleInfo]:
    kinds = {op.kind for op in case.graph.ops.values()}
    return [rule for rule in case.program.repair_rules if not rule.kinds or kinds.intersection(rule.kinds)]


def _equivalent(rule: RuleInfo) -> Change:
    change = Change.of(Rewrite(rule.name, rule.description))
    return replace(change, words=_EQUIVALENT + change.advice, label=rule.avoids)


def newer_opsets(case: Case) -> Iterator[Change]:
    for opset in case.program.newer_opsets:
        step = Rewrite(f"opset-{opset}", f"Convert the model to opset {opset}.")
        ending = f", fails at {case.program.opset}"
        yield Change(f"at opset {opset}", steps=(step,), topic="opset", ending=ending, is_about_support=True)


def other_opsets(case: Case) -> Iterator[Change]:
    """Yield the case at each older or newer opset that a rule can give it."""
    for rule in (rule for rule in case.program.rules if rule.is_plain and not rule.is_local):
        with contextlib.suppress(NotApplicable):
            step, old = Rewrite(rule.name, rule.description), case.program.opset
            if (new := step.apply(case).case.program.opset) != old:
                ending, label = f", fails at {old}", f"opset {old}"
                yield Change(f"at opset {new}", steps=(step,), topic="opset", label=label, ending=ending)


def declared_types(case: Case, needed: Case) -> Iterator[Change]:
    """Yield the rewrite that declares types, if the failure needs a value that has none."""
    if needed.program.simplifications(edits.Declare):
        yield from rewrites(case, [], lambda rule: rule.name == "declare-types")


def switches(oracle: Oracle, case: Case, cancel: Cancel, keep_threads: bool = False) -> Iterator[Change]:
    """Yield the flags that the tool offers against the oracle's failure."""
    with _in_scratch(oracle, case, cancel) as context:
        for switch in oracle.runner.toolchain.switches(case, oracle.failure.stage, context):
            if not (keep_threads and switch.stops_threads):
                yield _with_switch(case, switch)


def optimisations(oracle: Oracle, case: Case, cancel: Cancel) -> Sequence[Switch]:
    """Return the flags that each switch off one thing, and may be given together."""
    with _in_scratch(oracle, case, cancel) as context:
        return oracle.runner.toolchain.optimisations(case, oracle.failure.stage, context)


def _in_scratch(oracle: Oracle, case: Case, cancel: Cancel) -> contextlib.AbstractContextManager[RunContext]:
    limits = replace(oracle.runner.limits, seconds=oracle.prober.seconds_for(case))
    return oracle.runner.toolchain.in_scratch(case, limits, cancel)


def with_switches(case: Case, switches: Sequence[Switch]) -> Change:
    each = [_with_switch(case, switch) for switch in switches]
    if len(each) == 1:
        return each[0]
    words = f"with {listed([switch.word for switch in switches])} together"
    label = listed([change.label for change in each if change.label])
    return Change(words, steps=tuple(step for change in each for step in change.steps), label=label)


def _with_switch(case: Case, switch: Switch) -> Change:
    """It takes the place of the user's flag of the same name, unless that is one that may be repeated."""
    name, _, value = switch.word.partition("=")
    old = next((str(flag) for flag in case.flags if flag.name == name and value in ("true", "false")), "")
    step = ChangeFlag(switch.kind, old, switch.word, f"Use {switch.word}.")
    is_a_reading = switch.kind == "import"  # the name of such a flag says little of what it does
    words = f"without {switch.avoids} ({switch.word})" if is_a_reading else f"with {switch.word}"
    return Change(words, steps=(step,), label=switch.avoids, is_about_support=is_a_reading)


def shorter_lists(case: Case, needed: Case) -> Iterator[Change]:
    """Yield each flag without one of the items that the failure needs."""
    values = {flag.id: flag.value for flag in needed.flags}
    for flag in case.flags:
        for item in (item for item in flag.items() if item in values.get(flag.id, "") and "(" not in item):
            [shorter] = edit_flags((flag,), [edits.DropItem(flag.id, item)])
            step = ChangeFlag(flag.kind, str(flag), str(shorter), f"Take {item} out of {flag.name}.")
            if shorter != flag:
                yield Change.of(step)


def fewer_flags(case: Case, needed: Case) -> Iterator[Change]:
    """Yield the case without each flag that the failure needs. A level comes last, and is first lowered."""
    ids = {flag.id for flag in needed.flags}
    for flag in sorted(
        (one for one in case.flags if one.id in ids), key=lambda one: bool(one.lower_levels())
    ):
        above = ""
        for lower in flag.lower_levels():
            step = ChangeFlag(flag.kind, str(flag), str(lower), f"Use {lower} in place of {flag.value}.")
            yield Change(f"with {lower}{above}", steps=(step,), topic=str(flag))
            above = f" (fails at {lower.value})"
        step = ChangeFlag(flag.kind, str(flag), "", f"{'Unset' if flag.kind == 'env' else 'Drop'} {flag}.")
        yield Change(f"without {flag}", steps=(step,), topic=str(flag))


def other_targets(job: Job, targets: Iterable[tuple[str, str | None]], runs: bool) -> Iterator[Change]:
    """Yield each backend and chip that this release has, but for the job's own. With `runs`, on a device."""
    own = {job.toolchain.backend, *(word.partition("=")[2] for word in job.toolchain.target_flags)}
    for backend, chip in (pair for pair in targets if (pair[1] or pair[0]) not in own):
        with contextlib.suppress(BadInput):
            other = on_backend(job, backend, chip).toolchain
            if not (runs and other.runtime and other.runtime.cannot_run()):
                name = f"{backend} {chip}" if chip else backend
                yield Change(f"on {name}", toolchain=other, label=name)


def other_cpu_backends(job: Job) -> Iterator[Change]:
    return other_targets(job, [(name, None) for name in job.toolchain.backends.on_the_cpu], runs=True)
