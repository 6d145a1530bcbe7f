"""Record what `reduce` says that each small case needs, and how `reduce fix` repairs it."""

import argparse
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import Case, load_cases

BUDGET_SECONDS = 120
WORST_FIRST = ("error", "unfixed", "partial", "inconclusive", "fixed")


def answer(case: Case, folder: Path, *command: str) -> dict:
    """Run one command on a case, unless the folder has its answer already."""
    saved = folder / f"{case.name}.{command[0]}.json"
    if not saved.exists():
        output = folder / f"{case.name}.{command[0]}"
        options = [case.model, "--json", "-j1", f"--budget={BUDGET_SECONDS}", "-o", output, *case.arguments()]
        start = time.monotonic()
        finished = subprocess.run(
            [sys.executable, "-m", "reducer", *command, *options], capture_output=True, text=True, cwd=folder
        )
        result = json.loads(finished.stdout or '{"status": "error"}')
        saved.write_text(json.dumps(result | {"took": time.monotonic() - start, "log": finished.stderr}))
    return json.loads(saved.read_text())


def row(case: Case, folder: Path) -> dict:
    reduced, fixed = answer(case, folder, "reduce", "--workarounds"), answer(case, folder, "fix")
    words = "\n".join([reduced.get("title") or "", *reduced.get("needs", ())])
    return {
        "title": reduced.get("title"),
        "says it": bool(re.search(case.settings.get("says", ""), words)),
        "needs": reduced.get("needs", []),
        "workarounds": reduced.get("workarounds", []),
        "fix": fixed["status"],
        "steps": [step["description"] for step in fixed.get("steps", ())],
    }


def is_worse(now: dict, before: dict) -> bool:
    has_lost_something = any(before[key] and not now[key] for key in ("says it", "needs", "workarounds"))
    return has_lost_something or WORST_FIRST.index(now["fix"]) < WORST_FIRST.index(before["fix"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="each answer is saved here, and is not asked for again")
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--against", type=Path, help="the folder of an earlier run: show what differs")
    parser.add_argument("--jobs", type=int, default=2, help="the number of cases worked on at a time")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    cases = [
        case
        for case in load_cases(folder, arguments.cases)
        if not case.full_size and "ratio" not in case.settings and "openvino" not in case.settings
    ]
    worse, rows = [], []
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for case, now in zip(cases, pool.map(lambda case: row(case, folder), cases), strict=True):
            before = row(case, arguments.against.absolute()) if arguments.against else {}
            print(case.name, flush=True)
            for key in (key for key in now if now[key] != before.get(key)):
                print(f"  {key}: {now[key]}" + (f"\n    was: {before[key]}" if before else ""), flush=True)
            rows.append(now)
            if before and is_worse(now, before):
                worse.append(case.name)
    print(f"of {len(rows)} cases:")
    for key in ("says it", "needs", "workarounds"):
        print(f"  {key}: {sum(bool(one[key]) for one in rows)}")
    print(f"  fixed: {sum(one['fix'] == 'fixed' for one in rows)}")
    sys.exit(f"worse than before: {', '.join(worse)}" if worse else 0)


if __name__ == "__main__":
    main()
