"""The sections at the end of an issue, which only some runs have."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from reducer.bundle import markdown
from reducer.bundle.finding import Finding
from reducer.bundle.result import RELEASE_WORDS, ReleaseTable, Result
from reducer.core import files
from reducer.core.commands import Attachment
from reducer.experiments.bench import Trial

BODY_LIMIT = 65_536  # GitHub's
EVIDENCE, PASS_TEST = "Where it comes from", "A test of one pass"
_LISTED_MODELS = 100
_SHOWN_LINES, _SHOWN_CHARACTERS = 60, 8000


def of_finding(finding: Finding, result: Result) -> dict[str, str]:
    found = {}
    if finding.pass_test:
        found[PASS_TEST] = pass_test(finding.pass_test)
    if finding.workarounds is not None:
        found.update([workarounds(result, finding.workarounds.example)])
    if result.targets:
        found["Other targets"] = _render("targets", result=result)
    if len(result.places) > 1 and not finding.job.options.anonymous:
        found["Where the pattern occurs in the original"] = names(result.places)
    if result.blockers:
        found["The same model is also blocked by"] = _render("blockers", result=result)
    return found


def workarounds(result: Result, example: Trial | None) -> tuple[str, str]:
    """Return the heading and the content. `example` is the reproducer after one of them."""
    content = _render("workarounds", result=result, example=example, files=files, most=_SHOWN_CHARACTERS)
    return "Workarounds for the original model", content


def evidence(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def pass_test(attachment: Attachment) -> str:
    [(name, data)] = attachment.files.items()
    content, parts = data.decode(), [attachment.description]
    if attachment.changes:
        parts.append(markdown.block(attachment.changes, "diff"))
    if len(content) <= _SHOWN_CHARACTERS and content.count("\n") <= _SHOWN_LINES:
        parts.append(markdown.block(content, name.rpartition(".")[2]))
    return "\n\n".join(parts)


def names(listed: Sequence[str]) -> str:
    return _render("models", models=listed, most=_LISTED_MODELS)


def releases(found: ReleaseTable, last_good: str | None, link: Callable[[str, str], str]) -> str:
    failing = [release for release, outcome in found.releases.items() if outcome == "same"]
    spans = (("Broken", last_good, found.first_bad), ("Fixed", failing[-1], found.fixed_in))
    return _render("releases", found=found, words=RELEASE_WORDS, spans=spans, link=link)


def _render(section: str, **values: object) -> str:
    return markdown.render("bundle/templates/sections.md.j2", section=section, **values)


def with_section(issue: str, heading: str, content: str, is_ours: Callable[[str], bool] = bool) -> str:
    """Add a section at the end, or replace the one of this name. Its lines that are not ours stay in it."""
    old = re.search(rf"^#### {re.escape(heading)}\n(.*?)(?=^#{{3,4}} |\Z)", issue, re.M | re.S)
    before, after = (issue[: old.start()], issue[old.end() :]) if old else (issue.rstrip("\n") + "\n\n", "")
    lines, new = old[1].splitlines() if old else [], content.splitlines()
    edits = "\n".join(line for line in lines if not line or not (is_ours(line) or line in new)).strip("\n")
    after = f"{edits}\n\n{after}".rstrip("\n") + "\n" if edits else after
    section = f"#### {heading}\n\n{content}\n"
    room = BODY_LIMIT - len(before) - len(after) - 1
    section = section if len(section) <= room else section[: max(room, 0)].rpartition("\n")[0] + "\n"
    return before + section + ("\n" + after if after else "")
