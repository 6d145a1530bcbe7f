"""issue.md: a title, then a body under the headings of the project's own bug form."""

from __future__ import annotations

import platform
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reducer.case import Case
from reducer.options import COMPILATION, IMPORT, INFERENCE, NATIVE, NUMERICS, PREPROCESSING
from reducer.oracle.records import Failure
from reducer.report import markdown as md
from reducer.report.result import Result
from reducer.system.text import counted, human_bytes

BODY_LIMIT = 65_536  # GitHub's
_TITLE_LIMIT = 140
_LISTING_LIMIT = 14_000  # for each listing; three of them leave room for the error and for later sections
_FEW_INPUT_VALUES = 64
_FAILS = {
    IMPORT: "fails to import",
    PREPROCESSING: "fails to lower",
    COMPILATION: "fails to compile",
    NATIVE: "fails without any optimisation",
    INFERENCE: "fails when it is run",
    NUMERICS: "gives wrong results",
}
WHAT, STEPS, VERSIONS, CONTEXT = "what", "steps", "versions", "context"
COMPONENT = "What component(s) does this issue relate to?"
_IREE_FORM = {
    "What happened?": WHAT,
    "Steps to reproduce your issue": STEPS,
    COMPONENT: "component",
    "Version information": VERSIONS,
    "Additional context": CONTEXT,
}
_FORMS: Mapping[str | None, Mapping[str, str]] = {
    "iree-org/iree": _IREE_FORM,
    "llvm/torch-mlir": _IREE_FORM,  # it has no form, and its maintainers know this one
    "microsoft/onnxruntime": {
        "Describe the issue": WHAT,
        "To reproduce": STEPS,
        "Urgency": "unknown",
        "Platform": "system",
        "OS Version": "os",
        "ONNX Runtime Installation": "installation",
        "ONNX Runtime Version or Commit ID": VERSIONS,
        "ONNX Runtime API": "api",
        "Architecture": "machine",
        "Execution Provider": "provider",
        "Additional context": CONTEXT,
    },
    "ROCm/AMDMIGraphX": {
        "Problem Description": WHAT,
        "Operating System": "os",
        "CPU": "cpu",
        "GPU": "gpu",
        "ROCm Version": VERSIONS,
        "Steps to Reproduce": STEPS,
        "Additional Information": CONTEXT,
    },
    None: {
        "What happened?": WHAT,
        "Steps to reproduce": STEPS,
        "Versions": VERSIONS,
        "Additional context": CONTEXT,
    },
}


@dataclass(frozen=True)
class Exhibits:
    """What an issue shows beyond the result."""

    case: Case
    backend: str
    opset: int | None
    log: str
    variables: Mapping[str, str]
    listings: Mapping[str, str]  # by file name
    extras: Sequence[str] = ()  # sentences about further files
    beside_zip: Sequence[str] = ()


def title(case: Case, failure: Failure, backend: str, repository: str | None) -> str:
    counts = Counter(op.kind for op in case.graph.ops.values())
    kinds = list(counts)
    ops = (
        " + ".join(kinds)
        if len(kinds) <= 4
        else f"{', '.join(kinds[:3])} and {counted(len(kinds) - 3, 'more op')}"
    )
    signature = failure.signature
    if (
        len(signature.parts) == 2
        and signature.parts[1].startswith("onnx.")
        and "legalize" in signature.parts[0]
    ):
        dtypes = ", ".join(dict.fromkeys(value.type.dtype for value in case.graph.inputs if value.type))
        opset = f"opset {case.program.opset}" if case.program.opset else ""
        subject = (
            f"Failed to legalize {signature.parts[1]} ({'; '.join(filter(None, (opset, dtypes)))})"
        ).removesuffix(" ()")
    elif signature.kind == "numerics":
        subject = f"{ops} gives {signature.parts[0]}"
    elif signature.kind == "hang":
        subject = f"{ops} hangs in {failure.stage}"
    else:
        headline = (
            failure.headline
            if len(signature.parts) == 1 or "exit" in signature.kind or signature.kind == "crash"
            else str(signature)
        )
        subject = f"{ops}: {re.sub(r'^[^ ]+:[0-9]+: |: %.*| ?[|] in .*|; while .*', '', headline)}"
    tag = (
        f"[{backend}] "
        if backend and failure.stage not in (IMPORT, PREPROCESSING) and repository != "llvm/torch-mlir"
        else ""
    )
    text = " ".join(("[Issue]: " * (repository == "ROCm/AMDMIGraphX") + tag + subject).split())
    return text if len(text) <= _TITLE_LIMIT else text[: _TITLE_LIMIT - 3] + "..."


