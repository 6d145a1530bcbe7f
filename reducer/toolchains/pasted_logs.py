"""Recover flags, variables and the failure from a log as people paste it. Nothing in it is ever run."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from reducer.core import Flag
from reducer.core.flags import Kind, group_words, words_of
from reducer.core.logs import LogReader
from reducer.core.toolchain import Toolchain
from reducer.errors import BadInput
from reducer.formats.registry import suffixes
from reducer.options import DEFAULTS, Options
from reducer.system import text
from reducer.toolchains import registry, safety

_MARGIN = re.compile(
    r"^(?:(?:[\w /()-]+\t){0,2}\[?(?:\d{4}-\d\d-\d\d[T "
    r"])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]? ?"
    r"|> ?|E {3,}|##\[\w+\])+",
    re.M,
)
_ASSIGNMENT = re.compile(r"""(?:^|(?<=[\s:"]))([A-Z][A-Z0-9_]*) ?= ?("[^"]*"|'[^']*'|[^\s";]*)""")
_FAILURE = re.compile(
    r"error: |LLVM ERROR|Assertion|what\(\):|Traceback \(most|Stack dump|FAILED:|\b[A-Z_]{6,}; "
)


@dataclass(frozen=True)
class Log:
    tool: type[Toolchain] | None = None
    flags: Sequence[Flag] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    dropped: Sequence[str] = ()
    output: str | None = None  # what the tools printed, if that shows a failure
    status: int = 1
    tensors: Sequence[Flag] = ()  # the flags that give inputs and expected outputs

    def applied_to(self, options: Options) -> Options:
        """Return the options with the log's added. The user's own come later, and so win."""
        reader = self.tool.log_reader if self.tool else None
        flags: list[Flag] = []
        implied: dict[str, object] = {}
        for flag in self.flags:
            option = reader.as_option(flag) if reader else {}
            is_further = reader and flag.name in reader.adding_up and option.keys() & implied.keys()
            if not is_further:
                implied |= option
            # The user's own option takes the place of all of them.
            if not option or (is_further and all(map(options.is_default, option))):
                flags.append(flag)
        return options.but(
            tool=options.tool or (self.tool.name if self.tool else None),
            flags=[*words_of(flags, "compile"), *options.flags],
            import_flags=[*words_of(flags, "import"), *options.import_flags],
            run_flags=[*words_of(flags, "run"), *options.run_flags],
            env={**self.variables, **options.env},
            **{name: getattr(options, name) or value for name, value in implied.items()},
        )

    def with_tensors(self, options: Options, folders: Sequence[Path]) -> tuple[Options, list[str]]:
        """Return the options with the log's inputs and expected outputs, and those that were dropped."""
        reader = self.tool.log_reader if self.tool else None
        if reader is None:
            return options, []
        found: dict[str, dict[str, object]] = {"inputs": {}, "expected": {}}
        positions, dropped = Counter[str](), []
        for flag in self.tensors:
            name, tensor = reader.tensor_option(flag) or "", reader.read_tensor(flag, folders)
            if options.inputs or options.input_sets:
                reason = "--input is given"
            elif name == "expected" and (options.expected or options.expected_sets):
                reason = "--expected is given"
            elif name == "expected" and len(found["inputs"]) < sum(f.name != flag.name for f in self.tensors):
                reason = "an input that it is for was dropped"
            elif tensor is None:
                reason = "its file is not beside the log, or its value cannot be read"
            else:
                found[name][str(positions[name])], reason = tensor, ""
            positions[name] += 1
            if reason:
                dropped.append(f"{str(flag)[:80]} ({reason})")
        return options.but(**{name: tensors for name, tensors in found.items() if tensors}), dropped

    def notes(self) -> list[str]:
        taken = [*(f"{name}={value}" for name, value in self.variables.items()), *map(str, self.flags)]
        return [
            f"from the log: {' '.join(taken) or 'no flags'}",
            *(f"dropped from the log: {what}" for what in self.dropped),
        ]


class _LoggedCommand(NamedTuple):
    """One command in a log."""

    program: str
    arguments: str
    trust: int  # where a command is there twice, the more trusted copy counts


_CUT_SHORT, _TYPED, _UNQUOTED = range(3)  # a stack dump's copy; a shell's; one from a Python error


def parse_log(content: str, name: str = "the log", options: Options = DEFAULTS) -> Log:
    tools = [tool for tool in registry.installed() if tool.log_reader]
    readers = {
        program: (tool, tool.log_reader)
        for tool in tools
        if tool.log_reader
        for program in tool.log_reader.programs
    }
    calls, assigned, printed = _split(content, {name: r.programs[name] for name, (_, r) in readers.items()})
    output = printed if _FAILURE.search(printed) else None
    if not calls and output is None:
        names = " or ".join(tool.name for tool in tools)
        raise BadInput(f"{name} shows no command of {names}, and no error; paste both into it")
    used, flags, tensors, dropped = None, [], [], []
    for kind, call in calls.items():
        used, reader = readers[call.program]
        guard = safety.Guard(used, options.toolchain, options.find_links)
        for flag in _flags_of(call, kind, reader):
            if reader.tensor_option(flag):
                tensors.append(flag)
            elif objection := guard.objection(flag):
                dropped.append(safety.dropped(flag, objection))
            else:
                flags.append(flag)
    variables = {}
    for variable, value in assigned.items():
        flag = Flag("env", (f"{variable}={value}",))
        owner = next((tool for tool in tools if variable.startswith(tool.variable_prefixes)), tools[0])
        if objection := safety.Guard(used or owner).objection(flag):
            dropped.append(safety.dropped(flag, objection))
        else:
            variables[variable] = value
    status = re.search(r"^Error code: (-?\d+)", printed, re.M)
    return Log(used, flags, variables, dropped, output, int(status[1]) if status else 1, tensors)


def _split(
    content: str, programs: Mapping[str, Kind]
) -> tuple[dict[Kind, _LoggedCommand], dict[str, str], str]:
    """Return a log's commands by kind, the variables that it sets, and the rest of its text."""
    any_program = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, programs))})(?:\.exe)?[\"']?(?=\s)")
    content = _MARGIN.sub("", text.bounded(text.plain(content)))
    content = re.sub(r"^\s*(```|~~~).*$", "", content, flags=re.M)
    lines = re.sub(r"[ \t]*(?:\\|[ \t][\^`])[ \t]*\n(?:[ \t]*\n)?[ \t]*", " ", content).splitlines()
    calls: dict[Kind, _LoggedCommand] = {}
    variables: dict[str, str] = {}
    output = []
    for previous, line in zip(["", *lines], lines, strict=False):
        named = list(any_program.finditer(line))
        last = next((found for found in reversed(named) if _is_command(line, found)), None)
        if last is None:
            if re.match(r"\s*(\S*[$#>+] )?(export |set |setenv |\$env:|[A-Z][A-Z0-9_]*=\S*\s*$)", line):
                variables |= _assignments(line)
            output.append(line)
            continue
        for earlier in named:
            if re.search(r"&&|;|\|", line[earlier.end() : last.start()]):
                calls[programs[earlier[1]]] = _LoggedCommand(earlier[1], line[earlier.end() :], _TYPED)
        trust = _TYPED
        if "Program arguments:" in line:
            trust = _CUT_SHORT
        elif "Invoked with" in previous + line:
            trust = _UNQUOTED
        kind = programs[last[1]]
        if kind not in calls or trust >= calls[kind].trust:
            calls[kind] = _LoggedCommand(last[1], line[last.end() :], trust)
        variables |= _assignments(line[: last.start()])
    return calls, variables, "\n".join(output) + "\n"


