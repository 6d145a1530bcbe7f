"""Ops by their definitions, in simpler ops."""

from ..rule import Rule
from .blocks import depth_to_space_as_transpose

RULES: tuple[Rule, ...] = (depth_to_space_as_transpose,)