def render(result: Result, exhibits: Exhibits) -> str:
    chip = re.search(r"\bgfx\w+", exhibits.log)
    sections = {
        WHAT: _what(result, exhibits),
        STEPS: _steps(result, exhibits),
        VERSIONS: md.bullets([*(md.escape(f"{name} {v}") for name, v in result.versions.items()), _system()]),
        CONTEXT: _context(result, exhibits),
        "component": {IMPORT: "Frontends", PREPROCESSING: "Frontends", INFERENCE: "Runtime"}.get(
            result.stage or "", "Compiler"
        ),
        "system": platform.system().replace("Darwin", "Mac"),
        "os": _system(),
        "cpu": platform.processor() or platform.machine(),
        "gpu": chip[0] if chip else "_Fill in: the output names none._",
        "machine": {"x86_64": "X64", "AMD64": "X64"}.get(
            platform.machine(), platform.machine().upper().replace("AARCH", "ARM")
        ),
        "installation": "Released Package",
        "api": "Python",
        "provider": exhibits.backend.replace("CPU", "Default CPU") or "Default CPU",
        "unknown": "_No response_",
    }
    body = "\n\n".join(
        f"### {heading}\n\n{sections[key]}" for heading, key in _FORMS[result.repository].items()
    )
    return f"# {md.escape(result.title or '')}\n\n{body[: BODY_LIMIT - 2 * _TITLE_LIMIT]}\n"


def split(issue: str) -> tuple[str, str]:
    heading, _, body = issue.partition("\n")
    return heading.removeprefix("# "), body.strip() + "\n"


def with_section(issue: str, heading: str, content: str) -> str:
    """Add a section at the end, or replace the one of this name. The user's own edits stay."""
    section = f"#### {heading}\n\n{content}\n"
    old = re.search(rf"^#### {re.escape(heading)}\n.*?(?=^#{{3,4}} |\Z)", issue, re.M | re.S)
    before, after = (issue[: old.start()], issue[old.end() :]) if old else (issue.rstrip("\n") + "\n\n", "")
    room = BODY_LIMIT - len(before) - len(after) - 1
    section = section if len(section) <= room else section[: max(room, 0)].rpartition("\n")[0] + "\n"
    return before + section + ("\n" + after if after else "")


def _system() -> str:
    try:
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    except (OSError, KeyError):
        name = platform.platform(terse=True)
    return md.escape(f"{name}, {platform.machine()}")


def _what(result: Result, exhibits: Exhibits) -> str:
    program = exhibits.case.program
    where = f" for {md.code(exhibits.backend)}" if exhibits.backend and result.stage == COMPILATION else ""
    parts = [
        f"The program below, of {counted(program.nodes, program.noun)}, "
        f"{_FAILS[result.stage or COMPILATION]}{where}:"
    ]
    if result.mismatch:
        parts.append(f"Output {md.code(result.mismatch['output'])} {md.escape(result.mismatch['summary'])}.")
        rows = [list(map(md.escape, sample)) for sample in result.mismatch["samples"]]
        parts += [md.table(("Index", "Expected", "Actual"), rows)] if rows else []
        parts += [f"This is rounding: {result.mismatch['rounding']}."] if result.mismatch["rounding"] else []
    else:
        parts.append(md.block(error_excerpt(exhibits.log, result.error or "")))
    if result.failure_rate < 1:
        parts.append(
            f"It is flaky: about {result.failure_rate:.0%} of runs fail, so `repro.sh` repeats the last "
            "command."
        )
    if result.place:
        parts.append(
            "Where it fails: "
            + ", ".join(f"{key} {md.code(value)}" for key, value in result.place.items())
            + "."
        )
    if result.needs:
        parts.append("What the bug needs, each line from a run:\n" + md.bullets(map(md.escape, result.needs)))
    return "\n\n".join(parts)


