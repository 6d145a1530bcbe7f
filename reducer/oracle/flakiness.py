"""Failures that do not show on every run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from reducer.failures.failure import Failure, Observation
from reducer.failures.runner import Runner
from reducer.stages import INFERENCE, RUN_STAGES

_REPLAYS = 5  # a failure that shows half the time gets past these once in 32; verification then catches it
_REPLAY_SECONDS = 2.0
_QUICK_RUN_SECONDS = 10  # a longer run that passes is not repeated
_RATE_RUNS = 20
# A compiler that walks a hash table reports one bug in other words now and then, too seldom for replays.
SECOND_LOOKS = 3
# A candidate gets the runs in which 8 failures are expected, and has to show 4. One that fails as often as
# the original does so 96 times in 100; one that fails a tenth as often, once.
_EXPECTED, _NEEDED = 8, 4
_MOST_RUNS = 100


def past_stray_hang(first: Observation, trials: Iterator[Observation]) -> Observation:
    """A run that hangs once and then gives an error at once has that error, and was unlucky."""
    if first.failure is None or not first.failure.timed_out or first.failure.stage != INFERENCE:
        return first
    second = next(trials)
    return second if second.failure and not second.failure.meets_limit else first


def needs_replays(runner: Runner, observation: Observation) -> bool:
    """A compiler's diagnostic is the same each time. A run, a crash or an unknown tool may not be."""
    is_steady = runner.toolchain.is_steady
    if observation.unresolved:
        return False
    if observation.failure:
        return observation.failure.may_vary(is_steady)
    return not is_steady or (runner.stage in RUN_STAGES and observation.seconds < _QUICK_RUN_SECONDS)


def replay(first: Observation, trials: Iterator[Observation]) -> tuple[Observation, float]:
    """Run the original a few more times: its failure, and the share of runs that show it."""
    seen = [first]
    while len(seen) <= _REPLAYS and (
        sum(one.seconds for one in seen[1:]) < _REPLAY_SECONDS or _is_unsettled(seen)
    ):
        seen.append(next(trials))
    observation, rate = _summarise(seen)
    return (observation, rate) if rate == 1 else measure(itertools.chain(seen, trials))


def _is_unsettled(seen: list[Observation]) -> bool:
    """Two runs that differ do not yet show whether a word is noise, or one of two messages."""
    failures = {str(one.failure.signature) for one in seen if one.failure}
    return len(seen) == 1 or (len(seen) == 2 and len(failures) == 2)


def measure(trials: Iterator[Observation], failure: Failure | None = None) -> tuple[Observation, float]:
    return _summarise(list(itertools.islice(trials, _RATE_RUNS)), failure)


def _summarise(seen: list[Observation], locked: Failure | None = None) -> tuple[Observation, float]:
    failed = [(observation, observation.failure) for observation in seen if observation.failure]
    if not failed:
        return seen[0], float(locked is None)
    observation, failure = failed[0]
    failure = failure.over_runs([other for _, other in failed])
    hits = sum((locked or failure).matches(other) for _, other in failed)
    return replace(observation, failure=failure), hits / len(seen)


def sample(trials: Iterator[Observation], locked: Failure, rate: float) -> Observation:
    """One answer from repeated runs: the failure only if it shows about as often as the original's."""
    runs = min(math.ceil(_EXPECTED / rate), _MOST_RUNS)
    hits, miss = 0, Observation()
    for run, observation in enumerate(itertools.islice(trials, runs), 1):
        if locked.matches(observation.failure):
            hits += 1
            if hits == _NEEDED:
                return observation
        elif observation.unresolved or (observation.failure and observation.failure.stage != locked.stage):
            return observation
        else:
            miss = observation
        if hits + runs - run < _NEEDED or (not hits and 2 * run >= runs):
            break
    return Observation(unresolved="it fails too rarely") if hits else miss


def first_failure(trials: Iterator[Observation], rate: float) -> Observation:
    """Return a pass only after as many runs as would have shown a failure of this rate."""
    for observation in itertools.islice(trials, tries(rate)):
        if not observation.passed:
            break
    return observation


def tries(rate: float) -> int:
    """The runs within which a failure shows 999 times in 1000, even at half its measured rate."""
    if rate >= 1:
        return 1
    return min(math.ceil(math.log(0.001) / math.log(1 - max(rate, 0.01) / 2)), 5 * _MOST_RUNS)
