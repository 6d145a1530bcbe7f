"""The closing words of each command."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from reducer.bundle import markdown
from reducer.bundle.manifest import UNFINISHED
from reducer.bundle.remains import warning
from reducer.bundle.result import ReleaseTable, Result, Size
from reducer.errors import shortened
from reducer.numerics.figures import SAME_COMPILER, Compared
from reducer.system.text import counted, human_bytes, pasteable

if TYPE_CHECKING:
    from reducer.bundle.filing import Filing
    from reducer.workflows.fix.record import Fix
    from reducer.workflows.triage.changes import Changes
    from reducer.workflows.triage.request import Triaged

_SHOWN_LINES = 40
_SHOWN_OTHERS = 3
_SHOWN_PLACES = 6


def exit_status(status: str, *wanted: str) -> int:
    return 0 if status in wanted else 3 if status == "inconclusive" else 1


def search_status(result: Result) -> int:
    if result.interrupted:
        return 130
    if result.status not in ("reduced", "stopped"):
        return exit_status(result.status)
    return 0 if result.verified else 3


def _section(heading: str, lines: Iterable[str]) -> list[str]:
    body = "\n".join(lines)
    return [f"{heading}:\n{textwrap.indent(body, '  ')}"] if body else []


def _sentence(message: str) -> str:
    return message[:1].upper() + message[1:]


def _mismatch(result: Result) -> list[str]:
    samples = result.mismatch["samples"] if result.mismatch else ()
    return [f"{index}: expected {expected}, got {actual}" for index, expected, actual in samples]


def _compared(result: Result, heading: str = "Compared") -> list[str]:
    lines = list(map(str, msgspec.convert(result.compared, list[Compared])))
    return _section(heading, [*lines, SAME_COMPILER] if result.same_compiler else lines)


def _placement(counts: Mapping[str, Mapping[str, int]], heading: str = "Nodes") -> list[str]:
    def line(side: str, kinds: Mapping[str, int]) -> str:
        listed = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        return shortened(f"{sum(kinds.values())} on {side}" + (f": {listed}" if kinds else ""), 110)

    return _section(heading, (line(side, kinds) for side, kinds in counts.items()))


def _needed(result: Result) -> list[str]:
    return [*(f"{name}={value}" for name, value in result.env.kept.items()), *result.flags.kept]


def _others(result: Result, folder: Path) -> list[str]:
    lines = [f"{folder / one['folder']}: {one['signature']}" for one in result.others]
    hidden = len(lines) - _SHOWN_OTHERS
    return [*lines[:_SHOWN_OTHERS], f"and {hidden} more, listed in result.json"] if hidden > 0 else lines


def _headline(result: Result, before: Size, after: Size) -> str:
    def size(of: Size) -> str:
        return f"{counted(of.nodes, result.replay['noun'])} ({human_bytes(of.bytes)})"

    state = "Verified with stock tools" if result.verified else "NOT verified; see error.log"
    cost = f"{result.seconds:.1f} s and {counted(result.probes, 'probe')}"
    line = f"Reduced {size(before)} to {size(after)} in {cost}. {state}."
    if result.status == "stopped":
        lead = "Interrupted" if result.interrupted else "Out of budget"
        line = (
            f"{lead} after {cost}: stopped at {size(after)} of {size(before)}, which is not minimal. {state}."
        )
    if (first := result.timings.get("first_bundle", result.seconds)) < result.seconds - 1:
        line += f" The first verified bundle of at most ten nodes came after {first:.1f} s."
    if result.failure_rate < 1:
        line += f" It fails in {result.failure_rate:.0%} of runs."
    return line


def _needs(result: Result) -> list[str]:
    removed = len(result.flags.removed) + len(result.env.removed)
    if not removed:
        return result.needs
    return [*result.needs, f"{counted(removed, 'flag')} dropped; kept: {' '.join(_needed(result)) or 'none'}"]


def _remains(remains: Mapping[str, str], heading: str = "Still in it from the original") -> list[str]:
    lines = [f"{kind}: {words}" for kind, words in remains.items()]
    return _section(heading, lines or ["only the ops above, with their shapes"])


def _attach(invitation: str, archive: str, remains: Mapping[str, str]) -> str:
    if held := warning(remains):
        return f"WARNING: {archive} holds {held}. Publish it only if that is not confidential"
    return f"{invitation} {archive}"


def _before_publishing(archive: Path, remains: Mapping[str, str]) -> list[str]:
    listed = _remains(remains, f"Still in {archive} from the original")
    return [*listed, _attach("", str(archive), remains)] if warning(remains) else listed


def _kept_instead(folder: Path) -> list[str]:
    return [f"Kept:   the earlier result in {folder.parent}"] if folder.name == UNFINISHED else []


def _next_steps(result: Result, folder: Path) -> str:
    lines = [f"Issue:  {folder / 'issue.md'}", _attach("Attach:", str(folder / "repro.zip"), result.remains)]
    if result.pass_test:
        lines.insert(1, f"Test:   {folder / result.pass_test}")
    if result.repository:
        lines[0] += f", for {result.repository}"
        lines.append(f"File:   {pasteable(['reduce', 'issue', str(folder)])}")
    elif result.cause == "model":
        lines[0] += ". The model or its inputs are at fault, so it is for whoever made them"
    return "\n".join([*lines, *_kept_instead(folder)])


def reduction(result: Result) -> str:
    if result.bundle is None or result.before is None or result.after is None:
        return "\n".join(
            [f"Nothing to reduce: {result.message}", *_placement(result.placement), *_compared(result)]
        )
    folder = Path(result.bundle)
    with (folder / result.replay["listing"]).open(errors="replace", encoding="utf-8") as file:
        listing = markdown.clipped(file.read(1 << 20), _SHOWN_LINES, 200)
    error = markdown.clipped(result.error or "", 1, 200)
    return "\n\n".join(
        [
            _headline(result, result.before, result.after),
            textwrap.indent(listing, "  "),
            *_section(
                "Fails" if result.replay.get("opaque") else f"Fails at {result.stage}",
                [error, *_mismatch(result)],
            ),
            *_placement(result.placement, "Nodes of the original"),
            *_compared(result, "Compared, for the original"),
            *_section("In the original", result.origin[:_SHOWN_PLACES]),
            *_section("The same pattern occurs at", result.places),
            *_section("Needs", _needs(result)),
            *_section("Where it comes from", result.evidence),
            *_section("Commands", result.commands),
            *_section("Workarounds, which `reduce fix` makes for you", result.workarounds),
            *_section("On other targets", (f"{name}: {outcome}" for name, outcome in result.targets.items())),
            *_section("Other failures met", _others(result, folder)),
            *_section(
                "Further blockers",
                (
                    f"{folder / one['folder']}: {one['title']}, at {one['places']}{_holds(one['remains'])}"
                    for one in result.blockers
                ),
            ),
            *([f"{_sentence(result.rest)}."] if result.rest else []),
            *_remains(result.remains),
            _next_steps(result, folder),
        ]
    )


def fix(found: Fix) -> str:
    from reducer.workflows.fix import placing

    folder = Path(found.folder or "")
    steps = []
    for number, (step, gain) in enumerate(zip(found.steps, found.gains, strict=True), 1):
        places = f" ({counted(len(step['places']), 'place')})" if step["places"] else ""
        steps.append(f"{number}. {step['description']}{places}")
        if step["avoids"]:
            steps.append(f"   avoids: {markdown.clipped(step['avoids']['title'], 1, 140)}")
        if gain:
            steps.append(f"   {gain.in_words}; {gain.cost_in_words}")
    bundled = [f"The slowdown, reduced: {folder / bug['bundle']}" for bug in found.slowdowns if bug["bundle"]]
    blockers = [
        f"{bug['title']}" + (f" ({folder / bug['bundle']})" if bug["bundle"] else "")
        for bug in found.blockers
    ]
    written = [f"Model:  {folder / found.model}"] if found.model else []
    written += (
        [f"Kept:   the earlier fix, with its steps and bundles, in {folder / found.kept}"]
        if found.kept
        else []
    )
    return "\n\n".join(
        [
            f"{_sentence(found.message)} ({found.seconds:.1f} s).",
            *_section("Steps", steps),
            *_section("Blocked by", blockers),
            *_section("No longer needed", found.unneeded),
            *_section("Where it runs", placing.sentences(found.placement)),
            *_section("Speed", [*found.speed.sentences(), *bundled]),
            *_section("Checked", found.checks),
            *_section(f"Commands, in {folder}", found.commands),
            *(
                part
                for bundle, remains in found.remains.items()
                for part in _before_publishing(folder / bundle / "repro.zip", remains)
            ),
            "\n".join([*written, *_kept_instead(folder), f"Report: {folder / 'fix.md'}"]),
        ]
    )


def check(result: Result) -> str:
    stages = [f"{stage:<20}{state}" for stage, state in result.stages.items()]
    lines = [*stages, "", _sentence(result.message), *_mismatch(result)]
    if result.signature:
        lines.append(f"signature: {result.signature}")
    lines += (f"{key}: {value}" for key in ("cause", "reference") if (value := getattr(result, key)))
    return "\n".join([*lines, *_placement(result.placement), *_compared(result)])


def flags(result: Result) -> str:
    if result.status not in ("reduced", "stopped"):
        return f"Nothing to bisect: {result.message}"
    state = "Verified with stock tools" if result.verified else "NOT verified"
    return "\n\n".join(
        [
            f"{_sentence(result.message)} ({counted(result.probes, 'probe')}). {state}.",
            *_section(f"Fails at {result.stage}", [markdown.clipped(result.error or "", 1, 200)]),
            *_section("Needed", _needed(result)),
            *_section("Not needed", [*result.env.removed, *result.flags.removed]),
            *_section("The model passes if you", result.workarounds),
        ]
    )


def versions(found: ReleaseTable) -> str:
    listed = _before_publishing(Path(found.bundle, "repro.zip"), found.remains) if found.bundle else []
    evidence = _section("Where it comes from", found.evidence)
    return "\n\n".join([found.table, _sentence(found.message), *evidence, *listed]).strip()


def filing(found: Filing) -> str:
    links = {
        "Look for duplicates": found.links.get("duplicates"),
        "File it": found.links.get("new"),
        "Or with gh": found.command,
    }
    ending = [f"{label}:\n  {link}" for label, link in links.items() if link]
    ending[:0] = _section("This bug already has an issue", found.issues)
    listed = _remains(found.remains) if found.remains else []
    attach = _attach("Then attach", found.attach, found.remains)
    return "\n\n".join([found.title, found.body.rstrip(), "-" * 40, *ending, *listed, attach])


def _bug_line(bug: Mapping[str, Any]) -> str:
    line = f"{len(bug['models']):>3}  {bug['bundle']}  {bug['title']}"
    line += " (stopped early)" if bug["stopped"] else ""
    return line + _holds(", ".join(bug["remains"]))


def _holds(kinds: str, bundle: str = "it") -> str:
    lead = "WARNING: " if warning(kinds.split(", ")) else ""
    return f"\n     {lead}still in {bundle} from the original: {kinds}" if kinds else ""


def _repair_line(repair: Mapping[str, Any], output: str) -> str:
    where = Path(output, repair["folder"]) if repair["folder"] else repair["message"]
    status = f"{repair['status']} (stopped early)" if repair["stopped"] else repair["status"]
    held = (_holds(", ".join(kinds), bundle) for bundle, kinds in repair["remains"].items())
    return f"{repair['model']} ({repair['column']}): {status}  {where}{''.join(held)}"


def _changes(changes: Changes) -> list[str]:
    parts = []
    for heading, bugs in changes.bug_lists.items():
        lines = (
            " ".join([bug.id, f"({bug.where})", *filter(None, [bug.reason]), *bug.issues]) for bug in bugs
        )
        parts += _section(heading, lines)
    for heading, listed in changes.model_lists.items():
        parts += _section(heading, listed)
    advice = " To accept them, add --update-known." if changes.unknown else ""
    return [*parts, changes.verdict + advice]


def triage(outcome: Triaged) -> str:
    counts = (
        f"{column}: " + ", ".join(f"{count} {status}" for status, count in tally.items())
        for column, tally in outcome.statuses.items()
    )
    return "\n\n".join(
        [
            f"{counted(outcome.models, 'model')}, {counted(len(outcome.bugs), 'bug')}; "
            f"{counted(outcome.jobs_run, 'job')} run, {outcome.jobs_reused} reused.",
            *_section("Status", counts),
            *_section(
                "Bugs, by the models that they block",
                (_bug_line(bug) for bug in outcome.bugs),
            ),
            *_section(
                "What `reduce fix` makes of them",
                (_repair_line(one, outcome.output) for one in outcome.repairs),
            ),
            *(_changes(outcome.changes) if outcome.changes else ()),
            f"Reports: {Path(outcome.output, 'report.md')}, report.json and report.html",
        ]
    )
