"""Ops by their definitions, in simpler ops.

To add a rule, write a function under `@definition` in the file for its topic. The rules for one op are
tried in the order in which they are written, so the one that changes least comes first.
"""

import importlib
import pkgutil

from ..rule import Rule

_MODULES = [importlib.import_module(found.name) for found in pkgutil.walk_packages(__path__, f"{__name__}.")]
_MODULES.sort(key=lambda module: ".microsoft" in module.__name__)  # the standard's ops come first

RULES = tuple(each for module in _MODULES for each in vars(module).values() if isinstance(each, Rule))
