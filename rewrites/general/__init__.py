"""Rewrites that hold for many ops."""

from ..rule import Rule

RULES: tuple[Rule, ...] = ()
