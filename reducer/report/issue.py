"""issue.md: a title, then a body under the headings of the project's own bug form."""

from __future__ import annotations

import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reducer.core import Case, files
from reducer.core.issue_form import IssueForm
from reducer.core.toolchain import Toolchain
from reducer.oracle import frames
from reducer.oracle.records import Failure
from reducer.report import markdown as md
from reducer.report.result import Result
from reducer.stages import (
    BENCHMARK,
    COMPILATION,
    COMPILE_TIME,
    IMPORT,
    INFERENCE,
    NATIVE,
    NUMERICS,
    PREPROCESSING,
)
from reducer.system.text import counted, human_time

BODY_LIMIT = 65_536  # GitHub's
_TITLE_LIMIT, _TITLE_END = 240, 80
_SHOWN_FRAMES = 5
_LISTING_LIMIT = 14_000  # for each listing; three of them leave room for the error and for later sections
_FEW_INPUT_VALUES = 64
_FAILS = {
    IMPORT: "fails to import",
    PREPROCESSING: "fails to lower",
    COMPILATION: "fails to compile",
    NATIVE: "fails without any optimisation",
    INFERENCE: "fails when it is run",
    NUMERICS: "gives wrong results",
    BENCHMARK: "runs slowly",
    COMPILE_TIME: "compiles slowly",
}


@dataclass(frozen=True)
class Listing:
    name: str
    content: str
    form: str | None = None  # what the content is, where it is not the file itself
    note: str = ""

    @property
    def fits(self) -> bool:
        return len(self.content) <= _LISTING_LIMIT

    @property
    def language(self) -> str:
        suffix = "" if self.form else self.name.rpartition(".")[2]
        return "python" if suffix == "py" else suffix


@dataclass(frozen=True)
class Exhibits:
    """What an issue shows beyond the result."""

    form: IssueForm
    case: Case
    backend: str
    opset: int | None  # of the original
    log: str
    variables: Mapping[str, str]
    listings: Sequence[Listing]
    passing: str | None = None  # the file of the nearest program that passes
    attachments: Sequence[str] = ()  # a sentence of Markdown for each
    rankless_outputs: Sequence[str] = ()
    beside_zip: Sequence[str] = ()
    objection: str | None = None  # what is wrong with the program itself
    opinions: Sequence[str] = ()  # of the other references
    generated: bool = False  # the original's inputs were ours
    good: str | None = None  # a toolchain on which the reproducer passes
    fails: str | None = None  # how it fails, where the stage does not say
    local_files: Sequence[str] = ()
    before_backend: bool = False
    has_budget: bool = False
    plumbing_frames: Sequence[str] = ()


def title(
    case: Case,
    failure: Failure,
    toolchain: Toolchain,
    form: IssueForm,
    cause: str,
    labels: Sequence[str],
    backend: str,
) -> str:
    """Return a title that starts with the ops and the causes, so that a cut costs only the message."""
    subject = toolchain.diagnostics.title(case, failure.signature.parts)
    causes = " and ".join([label for label in dict.fromkeys(labels) if label not in (subject or "")][:2])
    causes = f" with {causes}" if causes else ""
    subject = subject + causes if subject else _ops(case) + causes + _symptom(failure)
    subject = {"unsupported": "Support request: ", "model": "Invalid model: "}.get(cause, "") + subject
    if backend and form.names_backend:
        subject = f"[{backend}] {subject}"
    text = " ".join((form.title_prefix + subject).replace("*", "").split())
    if len(text) <= _TITLE_LIMIT:
        return text
    end = text[-_TITLE_END:].partition(" ")[2]  # a long message tends to end with its reason
    return f"{text[: _TITLE_LIMIT - _TITLE_END].rpartition(' ')[0]} ... {end}"


def _ops(case: Case) -> str:
    kinds = list(dict.fromkeys(op.kind for op in case.graph.ops.values()))
    return (
        " + ".join(kinds)
        if len(kinds) <= 4
        else f"{', '.join(kinds[:3])} and {counted(len(kinds) - 3, 'more op')}"
    )


def _symptom(failure: Failure) -> str:
    signature = failure.signature
    if signature.kind == "numerics":
        return f" gives {signature.parts[0]}"
    if found := failure.slowdown:
        verb = "run" if failure.stage == BENCHMARK else "compile"
        if not found.baseline_times:
            return f" takes {human_time(found.seconds)} to {verb}"
        return f" takes {found.ratio:.1f} times as long to {verb} as on {found.baseline}"
    if signature.kind == "hang":
        return f" hangs in {failure.stage}"
    return ": " + re.sub(r"^[^ ]+:[0-9]+: |: %.*|; while .*", "", failure.headline)


def render(result: Result, exhibits: Exhibits) -> str:
    stage = result.stage or COMPILATION

    def part(name: str, **values: object) -> str:
        template = f"report/templates/{name}.md.j2"
        return md.render(template, result=result, shown=exhibits, program=exhibits.case.program, **values)

    is_a_crash = stage == NUMERICS and not result.mismatch and "wrong results" not in (result.error or "")
    fails = exhibits.fails or ("fails when its results are compared" if is_a_crash else _FAILS[stage])
    error = error_excerpt(exhibits.log, result.error or "", exhibits.plumbing_frames)
    ops = ", ".join(dict.fromkeys(op.kind for op in exhibits.case.graph.top[:5])) or "this program"
    answers = {
        "what": part("what", fails=fails, error=error, ops=ops),
        "steps": part("steps", inputs=_input_values(exhibits.case)),
        "context": part("context"),
        "versions": part("versions", system=_system()),
        "os": _system(),
        "platform": platform.system().replace("Darwin", "Mac"),
        "cpu": platform.processor() or platform.machine(),
        "backend": exhibits.backend,
        **exhibits.form.answers(stage, exhibits.backend, exhibits.log),
    }
    sections = {heading: text.format_map(answers) for heading, text in exhibits.form.sections.items()}
    return part("issue", sections=sections)[: BODY_LIMIT - _TITLE_LIMIT] + "\n"


def split(issue: str) -> tuple[str, str]:
    """Return an issue's title and its body."""
    heading, _, body = issue.partition("\n")
    return heading.removeprefix("# "), body.strip() + "\n"


def _input_values(case: Case) -> list[str]:
    return [
        f"{name} = {array.tolist()}"
        if array.size <= _FEW_INPUT_VALUES
        else f"{name}: {array.dtype}{list(array.shape)}"
        for name, array in files.fed_inputs(case).items()
    ]


def _system() -> str:
    try:
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    except (OSError, KeyError):
        name = platform.platform(terse=True)
    return md.escape(f"{name}, {platform.machine()}")


def error_excerpt(log: str, headline: str, plumbing: Sequence[str] = ()) -> str:
    """The failing command's output from near the error on, without the IR dump or the whole stack trace."""
    output = re.split(r"^\+ .*\n", log, flags=re.M)[-1]
    telling = [f"  in {name}" for name, _ in frames.telling(output, plumbing)[:_SHOWN_FRAMES]]
    lines = [line for line in output.splitlines() if not frames.FRAME.match(line)] or [headline]
    first = next((index for index, line in enumerate(lines) if headline and headline[:25] in line), 0)
    lines = [
        line for line in lines[max(first - 4, 0) if first > 12 else 0 :] if "Program arguments:" not in line
    ]
    dump = next((index for index, line in enumerate(lines) if "note: see current operation" in line), None)
    excerpt = md.clipped("\n".join(lines[:dump]), 22)
    return "\n".join([excerpt, *telling, "  (error.log has the whole stack)"]) if telling else excerpt
