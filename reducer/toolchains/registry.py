"""The installed toolchains. Ours are found through the same entry point as a plugin's."""

from __future__ import annotations

import contextlib
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from reducer.core.issue_form import IssueForm
from reducer.core.logs import Suite
from reducer.core.toolchain import Toolchain
from reducer.errors import BadInput, first_line

GROUP = "reducer.toolchains"
DEFAULT = "iree"


@cache
def _entries() -> dict[str, EntryPoint]:
    return {entry.name.lower(): entry for entry in entry_points(group=GROUP)}


def named(name: str | None) -> type[Toolchain]:
    """Return the toolchain that --tool names."""
    name = name or DEFAULT
    if name not in _entries():
        raise BadInput(
            f"unknown tool {name!r}; use one of {', '.join(sorted(_entries()))}, or install its plugin"
        )
    try:
        found = _entries()[name].load()
    except Exception as error:  # a plugin's import may raise anything
        raise BadInput(
            f"the plugin for {name} cannot be loaded ({first_line(error)}); reinstall it"
        ) from None
    if not (isinstance(found, type) and issubclass(found, Toolchain)):
        raise BadInput(f"the plugin for {name} does not name a toolchain class; correct its entry point")
    return found


def installed() -> list[type[Toolchain]]:
    """Return every toolchain that loads, the default first. A broken plugin troubles only its own users."""
    found = []
    for name in sorted(_entries(), key=lambda name: (name != DEFAULT, name)):
        with contextlib.suppress(BadInput):
            found.append(named(name))
    return found


def suite() -> Suite:
    """Return the test suite whose folders we read, and whose tables we write."""
    found = named(DEFAULT).suite
    assert found is not None
    return found


def form_of(repository: str) -> IssueForm:
    forms = (form for tool in installed() for form in tool.forms if form.repository == repository)
    return next(forms, IssueForm(repository))
