"""The strategies as named passes. This is the only module that imports them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from reducer.errors import BadInput
from reducer.options import Options
from reducer.system import folders

if TYPE_CHECKING:
    import strategies
    from strategies import Phase, Schedule, Strategy
else:
    strategies = folders.import_beside("strategies")
    Phase, Schedule, Strategy = strategies.Phase, strategies.Schedule, strategies.Strategy

__all__ = ["Phase", "Schedule", "Strategy", "descriptions", "name_of", "selected", "strategies"]


def name_of(strategy: Strategy) -> str:
    return strategy.__name__.replace("_", "-")


def descriptions() -> dict[str, str]:
    """Return what each pass does, by name, in the order in which they first run."""
    everything = (
        strategy for phase in strategies.EVERYTHING + strategies.SLOWDOWNS for strategy in phase.passes
    )
    return {name_of(strategy): (strategy.__doc__ or "").partition("\n")[0] for strategy in everything}


def selected(schedule: Schedule, options: Options) -> Schedule:
    """Return the passes that --passes and --skip-passes leave, or raise BadInput if one does not exist.

    A phase that is left with no pass stays, for its hint and its guard.
    """
    wanted = (_names(options.passes) or set(descriptions())) - _names(options.skip_passes)
    return tuple(
        replace(phase, passes=tuple(one for one in phase.passes if name_of(one) in wanted))
        for phase in schedule
    )


def _names(values: Sequence[str]) -> set[str]:
    names = {name.strip().replace("_", "-") for value in values for name in value.split(",") if name.strip()}
    if unknown := sorted(names - descriptions().keys()):
        raise BadInput(f"there is no pass {unknown[0]!r}; `reduce --list-passes` names them")
    return names
