"""One thing to try on a failing case, with the words that report it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from reducer.core.edits import Edit
from reducer.core.toolchain import Toolchain
from reducer.experiments.steps import Chain, Step


@dataclass(frozen=True)
class Change:
    """It is made of `edits`, of `steps`, or of another `toolchain`."""

    words: str  # as they follow "passes"
    edits: Sequence[Edit] = ()  # these make a neighbour of one case, which mostly computes something else
    steps: Chain = ()  # these keep the meaning, and apply to any program
    toolchain: Toolchain | None = None
    topic: str = ""  # changes with one topic are alternatives, of which the first that passes is told
    label: str = ""  # what a title calls the cause, if the change passes
    lead: str = "passes"  # before and after the words, in a line of the needs
    ending: str = ""
    is_about_support: bool = False  # a pass shows no other use in which the tool supports the op

    @classmethod
    def of(cls, *steps: Step) -> Change:
        return cls("", steps=steps)

    @property
    def advice(self) -> str:
        """What the steps do, as it would follow "if you"."""
        return ", then ".join(step.description[:1].lower() + step.description[1:-1] for step in self.steps)

    @property
    def sentence(self) -> str:
        return f"{self.lead} {self.words}{self.ending}"