def _is_command(line: str, program: re.Match[str]) -> bool:
    """Prose names the tools too, but does not follow them with arguments."""
    rest = line[program.end() :]
    has_arguments = re.search(r"\s--?[a-z]", rest) or any(suffix in rest for suffix in suffixes())
    return bool(has_arguments) and not line.lstrip().startswith("#0")


def _flags_of(call: _LoggedCommand, kind: Kind, reader: LogReader) -> list[Flag]:
    """Return a command's flags, without the files that it works on and the flags that we give ourselves."""

    def is_model(word: str) -> bool:
        return word == "-" or word.lower().endswith((*suffixes(), *reader.artefacts))

    flags = []
    for grouped in group_words(kind, _tokens(call.arguments, call.trust == _UNQUOTED, is_model)):
        takes_file = re.search(r"-(library|path|filename)$|^-o$", grouped.name)
        values = (word for word in grouped.words[1:] if takes_file or not is_model(word))
        flag = Flag(kind, (grouped.words[0], *values))
        if re.match(r"@|--?[A-Za-z]", flag.name) and (reader.tensor_option(flag) or not reader.is_ours(flag)):
            flags.append(flag)
    return flags


def _assignments(line: str) -> dict[str, str]:
    return {name: value.strip("\"'") for name, value in _ASSIGNMENT.findall(line)}


def _tokens(command: str, unquoted: bool, is_model: Callable[[str], bool]) -> list[str]:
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
            and (not is_model(token) or re.search(r"=.*[/\\][^.]*$", words[-1]))
        ):
            words[-1] += f" {token}"  # the rest of a path with spaces
        else:
            words.append(token.removesuffix(";"))
        if token.endswith(";"):
            break
    return words
