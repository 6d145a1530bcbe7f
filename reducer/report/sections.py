"""Sections that are added to an issue after it has been written."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from reducer.core.commands import Attachment
from reducer.report import markdown
from reducer.report.issue import BODY_LIMIT
from reducer.report.result import RELEASE_WORDS, Releases, Result

_LISTED_MODELS = 100
_SHOWN_LINES, _SHOWN_CHARACTERS = 60, 8000


def workarounds(result: Result) -> dict[str, str]:
    found = {"Workarounds for the original model": _render("workarounds", result=result)}
    if result.targets:
        found["Other targets"] = _render("targets", result=result)
    return found


def blockers(result: Result) -> dict[str, str]:
    found = {}
    if len(result.places) > 1 and not result.replay.get("anonymous"):
        found["Where the pattern occurs in the original"] = _render(
            "models", models=result.places, most=_LISTED_MODELS
        )
    if result.blockers:
        found["The same model is also blocked by"] = _render("blockers", result=result)
    return found


def pass_test(name: str, attachment: Attachment) -> dict[str, str]:
    content = attachment.files[name].decode()
    is_short = len(content) <= _SHOWN_CHARACTERS and content.count("\n") <= _SHOWN_LINES
    listing = [markdown.block(content, name.rpartition(".")[2])] if is_short else []
    return {"A test of one pass": "\n\n".join([attachment.description, *listing])}


def blocked_models(models: Sequence[str]) -> dict[str, str]:
    return {"Models that this blocks": _render("models", models=models, most=_LISTED_MODELS)}


def releases(found: Releases, last_good: str | None, link: Callable[[str, str], str]) -> str:
    failing = [release for release, outcome in found.releases.items() if outcome == "same"]
    spans = (("Broken", last_good, found.first_bad), ("Fixed", failing[-1], found.fixed_in))
    return _render("releases", found=found, words=RELEASE_WORDS, spans=spans, link=link)


def _render(section: str, **values: object) -> str:
    return markdown.render("report/templates/sections.md.j2", section=section, **values)


def with_section(issue: str, heading: str, content: str) -> str:
    """Add a section at the end, or replace the one of this name. The user's own edits stay."""
    section = f"#### {heading}\n\n{content}\n"
    old = re.search(rf"^#### {re.escape(heading)}\n.*?(?=^#{{3,4}} |\Z)", issue, re.M | re.S)
    before, after = (issue[: old.start()], issue[old.end() :]) if old else (issue.rstrip("\n") + "\n\n", "")
    room = BODY_LIMIT - len(before) - len(after) - 1
    section = section if len(section) <= room else section[: max(room, 0)].rpartition("\n")[0] + "\n"
    return before + section + ("\n" + after if after else "")
