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
    def _spent_at(self) -> float:
        """Catching up with earlier runs counts, but it leaves half of the budget for new work."""
        deadline, store = self._job.deadline - self._reserve, self._store
        if store.resumed or store.new_since == math.inf:
            return max(deadline, store.new_since + self._seconds / 2)
        return deadline

    @property
    def _cut_at(self) -> float:
        return self._spent_at + max(_GRACE_SHARE * self._seconds, _LEAST_GRACE)

    def is_set(self) -> bool:
        return time.monotonic() >= self._cut_at or super().is_set()

    def check_before_run(self) -> None:
        self.require(0)
        super().check_before_run()

    def require(self, seconds: float) -> None:
        """Raise Cancelled unless there is time for work of this length."""
        if time.monotonic() + seconds >= self._spent_at:
            raise Cancelled

    def for_one_piece(self, seconds: float) -> Cancel:
        """Return the limit for several runs that are of use only together, and may take `seconds`."""
        self.require(seconds)
        return Cancel(self._parent, self._cut_at)
