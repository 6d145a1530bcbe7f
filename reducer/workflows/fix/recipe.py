"""A fix.json as the recipe for another run: its steps, and the tool, target and flags that they are for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from reducer.bundle import trust
from reducer.core import Flag, Program
from reducer.core.flags import FLAG_OPTIONS, as_options, group_words, words_of
from reducer.errors import BadInput, first_line
from reducer.experiments.steps import ChangeFlag, Rewrite
from reducer.job import Job
from reducer.options import DECLARED, Options
from reducer.system import text
from reducer.toolchains import flag_sources, registry
from reducer.toolchains.opening import tool_for
from reducer.toolchains.pasted_logs import parse_log
from reducer.workflows.fix.record import FORMAT, RECORD, Taken

_ORACLE = "--oracle"  # in the place of a tool's name
_ABOUT_THE_MODEL = ("opset", "rtol", "atol")  # these hold for any tool
_ABOUT_THE_TOOL = ("tool", "provider", "torchtolinalg", "lowering")
_CHOOSE_THE_TARGET = ("backend", "target", "device")


@dataclass(frozen=True)
class Recipe:
    steps: Sequence[Taken] = ()
    options: dict[str, Any] = field(default_factory=dict)
    tool: str | None = None  # that it was made with, if it tells

    @property
    def repairs(self) -> list[Taken]:
        return [one for one in self.steps if one.gain is None]

    @property
    def for_speed(self) -> list[Taken]:
        return [one for one in self.steps if one.gain]

    def require_known_rules(self, program: Program) -> None:
        known = {rule.name for rule in program.rules}
        for step in (one.step for one in self.steps):
            if isinstance(step, Rewrite) and step.rule not in known:
                raise BadInput(
                    f"the recipe has the rule {step.rule!r}, which this release lacks for such a model; "
                    "upgrade onnx-reduce, or take that step out of the recipe"
                )


def options_to_store(job: Job) -> dict[str, Any]:
    options, toolchain, flags = job.options, job.toolchain, job.case.flags
    names = (*_ABOUT_THE_MODEL, *_ABOUT_THE_TOOL, *(() if toolchain.target_flags else _CHOOSE_THE_TARGET))
    used = (name for name in names if not options.is_default(name) and name not in toolchain.ignored_options)
    lists = as_options(flags)
    lists["flags"] = [*toolchain.target_flags, *lists["flags"]]
    return {name: getattr(options, name) for name in used} | {name: one for name, one in lists.items() if one}


def read_recipe(path: Path) -> Recipe:
    file = path / RECORD if path.is_dir() else path
    beside = file.absolute().parent
    try:
        data = msgspec.json.decode(text.read_text(file, "recipe"), type=dict[str, Any])
        if isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise BadInput(f"{file} is a recipe of format {data['format']}; upgrade onnx-reduce to use it")
        steps = msgspec.convert(data.get("steps"), list[dict[str, Any]])
        options = msgspec.convert(data.get("options", {}), dict[str, Any])
        for name in FLAG_OPTIONS.keys() & options.keys():  # the files that they name lie beside the recipe
            words = msgspec.convert(options[name], list[str])
            options[name] = [word.replace("=files/", f"={beside}/files/") for word in words]
        return Recipe(list(map(Taken.of_entry, steps)), options, _tool_of(data, options))
    except (msgspec.MsgspecError, RecursionError) as error:
        raise BadInput(
            f"{file} is not a recipe ({first_line(error)}); give the {RECORD} that `reduce fix` wrote"
        ) from None


def _tool_of(data: Mapping[str, Any], options: Mapping[str, Any]) -> str | None:
    """Where `needs_oracle` is missing, the versions tell: one made with --oracle has those of no tool."""
    versions = msgspec.convert(data.get("versions", {}), dict[str, str])
    has_default = any(name.startswith(registry.DEFAULT) for name in versions)
    if data.get("needs_oracle", "versions" in data and not has_default and "tool" not in options):
        return _ORACLE
    return msgspec.convert(options.get("tool", registry.DEFAULT if versions else None), str | None)


def with_recipe(options: Options, recipe: Recipe, trusted: bool) -> tuple[Options, list[str]]:
    """Return the user's options over the recipe's, and a sentence on each difference from the recipe."""
    merger = _Merger(_with_log(options), trust.typed_options(recipe.options, "the recipe"))
    merger.choose_tool(recipe.tool)
    merger.choose_target()
    merger.merge()
    kept = merger.kept
    if not trusted:
        added = [
            flag for one in recipe.steps if isinstance(one.step, ChangeFlag) for flag in one.step.added()
        ]
        trust.require_harmless(
            kept | {"tool": merger.own.tool or kept.get("tool")}, added, "the recipe", options
        )
    lists = {name: [*kept.get(name, ()), *getattr(options, name)] for name in FLAG_OPTIONS}
    return options.but(**kept | lists | {"env": {**kept.get("env", {}), **options.env}}), merger.changes


def _with_log(options: Options) -> Options:
    if options.from_log is None:
        return options
    content = text.read_text(Path(options.from_log), "log")
    return parse_log(content, options.from_log, options).applied_to(options)


class _Merger:
    """Takes out of a recipe's options what the user's own replace. The rest is `kept`."""

    def __init__(self, own: Options, theirs: dict[str, Any]) -> None:
        self.own = own
        self.kept = theirs
        self.changes: list[str] = []
        self._own_flags = flag_sources.gather(own, (), Path())
        Options().but(**theirs)  # which refuses what is no option

    def choose_tool(self, theirs: str | None) -> None:
        ours = _ORACLE if self.own.oracle is not None else self.own.tool
        if theirs == _ORACLE and ours is None:
            raise BadInput(
                "the recipe was made with --oracle, and needs one; give it again, or name a --tool"
            )
        if theirs is None or ours in (None, theirs):
            return
        lost = [
            _spelt(name, value)
            for name, value in self.kept.items()
            if name not in (*_ABOUT_THE_MODEL, "tool")
        ]
        rest = f", so it goes without {' '.join(lost)}" if lost else ""
        self.changes.append(f"the recipe is for {theirs} and this run for {ours}{rest}")
        self.kept = {name: value for name, value in self.kept.items() if name in _ABOUT_THE_MODEL}

    def choose_target(self) -> None:
        """A chip goes with its backend. The recipe may have both as flags, and the user as options."""
        tool = tool_for(replace(self.own, tool=self.own.tool or self.kept.get("tool")))
        backends, flags = tool.backends, group_words("compile", self.kept.get("flags", ()))
        own_flags = [flag for flag in self._own_flags if flag.kind == "compile"]
        named = self.own.backend if "backend" not in tool.ignored_options else None
        ours = backends.chosen_by(own_flags) or (backends.named(named) if named else None)
        is_other = ours not in (None, backends.chosen_by(flags) or self.kept.get("backend"))
        given = {backends.role_of(flag) for flag in own_flags}
        for flag in flags:
            role = backends.role_of(flag)
            if role is None or (not is_other and any(one.name == flag.name for one in own_flags)):
                continue
            is_other_chip = role == "target" and self.own.target not in (None, flag.value)
            if is_other or is_other_chip or role in given:
                self._drop(flag, "flags")
                chip = f"--target {self.own.target}" if is_other_chip else "your flags"
                self.changes.append(
                    f"the recipe's {flag} gives way to {f'the backend {ours}' if is_other else chip}"
                )
        if is_other and "target" in self.kept and self.own.target is None:
            self.changes.append(
                f"the recipe's --target {self.kept.pop('target')} gives way to the backend {ours}"
            )

    def merge(self) -> None:
        for name in sorted({*_ABOUT_THE_MODEL, *_ABOUT_THE_TOOL, *self.kept} - {"env", *FLAG_OPTIONS}):
            if not self.own.is_default(name):
                theirs = [_spelt(name, self.kept.pop(name))] if name in self.kept else []
                if theirs or name != "tool":
                    self._tell(_spelt(name, getattr(self.own, name)), theirs)
        variables = self.kept.get("env", {})
        for name, value in self.own.env.items():
            self._tell(f"{name}={value}", [f"{name}={variables.pop(name)}"] if name in variables else [])
        for name, kind in FLAG_OPTIONS.items():
            flags = group_words(kind, self.kept.get(name, ()))
            for own in (flag for flag in self._own_flags if flag.kind == kind):
                namesakes = [flag for flag in flags if flag.name.lstrip("-") == own.name.lstrip("-")]
                self._tell(str(own), list(map(str, namesakes)))
                for flag in namesakes:
                    self._drop(flag, name)

    def _drop(self, flag: Flag, name: str) -> None:
        rest = (one for one in group_words(flag.kind, self.kept[name]) if one != flag)
        self.kept[name] = words_of(rest, flag.kind)

    def _tell(self, ours: str, theirs: Sequence[str]) -> None:
        if not theirs:
            self.changes.append(f"{ours} is added to the recipe")
        elif theirs != [ours]:
            self.changes.append(f"the recipe's {' '.join(theirs)} gives way to {ours}")


def _spelt(name: str, value: Any) -> str:
    """Return an option as the user would write it."""
    if name in FLAG_OPTIONS:
        return " ".join(value)
    if isinstance(value, Mapping):
        return " ".join(f"{key}={item}" for key, item in value.items())
    words = [] if value is True else value if isinstance(value, list | tuple) else [value]
    return " ".join([DECLARED[name].names[0], *map(str, words)])
