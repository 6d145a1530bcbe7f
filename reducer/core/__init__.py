"""What is reduced, as immutable data, and the protocols of a format and a toolchain.

Nothing here names a format or a tool. The names below are the ones that strategies use.
"""

from reducer.core import arrays, edits
from reducer.core.case import Case
from reducer.core.flags import Flag
from reducer.core.graph import Body, Graph, Op, Tag, Type, Value
from reducer.core.plans import Choices, Chunks, Hint, Ladder, Plan
from reducer.core.program import Array, Program
from reducer.core.sizes import can_generate, sizes_of

__all__ = [
    "Array",
    "Body",
    "Case",
    "Choices",
    "Chunks",
    "Flag",
    "Graph",
    "Hint",
    "Ladder",
    "Op",
    "Plan",
    "Program",
    "Tag",
    "Type",
    "Value",
    "arrays",
    "can_generate",
    "edits",
    "sizes_of",
]
