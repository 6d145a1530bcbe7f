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

COMMANDS = {"reduce": ["--no-pass-test"], "fix": []}
WORST_FIRST = ("error", "unfixed", "partial", "inconclusive", "fixed")


def run(case: Case, folder: Path, command: str, budget: int) -> None:
    """Run one command on a case, unless the folder has its answer already."""
    output = folder / f"{case.name}.{command}"
    saved = Path(f"{output}.json")
    if saved.exists():
        return
    options = [*COMMANDS[command], "--json", "-j1", f"--budget={budget}", "-o", output, *case.arguments()]
    start = time.monotonic()
    argv = [sys.executable, "-m", "reducer", command, case.model, *options]
    finished = subprocess.run(argv, capture_output=True, text=True, cwd=folder)
    result = json.loads(finished.stdout or '{"status": "error"}')
    saved.write_text(json.dumps(result | {"took": time.monotonic() - start, "log": finished.stderr}))


def row(case: Case, folder: Path) -> dict:
    """Return what the folder's answers say of a case."""
    found = {}
    if (file := folder / f"{case.name}.reduce.json").exists():
        result = json.loads(file.read_text())
        title, needs = result.get("title") or "", result.get("needs", [])
        says_it = bool(re.search(case.settings.get("says", ""), "\n".join([title, *needs])))
        found |= {"title": title, "needs": needs, "says it": says_it}
    if (file := folder / f"{case.name}.fix.json").exists():
        result = json.loads(file.read_text())
        found |= {"fix": result["status"], "steps": [step["description"] for step in result.get("steps", ())]}
    return found


def is_worse(now: dict, before: dict) -> bool:
    both = now.keys() & before.keys()
    if "fix" in both and WORST_FIRST.index(now["fix"]) < WORST_FIRST.index(before["fix"]):
        return True
    return any(before[key] and not now[key] for key in both & {"says it", "needs"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="each answer is saved here, and is not asked for again")
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--only", choices=COMMANDS)
    parser.add_argument("--against", type=Path, help="the folder of an earlier run: show what differs")
    parser.add_argument("--budget", type=int, default=300, help="seconds for each command")
    parser.add_argument("--jobs", type=int, default=2, help="the number of cases worked on at a time")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    cases = [
        case
        for case in load_cases(folder, arguments.cases)
        if not case.full_size and not case.settings.keys() & {"ratio", "openvino"}
    ]

    def finished_row(case: Case) -> dict:
        for command in [arguments.only] if arguments.only else COMMANDS:
            run(case, folder, command, arguments.budget)
        return row(case, folder)

    worse, rows = [], []
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for case, now in zip(cases, pool.map(finished_row, cases), strict=True):
            before = row(case, arguments.against) if arguments.against else {}
            print(case.name, flush=True)
            for key in (key for key in now if now[key] != before.get(key)):
                print(f"  {key}: {now[key]}" + (f"\n    was: {before[key]}" if key in before else ""))
            rows.append(now)
            worse += [case.name] if is_worse(now, before) else []
    print(f"of {len(rows)} cases:")
    print(f"  with needs: {sum(bool(one.get('needs')) for one in rows)}")
    print(f"  that do not say what they should: {sum(one.get('says it') is False for one in rows)}")
    print(f"  fixed: {sum(one.get('fix') == 'fixed' for one in rows)}")
    sys.exit(f"worse than before: {', '.join(worse)}" if worse else 0)


if __name__ == "__main__":
    main()
