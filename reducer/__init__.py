"""Turn a model that breaks an ML compiler into a few-line reproducer. docs/api.md describes the API."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reducer.api import (
        BadInput,
        Fix,
        IssueForm,
        Progress,
        Result,
        ScriptToolchain,
        check,
        fix,
        reduce,
        verify,
    )

__all__ = [
    "BadInput",
    "Fix",
    "IssueForm",
    "Progress",
    "Result",
    "ScriptToolchain",
    "check",
    "fix",
    "reduce",
    "verify",
]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `reduce --help` does not wait for numpy."""
    if name not in __all__:
        raise AttributeError(f"module 'reducer' has no attribute {name!r}")
    from reducer import api

    return getattr(api, name)
