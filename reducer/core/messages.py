"""Find the error in any tool's output, by the conventions of C++, LLVM and Python."""

from __future__ import annotations

import re
from collections.abc import Callable

# A kernel has gone wrong on the device, as ROCm, HIP, CUDA and Vulkan say it.
GPU_FAULT = re.compile(
    r"Memory access fault by GPU|HW Exception by GPU|illegal memory access|ILLEGAL_ADDRESS"
    r"|unspecified launch failure|an illegal instruction was encountered|(?<=: )misaligned address"
    r"|HSA_STATUS_ERROR_(?:MEMORY_\w+|EXCEPTION|ILLEGAL_INSTRUCTION)"
    r"|hipError(?:IllegalAddress|LaunchFailure|LaunchTimeOut|Assert|ECCNotCorrectable)"
    r"|CUDA_ERROR_(?:MISALIGNED_ADDRESS|ILLEGAL_INSTRUCTION|LAUNCH_FAILED|LAUNCH_TIMEOUT|ASSERT"
    r"|HARDWARE_STACK_ERROR|INVALID_ADDRESS_SPACE|INVALID_PC|ECC_UNCORRECTABLE)|VK_ERROR_DEVICE_LOST"
)
# A place in a tool's own source. Its folders depend on who built it.
_SOURCE_FILE = r"[\w+-]+\.(?:c|cc|cpp|cxx|cu|h|hpp|inc|py|rs|go|java)"
SOURCE_PLACE = re.compile(rf"(?<![\w./\\+-])(?:[A-Za-z]:)?(?:[\w.$@~+-]*[/\\])+({_SOURCE_FILE})\b")
# C++ errors come with their place and their function's whole signature in front.
CPP_FUNCTION = re.compile(
    r"(\.(?:cc|h|cpp):\d+):? [^()']*::[^()']*\([^()]*(?:\([^()]*\)[^()]*)*\)(?: const)?(?: \[with .*?\])? "
)
_CPP_PLACE = re.compile(r"(?<=: )\S+\.(?:cc|h|cpp):\d+(?:\ue006| \w+ )")
_CAUSE = re.compile(r"\s*(?:caused by|cause|because|reason)\b:?", re.I)
_WARNING = re.compile(
    r"^\W*(?:[WI]\d*\b|(?i:warn(?:ing)?|info|note|debug)\b)|(?i:\bwarning:)|\[(?:[WI]\b|WARN|INFO)"
)
_MOST_CAUSES = 4
_SEARCH_WORDS = 7
_DIAGNOSTIC = re.compile(r"(?:^|: |\] )error: (?:loc\(.*?\): )?(.+)\n?(.*)", re.M)


def key_lines(output: str) -> list[str]:
    """Return the lines from the first reader that finds any."""
    return next((lines for read in _READERS if (lines := read(output))), [])


def without_places(line: str) -> str:
    """Return a message without the C++ place and function that it starts with."""
    return _CPP_PLACE.sub("", CPP_FUNCTION.sub("\\1\ue006", line)).replace("\ue006", " ")


def without_detail(headline: str) -> str:
    """Return a headline without its place and the op that it prints, for a title."""
    return re.sub(r"^[^ ]+:[0-9]+: |: %.*|; while .*", "", headline)


def telling_words(message: str) -> list[str]:
    """Return a message's last word and its first few, to search for."""
    words = re.findall(r"[\w.]{3,}", message)
    return [*words[-1:], *words[:_SEARCH_WORDS]]


def with_causes(line: str, output: str) -> list[str]:
    """Return an error's line, and the lines after it that give its cause."""
    following = output.partition(line)[2].split("\n")[1:40]
    causes: list[str] = []
    is_listing = False
    for text in following:
        found = _CAUSE.match(text)
        if found and not text[found.end() :].strip():
            is_listing = True  # the causes follow, indented
        elif found or (is_listing and text[:1].isspace() and text.strip()):
            causes.append(text.strip())
        else:
            is_listing = False
    return [line, *causes[:_MOST_CAUSES]]


def line_of(found: re.Match[str]) -> str:
    return found.string[found.string.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0].strip()


def first_error(output: str) -> re.Match[str] | None:
    """Find a compiler's first error, with the line after it. Later ones only say that a pass failed."""
    return _DIAGNOSTIC.search(output)


def diagnostic(output: str) -> list[str]:
    found = first_error(output)
    return with_causes(found[1], output) if found else []


def uncaught_exception(output: str) -> list[str]:
    return _first(r"what\(\): +(?:\S+:\d+: )?(.*)", output)


def most_alarming(output: str) -> list[str]:
    """Return the first line that sounds like a failure and is no warning, or else the last line."""
    lines = [line for line in output.split("\n") if line.strip()]
    alarming = [
        line for line in lines if re.search(r"error|fail|fatal|panic|abort|mismatch|\[E\]", line, re.I)
    ]
    alarming = [line for line in alarming if not _WARNING.search(line)]
    return with_causes(alarming[0], output) if alarming else lines[-1:]


def _first(pattern: str, output: str) -> list[str]:
    found = re.search(pattern, output, re.M)
    return with_causes(found[1], output) if found else []


def _assertion(output: str) -> list[str]:
    """Return the condition and the source file. The function is a page of template arguments."""
    found = re.search(r"Assertion [`'].*' failed|Assertion failed: .*|UNREACHABLE executed", output)
    if found is None:
        return []
    files = re.findall(r"[\w.+-]+\.(?:cpp|cc|c|h|hpp|inc)\b", line_of(found))
    return [re.sub(r", (function|file) .*", "", found[0]), *files[:1]]


def _python_exception(output: str) -> list[str]:
    """Return the exception with its message, and the function that raised it."""
    _, marker, trace = output.rpartition("Traceback (most recent call last):\n")
    raised = re.search(r"^(?:[\w.]+\.)?([A-Za-z_]\w*)(:.*)?$", trace, re.M) if marker else None
    if raised is None:
        return []
    if raised[1] == "CalledProcessError" and (passed_on := diagnostic(output)):
        return passed_on
    causes = with_causes(raised[0], trace)[1:]
    functions = re.findall(r'^  File ".*", line \d+, in (\S+)', trace[: raised.start()], re.M)
    return [raised[1] + (raised[2] or ""), *causes, *(f"in {name}" for name in functions[-1:])]


_READERS: tuple[Callable[[str], list[str]], ...] = (
    lambda output: _first(r"ERROR: (\w+Sanitizer: [\w-]+)", output),
    _assertion,
    lambda output: _first(r"^(LLVM ERROR: .*)", output),
    uncaught_exception,
    _python_exception,
    diagnostic,
)
