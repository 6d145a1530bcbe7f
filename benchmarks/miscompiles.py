"""Record where `reduce` says that each failure of a run comes from, and whether its reproducer drifted."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from cases import Case, load_cases

RUN_STAGES = ("numerics", "compiled_inference")
MOST_NAMED = 3


def answer(saved: Path, *arguments: object) -> dict:
    """Run one command, unless its answer is saved already."""
    if not saved.exists():
        argv = [sys.executable, "-m", "reducer", *map(str, arguments)]
        finished = subprocess.run(argv, capture_output=True, text=True, cwd=saved.parent)
        saved.with_suffix(".log").write_text(finished.stderr)
        saved.write_text(finished.stdout or '{"status": "error"}')
    return json.loads(saved.read_text())


def row(case: Case, folder: Path, with_good: bool) -> dict:
    settings, name = case.settings, case.name + (".good" if with_good else "")
    good = [f"--good-toolchain={settings['fixed_in']}"] if with_good else []
    bundle = folder / name
    result = answer(folder / f"{name}.json", case.model, "--json", "-o", bundle, *good, *case.arguments())
    place, timings = result.get("place", {}), result.get("timings", {})
    named = [one for one in place.get("pass", "").split(", ") if one]
    found = {
        "title": result.get("title"),
        "nodes": result.get("after") and result["after"]["nodes"],
        "phase": place.get("phase"),
        "passes": named,
        "cure": result.get("cure"),
        "test": bool(result.get("pass_test")),
        "seconds": round(result.get("seconds", 0)),
        "of which after the bundle": round(timings.get("pass_test", 0)),
    }
    if "pass" in settings:
        found["names it"] = (
            any(one.startswith(settings["pass"]) for one in named) and len(named) <= MOST_NAMED
        )
    if "fixed_in" in settings and result.get("verified"):
        found["drifted"] = has_drifted(case, bundle, result)
    return found


def has_drifted(case: Case, bundle: Path, result: dict) -> bool:
    """A faithful reproducer passes on the release that fixes the original, and with the original's cure."""
    release = f"--toolchain={case.settings['fixed_in']}"
    fixed = answer(Path(f"{bundle}.fixed.json"), "verify", bundle, "--json", "--trust", release)
    lacks_cure = any(
        not any(cure in line for line in result["needs"]) for cure in case.settings.get("cure", ())
    )
    return fixed["status"] != "passes" or lacks_cure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="each answer is saved here, and is not asked for again")
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--good", action="store_true", help="give each case's `fixed_in` as --good-toolchain")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for case in load_cases(folder, arguments.cases):
        settings = case.settings
        is_wanted = "pass" in settings or settings.get("stage") in RUN_STAGES
        can_run = (
            not case.full_size
            and "openvino" not in settings
            and ("fixed_in" in settings or not arguments.good)
        )
        if is_wanted and can_run:
            rows.append(row(case, folder, arguments.good))
            print(case.name, json.dumps(rows[-1], indent=1), flush=True)
    known = [one["names it"] for one in rows if "names it" in one]
    print(f"of {len(rows)} cases:")
    print(f"  with a pass: {sum(bool(one['passes']) for one in rows)}")
    print(f"  with a phase: {sum(bool(one['phase']) for one in rows)}")
    print(f"  that name the known pass: {sum(known)} of {len(known)}")
    drifted = sum(one.get("drifted", False) for one in rows)
    print(f"  that have drifted: {drifted} of {sum('drifted' in one for one in rows)}")
    sys.exit(1 if drifted else 0)


if __name__ == "__main__":
    main()
