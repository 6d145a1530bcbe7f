"""Hold the search to what cures the original, where the signature does not tell one bug from another.

All wrong numbers look alike, so a smaller case that is wrong may be wrong for another reason.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from reducer.core import Case
from reducer.errors import BadInput
from reducer.experiments import catalogue, switching
from reducer.experiments.bench import Bench
from reducer.experiments.change import Change
from reducer.experiments.switching import Cure
from reducer.oracle.oracle import Answer, Oracle, Verdict
from reducer.stages import RUN_STAGES
from reducer.system.process import Cancel

# A cure takes about seven probes to find. Up to this size each is a few seconds, and a larger original is
# mostly asked only once.
_MOST_NODES, _MOST_BYTES = 200, 32 << 20
MOST_CURES = 3


@dataclass(frozen=True)
class KnownCures:
    """What cures the original, or else the first small case. Candidates are held to the first."""

    cures: Sequence[Cure]
    is_of_original: bool
    has_switches: bool  # the tool offers some, whether or not they cure

    @property
    def words(self) -> list[str] | None:
        """The flags of the first cure, or None if there were none to try."""
        return [switch.word for cure in self.cures[:1] for switch in cure] if self.has_switches else None


def is_affordable(oracle: Oracle, case: Case) -> bool:
    is_small = case.program.nodes <= _MOST_NODES and case.program.bytes <= _MOST_BYTES
    return is_small and switching.is_told_by_its_cure(oracle)


def held_to_a_cure(
    oracle: Oracle, history: Sequence[Case], backends: Callable[[], Iterable[Change]], cancel: Cancel
) -> tuple[Oracle, KnownCures, int]:
    """Return an oracle that insists on a switch or a backend that cures, if there is one.

    Also return the position of the last case that it cures. Any after that have drifted.
    """
    first = next(at for at, one in enumerate(history) if is_affordable(oracle, one))
    bench = Bench(oracle, 1, cancel, oracle.strict_runner, math.inf if first else 0)
    known = _cures_of(bench, history[first], first == 0)
    if first and known.has_switches:  # the case may have drifted on its way here
        if shared := [cure for cure in known.cures if _is_cured_by(bench, cure, history[0], cancel)]:
            known = replace(known, cures=shared, is_of_original=True)
        elif (original := _cures_of(bench, history[0], True)).cures:
            known, first = original, 0
    if known.cures:
        has_cause = partial(_is_cured_by, bench, known.cures[0])
    elif (backend := next(iter(backends()), None)) and bench.run(backend, history[first]).passes:
        has_cause = partial(_runs_right_on, bench, backend)
    else:
        return oracle, known, len(history) - 1
    last = next((at for at in range(len(history) - 1, first, -1) if has_cause(history[at], cancel)), first)
    return replace(oracle, has_cause=has_cause), known, last


def _cures_of(bench: Bench, case: Case, is_original: bool) -> KnownCures:
    switches = catalogue.optimisations(bench.oracle, case, bench.cancel)
    most = MOST_CURES if bench.oracle.runner.toolchain.is_native else 1
    return KnownCures(list(islice(switching.cures(bench, switches, case), most)), is_original, bool(switches))


def _is_cured_by(bench: Bench, cure: Cure, case: Case, cancel: Cancel) -> bool:
    return replace(bench, cancel=cancel).run(catalogue.with_switches(case, cure), case).passes


def _runs_right_on(bench: Bench, backend: Change, case: Case, cancel: Cancel) -> bool:
    """The other backend may be unable to compile an op or a dtype that an edit brings in."""
    failure = replace(bench, cancel=cancel).run(backend, case).failure
    return failure is None or failure.stage not in RUN_STAGES


def before_the_last(oracle: Oracle, known: KnownCures, case: Case, cancel: Cancel) -> Verdict | None:
    """Return the case as the optimisations that only prepare its bug leave it, if that fails alike."""
    preparing, tool = [switch for cure in known.cures[1:] for switch in cure], oracle.runner.toolchain
    if not preparing:
        return None
    program = None
    with contextlib.suppress(BadInput), tool.in_scratch(case, oracle.runner.limits, cancel) as context:
        program = tool.optimised(case, preparing, context)
    if program is None:
        return None
    # Its new constants may be made of the user's weights or data.
    new = {value.name for value in program.graph.constants} - case.graph.values.keys()
    weights = case.from_weights.union(new if case.from_weights else ())
    data = case.from_data.union(new if case.from_data else ())
    changed = replace(case, program=program, ran="", expected={}, weights=weights, data=data)
    if (changed.missing_inputs and changed.needs_execution) or changed.size >= case.size:
        return None
    verdict = oracle.judge(changed, case, cancel)
    return verdict if verdict.answer is Answer.SAME else None