def error_excerpt(log: str, headline: str) -> str:
    """The failing command's output from near the error on, without the IR dump or the whole stack trace."""
    lines = re.split(r"^\+ .*\n", log, flags=re.M)[-1].splitlines() or [headline]
    first = next((index for index, line in enumerate(lines) if headline and headline[:25] in line), 0)
    lines = [
        line for line in lines[max(first - 4, 0) if first > 12 else 0 :] if "Program arguments:" not in line
    ]
    dump = next((index for index, line in enumerate(lines) if "note: see current operation" in line), None)
    return md.clipped("\n".join(lines[:dump]), 22)


def _steps(result: Result, exhibits: Exhibits) -> str:
    case, parts = exhibits.case, []
    for name, listing in exhibits.listings.items():
        if len(listing) <= _LISTING_LIMIT:
            language = {"mlir": "mlir", "py": "python"}.get(name.rpartition(".")[2], "")
            label = "`repro.onnx`, in ONNX's text form" if name == "repro.onnxtxt" else md.code(name)
            parts.append(f"{label}:\n\n{md.block(listing, language)}")
        else:
            parts.append(f"{md.code(name)} is too long to show here.")
    fed = [
        (value.name, case.inputs[value.name])
        for value in case.graph.inputs
        if case.live and value.name in case.inputs
    ]
    if fed:
        shown = (
            f"{name} = {array.tolist()}"
            if array.size <= _FEW_INPUT_VALUES
            else f"{name}: {array.dtype}{list(array.shape)}"
            for name, array in fed
        )
        parts.append("The values in `inputs/`:\n\n" + md.block(md.clipped("\n".join(shown), 12, 600)))
    if exhibits.variables:
        parts.append(
            "With "
            + ", ".join(md.code(f"{k}={v}") for k, v in exhibits.variables.items())
            + " in the environment."
        )
    parts.append(
        "Unpack the attached `repro.zip`, and in its folder run:\n\n"
        + md.block(md.clipped("\n".join(result.commands), 10, 4000), "sh")
    )
    parts.append(
        "Or run `sh repro.sh`, which exits 1 on this failure, 0 on a pass and 125 otherwise, as `git "
        "bisect run` wants."
    )
    if exhibits.beside_zip:
        parts.append(
            f"Too large for the zip, and shared separately: {', '.join(map(md.code, exhibits.beside_zip))}."
        )
    return "\n\n".join(parts)


def _context(result: Result, exhibits: Exhibits) -> str:
    assert result.before is not None
    noun = exhibits.case.program.noun
    opset = f", opset {exhibits.opset}" if exhibits.opset else ""
    upgraded = exhibits.case.program.opset
    opset += f", upgraded to {upgraded}" * (upgraded != exhibits.opset)
    checked = (
        "It was replayed from the zip with stock tools."
        if result.verified
        else "**It has not been verified.**"
    )
    lines = [
        f"Reduced by onnx-reduce from a model of {counted(result.before.nodes, noun)} "
        f"({human_bytes(result.before.bytes)}{opset}). {checked}"
    ]
    if result.origin:
        lead = (
            "The error starts in the original at" if result.stage == NUMERICS else "In the original this is"
        )
        labels = ", ".join(md.code(label[:120]) for label in result.origin[:6])
        lines.append(f"{lead} {labels}{', ...' * (len(result.origin) > 6)}.")
    removed = [*result.flags.removed, *result.env.removed]
    if removed:
        lines.append(f"The failure does not need {len(removed)} of the original run's flags and variables.")
    lines += exhibits.extras
    lines += (md.escape(note) for note in result.notes if "checker" in note)
    if result.others:
        lines.append(
            "Other failures met while reducing: "
            + "; ".join(md.code(other["signature"]) for other in result.others)
            + "."
        )
    return md.bullets(lines)
