"""Work with a time limit, work that is shared, and work that is started early."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from reducer.errors import Cancelled
from reducer.system.process import Cancel, within
from reducer.system.threads import Once, ahead


def until_cancelled(cancel):
    while True:
        cancel.check()
        time.sleep(0.001)


def test_work_that_takes_too_long_gives_nothing():
    assert (within(0.01, until_cancelled, Cancel()), within(60, lambda cancel: 7, Cancel())) == (None, 7)


def test_the_end_of_a_job_or_of_its_budget_is_not_taken_for_slow_work():
    def out_of_budget(cancel):
        raise Cancelled

    with pytest.raises(Cancelled):
        within(60, out_of_budget, Cancel())
    with pytest.raises(Cancelled):
        within(0, until_cancelled, Cancel(deadline=0))


def test_shared_work_is_done_once():
    once, calls = Once(), []

    def work():
        calls.append(time.sleep(0.01))
        return len(calls)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(once.result_of, [work] * 4)) == [1] * 4


@pytest.mark.parametrize("is_early", [True, False])
def test_work_that_nobody_asks_for_ends_with_the_block(is_early):
    started, cancel = threading.Event(), Cancel()
    with ahead(lambda cancel: (started.set(), until_cancelled(cancel)), cancel, is_early):
        assert started.wait(30 if is_early else 0) == is_early
    assert not cancel.is_set()
