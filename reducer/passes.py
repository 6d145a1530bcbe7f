"""The strategies as named passes. This is the only module that imports them."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING

from reducer.errors import BadInput
from reducer.system import folders


def _import_strategies() -> ModuleType:
    """Import the strategies by their place, so that no module of the user's by that name can stand in.

    An installed wheel has them inside this package, and a checkout beside it.
    """
    places = (root / "strategies" / "__init__.py" for root in (folders.PACKAGE, folders.PACKAGE.parent))
    spec = importlib.util.spec_from_file_location("reducer.strategies", next(p for p in places if p.exists()))
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import strategies
    from strategies import Phase, Schedule, Strategy
else:
    strategies = _import_strategies()
    Phase, Schedule, Strategy = strategies.Phase, strategies.Schedule, strategies.Strategy

__all__ = ["PassOptions", "Phase", "Schedule", "Strategy", "descriptions", "name_of", "strategies"]


def name_of(strategy: Strategy) -> str:
    return strategy.__name__.replace("_", "-")


def descriptions() -> dict[str, str]:
    """Return what each pass does, by name, in the order in which they first run."""
    everything = (
        strategy for phase in strategies.EVERYTHING + strategies.SLOWDOWNS for strategy in phase.passes
    )
    return {name_of(strategy): (strategy.__doc__ or "").partition("\n")[0] for strategy in everything}


@dataclass(frozen=True)
class PassOptions:
    """--passes and --skip-passes. Each value may be a comma list."""

    passes: Sequence[str] = ()
    skip_passes: Sequence[str] = ()

    def names(self) -> set[str]:
        """Return the passes to run, or raise BadInput if one that is named does not exist."""
        return (_names(self.passes) or set(descriptions())) - _names(self.skip_passes)

    def select(self, schedule: Schedule) -> Schedule:
        """A phase that is left with no pass stays, for its hint and its guard."""
        wanted = self.names()
        return tuple(
            replace(phase, passes=tuple(one for one in phase.passes if name_of(one) in wanted))
            for phase in schedule
        )


def _names(values: Sequence[str]) -> set[str]:
    names = {name.strip().replace("_", "-") for value in values for name in value.split(",") if name.strip()}
    if unknown := sorted(names - descriptions().keys()):
        raise BadInput(f"there is no pass {unknown[0]!r}; `reduce --list-passes` names them")
    return names
