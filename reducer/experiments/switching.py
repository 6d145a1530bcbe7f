"""Find the optimisations without which a case passes.

Most bugs have no such cure, and one probe with all of them off shows that. Bisection finds the others, also
where two have to be off together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reducer.core import Case
from reducer.core.repairs import Switch
from reducer.experiments import catalogue
from reducer.experiments.bench import Bench
from reducer.oracle.oracle import Oracle
from reducer.stages import NATIVE, RUN_STAGES

Cure = tuple[Switch, ...]  # the case passes with all of these, and not without any one


def is_told_by_its_cure(oracle: Oracle) -> bool:
    """Return whether the signature says little of the bug, or else the tool's probes are quick."""
    failure, tool = oracle.failure, oracle.runner.toolchain
    if (
        failure.meets_limit
        or failure.is_measured
        or failure.excuse
        or failure.cause
        or failure.stage == NATIVE
    ):
        return False
    return tool.is_native or (failure.stage in RUN_STAGES and not failure.is_diagnostic)


def cures(bench: Bench, switches: Sequence[Switch], case: Case) -> Iterator[Cure]:
    """Yield cures that share no switch, those of the earlier switches first."""
    left = list(switches)
    while _passes(bench, left, case):
        cure = _smallest(bench, left, case)
        yield cure
        left = [switch for switch in left if switch not in cure]


def _smallest(bench: Bench, switches: Sequence[Switch], case: Case) -> Cure:
    """The last switch of the shortest run that cures is needed. The rest of the cure is before it."""
    needed: list[Switch] = []
    while switches and not _passes(bench, needed, case):
        low, high = 0, len(switches)
        while high - low > 1:
            middle = (low + high) // 2
            if _passes(bench, [*switches[:middle], *needed], case):
                high = middle
            else:
                low = middle
        needed.insert(0, switches[high - 1])
        switches = switches[: high - 1]
    for switch in list(needed):  # a switch may also bring a failure of its own
        if _passes(bench, rest := [other for other in needed if other != switch], case):
            needed = rest
    return tuple(needed)


def _passes(bench: Bench, switches: Sequence[Switch], case: Case) -> bool:
    return bool(switches) and bench.run(catalogue.with_switches(case, switches), case).passes
