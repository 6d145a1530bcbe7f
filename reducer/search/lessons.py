"""What the refusals so far say about the attempts to come, so that many of them need no probe.

These are guesses. The search only ends after a round in which it has left nothing out on a guess.
Leaving out what takes a needed op along saves 5% of the probes on bugs planted in real graphs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reducer.core import Case, edits
from reducer.core.plans import Step
from reducer.core.rewrite_plan import plan_rewrite
from reducer.search.attempts import Attempt

# What a step takes away: the ids of the ops that it cuts off, and its other edits.
Loss = frozenset[Hashable]
_CUTS = (edits.Delete, edits.Keep)
_ADDITIONS = (edits.Expose, edits.HideRank)  # these may bring back a failure that the rest of their step ends
# In a case of many ops, a small part that is needed is not taken apart until all else has been tried.
# About 35 of distilgpt2_range's probes were such cuts, and none was accepted.
_MANY_OPS, _SMALL_PART = 24, 8


@dataclass(frozen=True)
class Lessons:
    refused: Mapping[Step, Case] = field(default_factory=dict)  # each with the case that it was tried on
    needed: tuple[Loss, ...] = ()  # the case passed without one of these, so some part of each is needed
    doubted: frozenset[Step] = frozenset()  # these get their next try whatever the guess is
    second_tries: Counter[str] = field(default_factory=Counter)  # how many each pass has had

    def is_known(self, attempt: Attempt) -> bool:
        """Return whether this step was refused on this very case."""
        base = self.refused.get(attempt.step)
        return base is not None and base.digest == attempt.base.digest

    def is_hopeless(self, attempt: Attempt) -> bool:
        """Return whether the step was refused on an earlier case, or takes away what is needed."""
        step = attempt.step
        if step in self.doubted:
            return False
        if step in self.refused:
            return True
        if any(isinstance(edit, _ADDITIONS) for edit in step):
            return False
        loss = loss_of(attempt)
        is_large = len(attempt.base.graph.ops) > _MANY_OPS and all(isinstance(edit, _CUTS) for edit in step)
        return any(
            needed <= loss or (is_large and loss < needed and len(needed) <= _SMALL_PART)
            for needed in self.needed
        )

    def after_refusal(self, attempt: Attempt, passes: bool) -> Lessons:
        """An illegal candidate, or one with another failure, shows nothing about any other step.

        Nor does a part that passes on its own: it has other ends than a deletion of the rest leaves.
        """
        is_a_part = any(isinstance(edit, edits.Keep) for edit in attempt.step)
        loss = loss_of(attempt) if passes and not is_a_part else None
        return replace(
            self,
            refused={**self.refused, attempt.step: attempt.base},
            needed=(*self.needed, loss) if loss else self.needed,
            doubted=self.doubted - {attempt.step},
        )

    def after_acceptance(self, attempt: Attempt, case: Case) -> Lessons:
        gone = {*attempt.step, *(attempt.base.graph.ops.keys() - case.graph.ops.keys())}
        return replace(self, needed=tuple(filter(None, (loss - gone for loss in self.needed))))

    def doubting(self, guessed: Sequence[Attempt]) -> Lessons:
        """Give one pass's attempts that were left out a try.

        Each acceptance makes all earlier refusals guesses again, so the passes that cost least go first.
        """
        counts = Counter(attempt.strategy for attempt in guessed)
        cheapest = min(counts, key=lambda strategy: counts[strategy] + self.second_tries[strategy])
        return replace(
            self,
            doubted=self.doubted.union(attempt.step for attempt in guessed if attempt.strategy == cheapest),
            second_tries=self.second_tries + Counter({cheapest: counts[cheapest]}),
        )


def loss_of(attempt: Attempt) -> Loss:
    graph, step = attempt.base.graph, attempt.step
    cuts = [edit for edit in step if isinstance(edit, _CUTS)]
    kept = plan_rewrite(graph, cuts, lambda value: True, lambda value: True).ops if cuts else graph.ops.keys()
    return frozenset([*(graph.ops.keys() - kept), *(edit for edit in step if not isinstance(edit, _CUTS))])
