"""Edits are data. They name what they change, never its position, so they can be mixed and tried again.

An edit whose subject is gone does nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Edit:
    pass


@dataclass(frozen=True)
class Structural(Edit):
    """An edit of which ops there are and how they connect; rewrite_plan.py works out what follows from it."""


@dataclass(frozen=True)
class Delete(Structural):
    """Remove an op. What it fed gets an input or a constant instead; what fed it becomes an output.

    With `prune`, what fed only this op goes with it.
    """

    op: str
    prune: bool = False


@dataclass(frozen=True)
class Keep(Structural):
    """Delete every top-level op but these. An output whose rank is unknown gets that of a reference run."""

    ops: frozenset[str]


@dataclass(frozen=True)
class Freeze(Structural):
    """Replace an op by the values that it had in a reference run."""

    op: str


@dataclass(frozen=True)
class Rewire(Structural):
    """Read `source` wherever `value` was read."""

    value: str
    source: str


@dataclass(frozen=True)
class DropOutput(Structural):
    value: str


@dataclass(frozen=True)
class Expose(Structural):
    """Make a value an output too."""

    value: str


@dataclass(frozen=True)
class Lift(Structural):
    """Turn a weight into an input."""

    value: str


@dataclass(frozen=True)
class Splat(Edit):
    """Replace a value by one number, repeated when the program runs."""

    value: str


@dataclass(frozen=True)
class Fill(Edit):
    """Give a constant, or the value fed to an input, plainer numbers."""

    value: str
    pattern: Literal["ones", "zeros", "counting", "rounded"]


@dataclass(frozen=True)
class Resize(Edit):
    """Change sizes, as (old, new) pairs, everywhere or only at the (value, axis) pairs of `only`."""

    sizes: tuple[tuple[int, int], ...]
    only: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class MakeStatic(Edit):
    dim: str
    size: int


@dataclass(frozen=True)
class DropAxes(Edit):
    """Take this many leading axes, which have size 1, from the tensors of the highest rank."""

    count: int


@dataclass(frozen=True)
class Declare(Edit):
    """Write down the type that a value has in a reference run, where inference finds none or no rank."""

    value: str


@dataclass(frozen=True)
class HideRank(Edit):
    """Pass an input through the one op that leaves its numbers as they are, and its rank unknown."""

    value: str


@dataclass(frozen=True)
class CopyBody(Edit):
    """Make an op's other bodies the same as this one. This only shows what a bug needs."""

    op: str
    body: str


@dataclass(frozen=True)
class ToInput(Edit):
    """Turn a constant of any size into an input. This only shows what a bug needs; it is not a reduction."""

    value: str


@dataclass(frozen=True)
class ToConstant(Edit):
    value: str
    shape: tuple[int, ...]
    data: bytes


@dataclass(frozen=True)
class StoreAsTensor(Edit):
    """Store a long list of numbers as a tensor, which other edits can then shrink."""

    value: str


@dataclass(frozen=True)
class StubResult(Edit):
    """Make a result of a body a constant."""

    value: str


@dataclass(frozen=True)
class DropResult(Edit):
    """Remove a result or a carried value from an op with bodies, and from those bodies."""

    value: str


@dataclass(frozen=True)
class Retype(Edit):
    old: str
    new: str


@dataclass(frozen=True)
class DropAttribute(Edit):
    op: str
    name: str


@dataclass(frozen=True)
class DropOperand(Edit):
    op: str
    value: str


@dataclass(frozen=True)
class DropSymbol(Edit):
    name: str


@dataclass(frozen=True)
class Hoist(Edit):
    """Put one of an op's bodies, or the function that it calls, in its place."""

    op: str
    body: str


@dataclass(frozen=True)
class Inline(Edit):
    """Replace all calls of local functions by their bodies."""


@dataclass(frozen=True)
class Canonicalise(Edit):
    """Let the format's own library rewrite the program in one way that keeps its meaning."""

    what: str


@dataclass(frozen=True)
class Seed(Edit):
    """Make each random op draw the same numbers in every first run on one reference."""


@dataclass(frozen=True)
class CountBeyond(Edit):
    """Add an output with the number of a float32 value's elements that are finite, and beyond a limit."""

    value: str
    limit: float


@dataclass(frozen=True)
class LimitRange(Edit):
    """Make the elements of a float32 value infinite from a limit on, as a narrower dtype would."""

    value: str
    limit: float


@dataclass(frozen=True)
class Saturate(Edit):
    """Keep the elements of a float32 value within a limit, as some devices do in place of an overflow."""

    value: str
    limit: float


@dataclass(frozen=True)
class Tidy(Edit):
    """Drop one kind of clutter; a program lists the kinds that it has."""

    what: str


@dataclass(frozen=True)
class Rename(Edit):
    """Give everything its canonical name."""


@dataclass(frozen=True)
class FlagEdit(Edit):
    flag: int


@dataclass(frozen=True)
class DropFlag(FlagEdit):
    pass


@dataclass(frozen=True)
class DropItem(FlagEdit):
    """Remove an item from a flag's list or pass pipeline."""

    item: str
