"""Whether a candidate is as legal a program as the one that it was made from."""

from __future__ import annotations

from reducer.core import Case
from reducer.oracle import masking


def passes_checker(case: Case, parent: Case) -> bool:
    """A parent that the checker refuses may lose nodes, or keep its fault, but may not gain another."""
    problem, inherited = case.program.problem, parent.program.problem
    if problem is None or inherited is None:
        return problem is None
    return case.program.nodes < parent.program.nodes or masking.fits(
        masking.mask(problem, case.program.names)[:40], masking.mask(inherited, parent.program.names)[:40]
    )


def gains_empty_result(case: Case, parent: Case) -> bool:
    """Compilers have other bugs where an op's result is empty."""
    return _has_empty_result(case) and not _has_empty_result(parent)


def _has_empty_result(case: Case) -> bool:
    results = (value for value in case.graph.values.values() if value.producer and not value.known)
    return any(value.type is not None and 0 in (value.type.dims or ()) for value in results)
