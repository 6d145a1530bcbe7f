"""What is reduced, as immutable data, and the words in which strategies speak of it."""

from reducer.case import edits
from reducer.case.case import Case
from reducer.case.flags import Flag
from reducer.case.generate import can_generate, sizes_of
from reducer.case.graph import Body, Graph, Op, Type, Value
from reducer.case.plans import Choices, Chunks, Contrast, Hint, Ladder, Plan
from reducer.case.program import Array, Program

__all__ = [
    "Array",
    "Body",
    "Case",
    "Choices",
    "Chunks",
    "Contrast",
    "Flag",
    "Graph",
    "Hint",
    "Ladder",
    "Op",
    "Plan",
    "Program",
    "Type",
    "Value",
    "can_generate",
    "edits",
    "sizes_of",
]
