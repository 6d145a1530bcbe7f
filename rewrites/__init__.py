"""Rewrites of ONNX models that keep their meaning, for `reduce fix`.

A rule is about what an op means, never about a tool's message or release. This package is installed inside
`reducer`, so its modules import each other by relative names. It imports nothing of `reducer`.
"""

from . import definitions, general, plain
from .forms import OTHER_FORMS
from .rule import Rule, Tier
from .tidying import tidy

# In the order in which they are preferred.
RULES: tuple[Rule, ...] = (*plain.RULES, *general.RULES, *definitions.RULES)
MORE_PRECISE: tuple[Rule, ...] = (general.widening.wider_floats,)

__all__ = ["MORE_PRECISE", "OTHER_FORMS", "RULES", "Rule", "Tier", "tidy"]
