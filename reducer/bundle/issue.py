"""issue.md: a title, then a body under the headings of the project's own bug form."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reducer.bundle import markdown as md
from reducer.bundle import sections
from reducer.bundle.finding import Finding
from reducer.bundle.result import Result
from reducer.core import Case, files
from reducer.errors import shortened
from reducer.failures import frames
from reducer.privacy import about_original, clean
from reducer.stages import (
    BENCHMARK,
    COMPILATION,
    COMPILE_TIME,
    FALLBACK,
    IMPORT,
    INFERENCE,
    NATIVE,
    NUMERICS,
    PREPROCESSING,
)
from reducer.system import text
from reducer.system.text import counted

_READ_BYTES = 1 << 20
_TITLE_LIMIT = 240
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
    FALLBACK: "falls back to the CPU",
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


def title(finding: Finding) -> str:
    """Return a title that starts with the ops and the causes, so that a cut costs only the message."""
    case, failure, form = finding.case, finding.failure, finding.form
    subject = finding.job.toolchain.diagnostics.title(case, failure.signature.parts)
    labels = dict.fromkeys(fact.label for fact in finding.facts if fact.label)
    causes = " and ".join([label for label in labels if label not in (subject or "")][:2])
    causes = f" with {causes}" if causes else ""
    subject = subject + causes if subject else _ops(case) + causes + failure.symptom
    of_model = "The model's fault: " if failure.excuse else "Invalid model: "
    subject = {"unsupported": "Support request: ", "model": of_model}.get(finding.cause, "") + subject
    if finding.backend and form.names_backend:
        subject = f"[{finding.backend}] {subject}"
    return with_summary(
        " ".join((form.title_prefix + subject).replace("*", "").split()), finding.place.summary
    )


def with_summary(title: str, summary: str) -> str:
    """Return a title that ends with the best evidence on where the bug is."""
    ending = f"; {summary}" if summary else ""
    return shortened(title, _TITLE_LIMIT - len(ending)) + ending


def _ops(case: Case) -> str:
    kinds = list(dict.fromkeys(op.kind for op in case.graph.ops.values()))
    return (
        " + ".join(kinds)
        if len(kinds) <= 4
        else f"{', '.join(kinds[:3])} and {counted(len(kinds) - 3, 'more op')}"
    )


def render(finding: Finding, result: Result, beside_zip: Sequence[str] = ()) -> str:
    """`beside_zip` are the files that are too large for the zip."""
    job, case, failure, form = finding.job, finding.case, finding.failure, finding.form
    log = clean(job, finding.replay.log)

    def part(name: str, **values: object) -> str:
        values |= {"finding": finding, "result": result, "failure": failure, "program": case.program}
        return md.render(f"bundle/templates/{name}.md.j2", **values)

    error = error_excerpt(log, result.error or "", job.toolchain.diagnostics.plumbing_frames)
    ops = ", ".join(dict.fromkeys(op.kind for op in case.graph.top[:5])) or "this program"
    objection = about_original(job, case, finding.explanation.objection or "")
    good = job.good_name if finding.session.oracle.good else None
    answers = {
        "what": part(
            "what",
            fails=_how_it_fails(finding),
            error=error,
            ops=ops,
            objection=objection,
            good=good,
            sections=sections,
        ),
        "steps": part(
            "steps", listings=_listings(finding), inputs=_input_values(case), beside_zip=beside_zip
        ),
        "context": part("context", files=files),
        "versions": part("versions", system=_system()),
        "os": _system(),
        "platform": platform.system().replace("Darwin", "Mac"),
        "cpu": platform.processor() or platform.machine(),
        "backend": job.toolchain.backend,
        **form.answers(failure.stage, job.toolchain.backend, log),
    }
    filled = {heading: words.format_map(answers) for heading, words in form.sections.items()}
    issue = part("issue", sections=filled)[: sections.BODY_LIMIT - _TITLE_LIMIT] + "\n"
    for heading, section in sections.of_finding(finding, result).items():
        issue = sections.with_section(issue, heading, section)
    return issue


def _how_it_fails(finding: Finding) -> str:
    failure = finding.failure
    if finding.hides_stage:
        return "makes the command below fail"
    is_wrong = failure.depends_on_reference or "wrong results" in failure.headline
    if failure.stage == NUMERICS and not is_wrong:
        return "fails when its results are compared"
    return _FAILS.get(failure.stage, f"fails at {failure.stage}")


def _listings(finding: Finding) -> Iterator[Listing]:
    job, program, folder = finding.job, finding.case.program, finding.replay.folder.path
    is_written = (folder / program.listing_name).is_file()  # it is then more than a view of the program
    if not is_written:
        content = text.printable(program.text()[:_READ_BYTES])
        yield Listing(program.filename, content, form=f"{job.format.name}'s text form")
    own = [program.listing_name] if is_written else []
    for name in dict.fromkeys([*own, *job.toolchain.intermediates, *job.toolchain.scripts(finding.case)]):
        if not (folder / name).is_file():
            continue
        with (folder / name).open("rb") as file:
            content = text.printable(file.read(_READ_BYTES).decode(errors="replace"))
        readable = job.toolchain.readable(name, content)
        yield Listing(name, readable, note="" if readable == content else "with its constants as numbers")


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
