"""Recover flags, variables and the failure from a log as people paste it. Nothing in it is ever run."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from reducer.case import Flag
from reducer.case.flags import Kind, group_words
from reducer.errors import BadInput
from reducer.options import Options
from reducer.system import text

_TOOLS: dict[str, tuple[str, Kind]] = {
    "iree-compile": ("iree", "compile"),
    "iree-import-onnx": ("iree", "import"),
    "iree.compiler.tools.import_onnx": ("iree", "import"),
    "iree-run-module": ("iree", "run"),
    "iree-benchmark-module": ("iree", "run"),
    "migraphx-driver": ("migraphx", "compile"),
}
_PREFIXES = {"iree": "IREE_", "migraphx": "MIGRAPHX_"}
_TOOL = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, _TOOLS))})(?:\.exe)?[\"']?(?=\s)")
_MARGIN = re.compile(
    r"^(?:(?:[\w /()-]+\t){0,2}\[?(?:\d{4}-\d\d-\d\d[T "
    r"])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]? ?"
    r"|> ?|E {3,}|##\[\w+\])+",
    re.M,
)
_ASSIGNMENT = re.compile(r"""(?:^|(?<=[\s:"]))([A-Z][A-Z0-9_]*) ?= ?("[^"]*"|'[^']*'|[^\s";]*)""")
_MODEL = re.compile(r"(?i).*\.(onnx|mlir|mlirbc|vmfb|mxr)|-")
_UNSAFE_FLAG = re.compile(
    r"dump|reproducer|(?<!compile)-to$|-dir$|save|output(?!-format)|(stats?|statistics|log|trace|profiling)[-_]file|profil|capture|remarks"
    r"|plugin|^--?load(?!-arg)|linker|ptxas|substitute|preprocess-executables|search-path|link-bitcode|^--flagfile|^--?o$"
)
_UNSAFE_VALUE = re.compile(r"dump|\b(path|file|filename|command|tool)=")
_UNSAFE_VARIABLE = re.compile(r"DUMP|SAVE|PATH|_DIR|_FILE|CACHE|_DB$|LINKER|PLUGIN|_LIB|_FLAGS|_ROOT")
# We give these ourselves: what to run, on which values, and how often.
_OURS = re.compile(
    r"--(module|function|entry_function|input|expected_\w+|benchmark_\w+|time_unit|iterations|onnx)|-n"
)
_FAILURE = re.compile(
    r"error: |LLVM ERROR|Assertion|what\(\):|Traceback \(most|Stack dump|FAILED:|\b[A-Z_]{6,}; "
)


@dataclass
class Log:
    tool: str | None = None
    flags: list[Flag] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)
    output: str | None = None  # what the tools printed, if that shows a failure
    status: int = 1

    def applied_to(self, options: Options) -> Options:
        """The user's own options come later, and so win."""
        special = {
            flag.name: flag.value for flag in self.flags if flag.name in ("--opset-version", "--device")
        }

        def words(kind: Kind) -> list[str]:
            return [
                word
                for flag in self.flags
                if flag.kind == kind and flag.name not in special
                for word in flag.words
            ]

        opset = special.get("--opset-version", "")
        return options.but(
            tool=options.tool or self.tool,
            flags=[*words("compile"), *options.flags],
            import_flags=[*words("import"), *options.import_flags],
            run_flags=[*words("run"), *options.run_flags],
            env={**self.variables, **options.env},
            opset=options.opset or (int(opset) if opset.isdigit() else None),
            device=options.device or special.get("--device"),
        )

    def notes(self) -> list[str]:
        taken = [*(f"{name}={value}" for name, value in self.variables.items()), *map(str, self.flags)]
        return [
            f"from the log: {' '.join(taken) or 'no flags'}",
            *(f"dropped from the log: {what}" for what in self.dropped),
        ]


def parse_log(content: str, name: str = "the log") -> Log:
    content = _MARGIN.sub("", text.plain(content))
    content = re.sub(r"^\s*(```|~~~).*$", "", content, flags=re.M)
    lines = re.sub(r"[ \t]*(?:\\|[ \t][\^`])[ \t]*\n(?:[ \t]*\n)?[ \t]*", " ", content).splitlines()
    commands: dict[Kind, tuple[int, str, re.Match[str]]] = {}
    variables: dict[str, str] = {}
    output = []
    for previous, line in zip(["", *lines], lines, strict=False):
        found = next((tool for tool in reversed(list(_TOOL.finditer(line))) if _is_command(line, tool)), None)
        if found is None:
            if re.match(r"\s*(\S*[$#>+] )?(export |set |setenv |\$env:|[A-Z][A-Z0-9_]*=\S*\s*$)", line):
                variables |= _assignments(line)
            output.append(line)
            continue
        for tool in (
            tool
            for tool in _TOOL.finditer(line)
            if tool is not found and re.search(r"&&|;|\|", line[tool.end() : found.start()])
        ):
            commands[_TOOLS[tool[1]][1]] = (1, line[tool.end() :], tool)
        # The stack dump's copy of the command may be cut short.
        trust = 0 if "Program arguments:" in line else 2 if "Invoked with" in previous + line else 1
        kind = _TOOLS[found[1]][1]
        if trust >= commands.get(kind, (0,))[0]:
            commands[kind] = (trust, line[found.end() :], found)
        variables |= _assignments(line[: found.start()])
    printed = "\n".join(output) + "\n"
    status = re.search(r"^Error code: (-?\d+)", printed, re.M)
    log = Log(output=printed if _FAILURE.search(printed) else None, status=int(status[1]) if status else 1)
    if not commands and log.output is None:
        raise BadInput(f"{name} shows no command of IREE or MIGraphX, and no error; paste both into it")
    for kind, (trust, rest, tool) in commands.items():
        log.tool = _TOOLS[tool[1]][0]
        _take_flags(log, kind, _tokens(rest, unquoted=trust == 2))
    for variable, value in variables.items():
        if not variable.startswith(_PREFIXES.get(log.tool or "", tuple(_PREFIXES.values()))):
            log.dropped.append(f"{variable} (not one of the tool's own variables)")
        elif _UNSAFE_VARIABLE.search(variable):
            log.dropped.append(f"{variable} (it writes files or loads native code)")
        else:
            log.variables[variable] = value
    return log


def _is_command(line: str, tool: re.Match[str]) -> bool:
    """Prose names the tools too, but does not follow them with arguments."""
    return bool(
        re.search(r"\s--?[a-z]|\.(onnx|mlir)\b", line[tool.end() :])
    ) and not line.lstrip().startswith("#0")


def _assignments(line: str) -> dict[str, str]:
    return {name: value.strip("\"'") for name, value in _ASSIGNMENT.findall(line)}


def _tokens(command: str, unquoted: bool) -> list[str]:
    """Words, kept whole inside quotes and brackets. Backslashes stay, as they are mostly Windows paths."""
    tokens, quote, depth = [""], "", 0
    for character in re.sub(r"\\([(){}])", r"\1", command.strip().rstrip("`")):
        if character == quote or (not quote and not unquoted and character in "\"'"):
            quote = "" if quote else character
        elif character.isspace() and not quote and depth <= 0:
            tokens.append("")
        else:
            depth += 0 if quote else (character in "({[") - (character in ")}]")
            tokens[-1] += character
    words: list[str] = []
    for token in filter(None, tokens):
        if re.match(r"\d?[<>]|[|&;#]|\$\(", token):
            break
        has_value = bool(words) and "=" in words[-1]
        if (
            unquoted
            and has_value
            and not token.startswith("-")
            and (not _MODEL.fullmatch(token) or re.search(r"=.*[/\\][^.]*$", words[-1]))
        ):
            words[-1] += f" {token}"  # the rest of a path with spaces
        else:
            words.append(token.removesuffix(";"))
        if token.endswith(";"):
            break
    return words


def _take_flags(log: Log, kind: Kind, words: list[str]) -> None:
    for flag in group_words(kind, words):
        takes_file = re.search(r"-(library|path|filename)$|^-o$", flag.name)
        flag = Flag(
            kind,
            (flag.words[0], *(word for word in flag.words[1:] if takes_file or not _MODEL.fullmatch(word))),
        )
        if flag.name.startswith("@"):
            log.dropped.append(f"{flag.name} (it reads more flags from a file)")
        if not re.match(r"--?[A-Za-z]", flag.name) or _OURS.fullmatch(flag.name):
            continue
        if (
            _UNSAFE_FLAG.search(flag.name)
            or _UNSAFE_VALUE.search(flag.value)
            or (log.tool == "iree" and flag.value.startswith("@"))
        ):
            log.dropped.append(f"{flag.name} (it writes files or loads native code)")
        else:
            log.flags.append(flag)
