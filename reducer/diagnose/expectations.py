"""Whether the original fails as the user said that it would: by --stage, --match and --from-log."""

from __future__ import annotations

from reducer.core.commands import Command
from reducer.diagnose.observing import Baseline
from reducer.system.process import Outcome


def is_reducible(baseline: Baseline) -> bool:
    failure, options = baseline.failure, baseline.job.options
    if failure is None or baseline.too_large or options.stage not in (None, failure.stage):
        return False
    if failure.is_rounding and not options.reduce_rounding:
        return False
    return not lacks_match(baseline) and not logged_otherwise(baseline)


def lacks_match(baseline: Baseline) -> bool:
    match, failure = baseline.job.options.match, baseline.failure
    return match is not None and failure is not None and failure.signature.parts != (match,)


def logged_otherwise(baseline: Baseline) -> str | None:
    """Return the failure in the pasted log, if the model does not fail in that way."""
    log, failure = baseline.job.log, baseline.failure
    if not (log and log.output and failure and failure.shows_in_logs):
        return None
    outcome = Outcome(log.status or 1, log.output)
    logged = baseline.runner.failure(baseline.case, Command(failure.stage, ()), outcome)
    return failure.disagreement_with_log(logged, baseline.job) if logged else None
