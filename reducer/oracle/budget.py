"""--budget: when a job starts no further run of a tool, and when it ends those that are under way."""

from __future__ import annotations

import math
import time

from reducer.errors import Cancelled
from reducer.job import Job
from reducer.oracle.cache import Cache
from reducer.system.process import Cancel

_GRACE_SHARE, _LEAST_GRACE = 0.05, 1.0  # a run that is ended has to be done again, so it gets a little longer


class Budget(Cancel):
    """Each run of a job does some new work however small its budget is, so any series of runs ends."""

    def __init__(self, job: Job, cache: Cache, parent: Cancel, reserve: float = 0.0) -> None:
        """`reserve` is the seconds to leave for what follows."""
        super().__init__(parent)
        self._job, self._store, self._reserve = job, cache.store, reserve
        self._seconds = job.options.budget or math.inf

    @property
    def spent_at(self) -> float:
        """Catching up with earlier runs counts, but it leaves half of the budget for new work."""
        deadline, store = self._job.deadline - self._reserve, self._store
        if store.resumed or store.new_since == math.inf:
            return max(deadline, store.new_since + self._seconds / 2)
        return deadline

    @property
    def cut_at(self) -> float:
        return self.spent_at + max(_GRACE_SHARE * self._seconds, _LEAST_GRACE)

    def is_set(self) -> bool:
        return time.monotonic() >= self.cut_at or super().is_set()

    def check_before_compile(self) -> None:
        self.require(0)
        super().check_before_compile()

    def require(self, seconds: float) -> None:
        """Raise Cancelled unless there is time for work of this length."""
        if time.monotonic() + seconds >= self.spent_at:
            raise Cancelled

    def for_one_piece(self, seconds: float) -> Cancel:
        """Return the limit for work that is of use only as a whole, and may take `seconds`."""
        self.require(seconds)
        return Cancel(self._parent, self.cut_at)

    def for_each_compile(self, seconds: float) -> Cancel:
        """Return the limit for work in which each compile, with the runs of what it made, is one piece."""
        return _EachCompile(self, seconds, self._parent)


class _EachCompile(Cancel):
    def __init__(self, budget: Budget, seconds: float, parent: Cancel | None) -> None:
        super().__init__(parent)
        self._budget, self._seconds = budget, seconds

    def check_before_compile(self) -> None:
        self._budget.require(self._seconds)
        self._deadline = self._budget.cut_at
