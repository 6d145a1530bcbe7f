"""The `replay` of result.json: what later commands need to take a bundle up again."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec

from reducer.bundle.drawing import SketchBox
from reducer.bundle.result import Result
from reducer.failures import kinds
from reducer.failures.failure import Failure
from reducer.failures.signature import Signature
from reducer.numerics.figures import Difference


class Details(msgspec.Struct):
    options: dict[str, Any]
    signature: Signature
    digest: str = ""  # of the reproducer
    pattern: list[list[str]] = msgspec.field(default_factory=list)
    sketch: list[SketchBox] = msgspec.field(default_factory=list)
    function: bool = False  # its oracle was a Python function
    listing: str = ""  # the file that shows the reproducer as text
    noun: str = "node"
    anonymous: bool = False
    opaque: bool = False  # its stage is not known
    shapes: dict[str, list[Annotated[int, msgspec.Meta(ge=0)]]] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        has_stray_edge = any(not 0 <= feed < n for n, box in enumerate(self.sketch) for feed in box.feeds)
        if not self.signature.parts or has_stray_edge:
            raise ValueError("its signature or its graph is incomplete")

    @property
    def kinds(self) -> list[str]:
        """The kinds of the reproducer's ops."""
        return list(dict.fromkeys(box.heading.split()[0] for box in self.sketch if box.role == "op"))


def details_of(result: Result) -> Details:
    return msgspec.convert(result.replay, Details)


def failure_of(result: Result) -> Failure:
    """Return the failure that a bundle's result describes."""
    signature = details_of(result).signature
    msgspec.convert(result.mismatch, Difference | None)  # it is shown whatever the kind
    return kinds.named(signature.kind).restored(
        result.stage or "", signature, result.error or "", vars(result)
    )
