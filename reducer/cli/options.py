"""Turn the declarations in reducer/options.py into click's options, and click's values into Options."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import click

from reducer.errors import BadInput
from reducer.options import DECLARED, DEFAULTS, Group, Options, is_list, is_table

Decorator = Callable[[Any], Any]

JSON = click.option(
    "--json", "as_json", is_flag=True, help="The result as JSON on stdout, and nothing else there."
)


def declared(*groups: Group, without: Collection[str] = ()) -> Decorator:
    """Return a decorator that gives a command the options of these groups."""

    def decorate(command: Any) -> Any:
        for name, declaration in reversed(list(DECLARED.items())):
            if declaration.group in groups and name not in without:
                command = _option(name)(command)
        return command

    return decorate


def _option(name: str) -> Decorator:
    declaration = DECLARED[name]
    if declaration.metavar is None:
        return click.option(*declaration.names, name, is_flag=True, help=declaration.help)
    repeats = is_list(name) or is_table(name)
    # is_flag is left out here: even is_flag=False makes click take the value as optional.
    return click.option(
        *declaration.names,
        name,
        metavar=declaration.metavar,
        type=declaration.parse,
        multiple=repeats,
        default=() if repeats else getattr(DEFAULTS, name),
        help=f"{declaration.help} Repeatable." if repeats else declaration.help,
    )


def to_options(values: dict[str, Any]) -> Options:
    """Return the options from click's values, and the compiler flags that followed `--`."""
    dims = _pairs("dims", values.get("dims", ()))
    if wrong := [name for name, size in dims.items() if not size.strip().isdecimal()]:
        raise BadInput(f"--dim {wrong[0]}={dims[wrong[0]]} has no size; write it like --dim {wrong[0]}=8")
    changes: dict[str, Any] = {
        "flags": click.get_current_context().obj or (),
        "env": _pairs("env", values.get("env", ())),
        "dims": {name: int(size) for name, size in dims.items()},
    }
    for named, sets in (("inputs", "input_sets"), ("expected", "expected_sets")):
        changes[named], changes[sets] = _tensors(values.get(named, ()))
    return Options().but(**values | changes)


def _tensors(entries: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Return the tensors that are given once by name, and the rest in the order of their samples."""
    files = [entry for entry in entries if "=" not in entry or os.path.exists(entry)]
    by_name = defaultdict(list)
    for name, _, value in (entry.partition("=") for entry in entries if entry not in files):
        by_name[name].append(value)
    repeated = ([f"{name}={value}" for value in given] for name, given in by_name.items() if given[1:])
    rounds = itertools.chain.from_iterable(itertools.zip_longest(*repeated))
    return {name: given[0] for name, given in by_name.items() if not given[1:]}, [
        *files,
        *filter(None, rounds),
    ]


def _pairs(name: str, entries: Sequence[str]) -> dict[str, str]:
    if wrong := [entry for entry in entries if "=" not in entry]:
        raise BadInput(f"{DECLARED[name].names[0]} {wrong[0]} has no value; write {DECLARED[name].spelling}")
    return dict(entry.split("=", 1) for entry in entries)
