"""Hold the search to what cures the original, where the signature does not tell one bug from another.

All wrong numbers look alike, so a smaller case that is wrong may be wrong for another reason.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from reducer.core import Case
from reducer.experiments import catalogue, switching
from reducer.experiments.bench import Bench
from reducer.experiments.change import Change
from reducer.experiments.switching import Cure
from reducer.oracle.oracle import Answer, Oracle, Verdict
from reducer.stages import RUN_STAGES
from reducer.system.process import Cancel

# A cure takes about seven probes to find. Up to this size each is a few seconds.
_MOST_NODES, _MOST_BYTES = 200, 32 << 20
MOST_CURES = 3


@dataclass(frozen=True)
class KnownCures:
    """What cures the first case that was small enough to be asked. Candidates are held to the first."""

    cures: Sequence[Cure]
    is_of_original: bool
    has_switches: bool  # the tool offers some, whether or not they cure


def is_affordable(oracle: Oracle, case: Case) -> bool:
    is_small = case.program.nodes <= _MOST_NODES and case.program.bytes <= _MOST_BYTES
    return (is_small or oracle.runner.toolchain.is_native) and switching.is_told_by_its_cure(oracle)


def held_to_a_cure(
    oracle: Oracle, history: Sequence[Case], backends: Callable[[], Iterable[Change]], cancel: Cancel
) -> tuple[Oracle, KnownCures, int]:
    """Return an oracle that insists on a switch or a backend that cures, if there is one.

    Also return the position of the last case that it cures. Any after that have drifted.
    """
    first, case = next((at, one) for at, one in enumerate(history) if is_affordable(oracle, one))
    bench, switches = Bench(oracle, 1, cancel, oracle.runner), switching.optimisations(oracle, case, cancel)
    most = MOST_CURES if oracle.runner.toolchain.is_native else 1
    known = KnownCures(list(islice(switching.cures(bench, switches, case), most)), first == 0, bool(switches))
    if known.cures:
        has_cause = partial(_is_cured_by, oracle, known.cures[0])
    elif (backend := next(iter(backends()), None)) and bench.run(backend, case).passes:
        has_cause = partial(_runs_right_on, oracle, backend)
    else:
        return oracle, known, len(history) - 1
    last = next((at for at in range(len(history) - 1, first, -1) if has_cause(history[at], cancel)), first)
    return replace(oracle, has_cause=has_cause), known, last


def _is_cured_by(oracle: Oracle, cure: Cure, case: Case, cancel: Cancel) -> bool:
    return Bench(oracle, 1, cancel, oracle.runner).run(catalogue.with_switches(case, cure), case).passes


def _runs_right_on(oracle: Oracle, backend: Change, case: Case, cancel: Cancel) -> bool:
    """The other backend may be unable to compile an op or a dtype that an edit brings in."""
    failure = Bench(oracle, 1, cancel, oracle.runner).run(backend, case).failure
    return failure is None or failure.stage not in RUN_STAGES


def before_the_last(oracle: Oracle, known: KnownCures, case: Case, cancel: Cancel) -> Verdict | None:
    """Return the case as the optimisations that only prepare its bug leave it, if that fails alike."""
    preparing, tool = [switch for cure in known.cures[1:] for switch in cure], oracle.runner.toolchain
    if not preparing:
        return None
    with tool.in_scratch(case, oracle.runner.limits, cancel) as context:
        program = tool.optimised(case, preparing, context)
    if program is None:
        return None
    # Its new constants may be made of the user's weights or data.
    new = frozenset(value.name for value in program.graph.constants if value.name not in case.graph.values)
    weights, data = (
        known_values and known_values | new for known_values in (case.from_weights, case.from_data)
    )
    changed = replace(case, program=program, ran="", expected={}, weights=weights, data=data)
    if (changed.missing_inputs and changed.needs_execution) or changed.size >= case.size:
        return None
    verdict = oracle.judge(changed, case, cancel)
    return verdict if verdict.answer is Answer.SAME else None
