"""Rewrites of ONNX models that keep their meaning, for `reduce fix`.

A rule is about what an op means, never about a tool's message or release. This package is installed inside
`reducer`, so its modules import each other by relative names. It imports nothing of `reducer`.
"""

import onnx

from . import definitions, general, plain
from .builder import DoesNotApply
from .definitions.products import matmul_with_aligned_weights
from .forms import OTHER_FORMS
from .plain.upgrading import upgrade
from .rule import Rule
from .tidying import tidy
from .weightless import swap_tensors

_WITH_BODIES = {
    schema.name for schema in onnx.defs.get_all_schemas() if general.expansion.is_function(schema)
}
_BODIES_AT = general.RULES.index(general.expansion.expand_function)
_BEFORE_BODIES = [rule for rule in definitions.RULES if _WITH_BODIES.intersection(rule.kinds)]

# In the order in which they are preferred. Our definition of an op comes before the standard's body for it.
RULES: tuple[Rule, ...] = (
    *plain.RULES,
    *general.RULES[:_BODIES_AT],
    *_BEFORE_BODIES,
    *general.RULES[_BODIES_AT:],
    *(rule for rule in definitions.RULES if rule not in _BEFORE_BODIES),
)
MORE_PRECISE: tuple[Rule, ...] = (general.widening.wider_floats,)
FOR_SPEED: tuple[Rule, ...] = (general.precomputing.precompute_weights, matmul_with_aligned_weights)

__all__ = [
    "FOR_SPEED",
    "MORE_PRECISE",
    "OTHER_FORMS",
    "RULES",
    "DoesNotApply",
    "plain",
    "swap_tensors",
    "tidy",
    "upgrade",
]
