"""Ops by their definitions, in simpler ops.

To add a rule, write a function under `@definition` in the file for its topic. The rules for one op are
tried in the order in which they are written, so the one that changes least comes first.
"""

from ..rule import Rule
from . import (
    bits,
    blocks,
    convolution,
    detection,
    elementwise,
    fourier,
    gather,
    losses,
    microsoft,
    normalization,
    ordering,
    padding,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    running,
    sampling,
    scatter,
)
from .ops import rules_in

RULES: tuple[Rule, ...] = (
    *rules_in(
        bits,
        blocks,
        convolution,
        detection,
        elementwise,
        fourier,
        gather,
        losses,
        normalization,
        ordering,
        padding,
        pooling,
        products,
        quantization,
        recurrent,
        reductions,
        resize,
        running,
        sampling,
        scatter,
    ),
    *microsoft.RULES,
)
