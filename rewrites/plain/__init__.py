"""The same graph, written plainly."""

from ..rule import Rule

RULES: tuple[Rule, ...] = ()
