"""What a bundle may make this machine do. docs/safety.md describes the rule."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from reducer.bundle.published import portable_options
from reducer.bundle.result import RESULT, Result
from reducer.core.flags import FLAG_OPTIONS, Flag, Kind, group_words
from reducer.core.harmless import DEVICE, WORDS, Takes
from reducer.errors import BadInput, first_line
from reducer.options import DEFAULTS, Options, typed
from reducer.system import folders
from reducer.toolchains import registry, safety

_FLAG_LISTS: Mapping[str, Kind] = {**FLAG_OPTIONS, "reference_flags": "compile"}
# The other options that a stranger may set. Those with None have no effect outside `reduce` itself.
_ACCEPTED: Mapping[str, Takes | None] = {
    "tool": WORDS,
    "provider": Takes("a name; a library would be loaded", r"\w[\w-]*"),
    "backend": WORDS,
    "target": WORDS,
    "reference_backend": WORDS,
    "device": DEVICE,
    **dict.fromkeys("opset torchtolinalg rtol atol reduce_rounding slower_than match".split()),
    **dict.fromkeys("interesting timeout memory_limit seed".split()),
}


def options_of(folder: Path, result: Result, trusted: bool, own: Options) -> dict[str, Any]:
    """Return a bundle's stored options, or raise BadInput if they need a trust that it does not have.

    `own` are the user's, which choose the toolchain.
    """
    stored = result.replay["options"]
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_record(folder, result, stored).read_bytes(), type=dict[str, Any])
    options = typed_options(stored, f"the bundle's {RESULT}")
    if not trusted:
        require_harmless(options, (), "the bundle", own)
    return options


def typed_options(stored: Mapping[str, Any], source: str) -> dict[str, Any]:
    try:
        return {name: typed(name, value) for name, value in stored.items()}
    except msgspec.ValidationError as error:
        raise BadInput(f"{source} is damaged ({first_line(error)}); get it again") from None


def require_harmless(options: Mapping[str, Any], flags: Sequence[Flag], source: str, own: Options) -> None:
    """Raise BadInput unless these options, and these further flags, are known to be harmless."""
    if risks := list(_risks(options, flags, own)):
        raise BadInput(f"{source} asks for {'; '.join(risks)}. If you trust that, add --trust")


def remember(folder: Path, result: Result) -> None:
    """Note that a bundle was made here, as it is in its folder and as it is in its zip."""
    options = json.loads(msgspec.json.encode(result.replay["options"]))
    if not any(_risks(options)):
        return
    for form in (options, portable_options(options)):
        with contextlib.suppress(OSError):  # the bundle then needs --trust
            folders.write_whole(_record(folder, result, form), json.dumps(options))


def _record(folder: Path, result: Result, options: Mapping[str, Any]) -> Path:
    """A flag may load a file of the bundle, so those are part of what is trusted."""
    key = hashlib.sha256(json.dumps([options, result.replay.get("digest")], sort_keys=True).encode())
    for name in folders.files_in(folder / "files"):
        with (folder / "files" / name).open("rb") as file:
            key.update(name.encode(errors="replace") + hashlib.file_digest(file, "sha256").digest())
    return folders.cache_folder("trusted", key.hexdigest())


def _risks(
    options: Mapping[str, Any], further: Sequence[Flag] = (), own: Options = DEFAULTS
) -> Iterator[str]:
    """Yield each stored option that is not known to be harmless, with the reason."""
    guard = safety.Guard(registry.named(options.get("tool")), own.toolchain, own.find_links)
    flags = list(further)
    for name, value in options.items():
        if name in _FLAG_LISTS:
            flags += group_words(_FLAG_LISTS[name], value)
        elif name == "env":
            flags += (Flag("env", (f"{variable}={content}",)) for variable, content in value.items())
        else:
            yield from _risks_of_option(name, value, guard)
    for flag in flags:
        if objection := guard.objection(flag):
            yield f"`{flag}` ({objection})"


def _risks_of_option(name: str, value: Any, guard: safety.Guard) -> Iterator[str]:
    if name == "lowering":
        for pipeline in value:
            if objection := guard.objection_to_pipeline(pipeline):
                yield f"lowering `{pipeline}` ({objection})"
    elif name not in _ACCEPTED:
        yield f"{name} `{value}` (it runs a command, or names a place on this machine)"
    elif value and (takes := _ACCEPTED[name]) and not takes.allows(value):
        yield f"{name} `{value}` (it is not {takes.description})"
