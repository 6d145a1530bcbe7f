"""The verdict on made-up times."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reducer.errors import BadInput
from reducer.failures.slowdown.timing import SCALES, Times, keeps_enough, measure, race
from reducer.options import Threshold, parse_threshold

RUN = SCALES["benchmark"]


def noisy(seconds, seed):
    """One time in four is up to three times too long."""
    draw = random.Random(seed)
    return lambda: seconds * (draw.uniform(1, 3) if draw.random() < 0.25 else draw.uniform(1, 1.1))


@given(st.integers(0, 10_000))
def test_noise_neither_makes_a_slowdown_nor_hides_one(seed):
    assert not measure(noisy(0.01, seed), noisy(0.01, -seed - 1), Threshold(2), RUN)[1]
    assert measure(noisy(0.08, seed), noisy(0.01, -seed - 1), Threshold(2), RUN)[1]


@pytest.mark.parametrize(
    ("ours", "rounds", "is_slow"), [(0.1, 3, True), (0.021, 11, True), (0.019, 11, False)]
)
def test_only_a_close_call_takes_many_rounds(ours, rounds, is_slow):
    found, verdict = measure(lambda: ours, lambda: 0.01, Threshold(2), RUN)
    assert (len(found.times), len(found.baseline_times), verdict) == (rounds, rounds, is_slow)


def test_start_up_cost_is_no_slowdown_unless_a_time_is_given():
    assert not measure(lambda: 3e-5, lambda: 1e-6, Threshold(2), RUN)[1]
    assert measure(lambda: 3e-5, None, Threshold(seconds=1e-5), RUN)[1]


def test_a_candidate_keeps_a_share_of_its_parents_loss_and_of_the_originals():
    def slow(seconds):
        return Times((seconds + 0.001,), (0.001,), threshold=0.002)

    original = slow(0.16)
    assert [keeps_enough(slow(s), original, original, RUN) for s in (0.07, 0.06)] == [True, False]
    assert [keeps_enough(slow(s), slow(0.012), original, RUN) for s in (0.011, 0.009)] == [True, False]


def test_a_candidate_that_slows_the_baseline_down_shows_another_slowdown():
    def beside(baseline):
        return Times((0.57,), (baseline,), threshold=2 * baseline)

    original = beside(0.0008)
    assert [keeps_enough(beside(s), original, original, RUN) for s in (0.0015, 0.109)] == [True, False]


def test_a_threshold_is_a_factor_or_a_time():
    assert list(map(parse_threshold, (None, "1.5X", 3, "20s", "2m"))) == [
        *map(Threshold, (2, 1.5, 3)),
        Threshold(seconds=20),
        Threshold(seconds=120),
    ]
    for wrong in ("1x", "0s", "fast", 0):
        with pytest.raises(BadInput, match="such as 2x"):
            parse_threshold(wrong)


def test_a_race_finds_no_gain_in_noise_and_finds_a_real_one():
    def wins(before, after, seed):
        old, new = (
            [noisy(time, f"{seed} {side} {size}") for size in (1, 2)]
            for side, time in enumerate((before, after))
        )
        return race(old, new)[1]

    assert sum(wins(1, 1, seed) for seed in range(500)) <= 2
    assert sum(wins(2, 1, seed) for seed in range(500)) >= 475


def test_a_race_gives_the_least_time_of_each_size():
    assert race([lambda: 8, lambda: 2], [lambda: 1, lambda: 4]) == ([(8, 1), (2, 4)], True)
