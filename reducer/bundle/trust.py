"""What a bundle may make this machine do. docs/safety.md describes the rule."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from reducer.bundle.remains import portable_options
from reducer.bundle.result import RESULT, Result
from reducer.core.flags import Flag, Kind, group_words, variables_of, words_of
from reducer.errors import BadInput, first_line
from reducer.options import DECLARED, typed
from reducer.system import folders
from reducer.toolchains import registry, safety

_FLAG_LISTS: Mapping[str, Kind] = {
    "flags": "compile",
    "reference_flags": "compile",
    "import_flags": "import",
    "run_flags": "run",
}


def options_of(folder: Path, result: Result, trusted: bool) -> dict[str, Any]:
    """Return a bundle's stored options, or raise BadInput if they need a trust that it does not have."""
    stored = result.replay["options"]
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_record(folder, result, stored).read_bytes(), type=dict[str, Any])
    options = typed_options(stored, f"the bundle's {RESULT}")
    if not trusted:
        require_harmless(options, (), "the bundle")
    return options


def typed_options(stored: Mapping[str, Any], source: str) -> dict[str, Any]:
    try:
        return {name: typed(name, value) for name, value in stored.items()}
    except msgspec.ValidationError as error:
        raise BadInput(f"{source} is damaged ({first_line(error)}); get it again") from None


def require_harmless(options: Mapping[str, Any], flags: Sequence[Flag], source: str) -> None:
    """Raise BadInput unless these options, and these further flags, are known to be harmless."""
    further: dict[str, Any] = {
        name: words_of(flags, kind) for name, kind in _FLAG_LISTS.items() if name != "reference_flags"
    }
    further |= {"env": variables_of(flags), "tool": options.get("tool")}
    if risks := [*_risks(options), *_risks(further)]:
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


def _risks(options: Mapping[str, Any]) -> Iterator[str]:
    """Yield each stored option that is not known to be harmless, with the reason."""
    tool = registry.named(options.get("tool"))
    for name, value in options.items():
        if name in _FLAG_LISTS:
            reader = tool.log_reader
            for flag in group_words(_FLAG_LISTS[name], value):
                is_ours = reader is not None and reader.is_ours(flag) and "it changes what is run"
                if objection := is_ours or safety.objection_to_flag(flag, reader):
                    yield f"`{flag}` ({objection})"
        elif name == "env":
            for variable, content in value.items():
                if objection := safety.objection_to_variable(variable, content, tool.variable_prefixes):
                    yield f"`{variable}={content}` ({objection})"
        elif name != "opset" and (name not in DECLARED or not DECLARED[name].stored):
            yield f"{name} `{value}` (it runs a command, or names a place on this machine)"
        elif name != "match":
            texts = [value] if isinstance(value, str) else value if isinstance(value, list | tuple) else []
            yield from (
                f"{name} `{text}` ({why})" for text in texts if (why := safety.objection_to_value(text))
            )
