"""`reduce check`: run the stages once."""

from __future__ import annotations

from pathlib import Path

from reducer.bundle import results
from reducer.bundle.result import Result
from reducer.diagnose import causes
from reducer.diagnose.baseline import run_baseline
from reducer.job import prepare
from reducer.options import Options
from reducer.progress import Watcher
from reducer.system.process import Cancel


def check(path: Path, options: Options, watcher: Watcher) -> Result:
    baseline = run_baseline(prepare(path, options, watcher), Cancel(), past_stage=False)
    return results.of_baseline(causes.with_plainest_form(baseline, Cancel()))
