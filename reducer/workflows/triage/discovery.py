"""Find the models to triage, and the options for each."""

from __future__ import annotations

import fnmatch
import os
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from reducer.bundle.archive import ZIP
from reducer.bundle.homes import short_name
from reducer.errors import BadInput, first_line
from reducer.formats.registry import suffixes
from reducer.options import DECLARED, Options, map_text, normalised, typed
from reducer.system import text
from reducer.toolchains import registry
from reducer.workflows.triage.state import JOURNAL

Note = Callable[[str], None]
_SPELLINGS = {
    spelling.lstrip("-").replace("-", "_"): name
    for name, option in DECLARED.items()
    for spelling in option.names
}


def find_models(paths: Sequence[Path], output: Path, note: Note) -> dict[str, Path]:
    """By the name that each has in the table."""
    found = list(
        {path.absolute(): name for root in paths for name, path in _under(root, output, note)}.items()
    )
    counts = Counter(name for _, name in found)
    models: dict[str, Path] = {}
    for path, name in found:
        choices = (
            name if counts[name] == 1 else "",
            f"{path.parent.name}/{path.name}",
            f"{name} ({len(models)})",
        )
        models[next(choice for choice in choices if choice and choice not in models)] = path
    return models


def matching(found: Mapping[str, Path], only: str | None) -> dict[str, Path]:
    try:
        models = {name: path for name, path in sorted(found.items()) if re.search(only or "", name)}
    except re.error as error:
        raise BadInput(f"--filter is not a regular expression ({error}); escape its brackets") from None
    if not models:
        raise BadInput(
            f"no models found{f' whose names match {only!r}' if only else ''}; give {_any_model()}, or "
            "their folder"
        )
    return models


def _under(root: Path, output: Path, note: Note) -> Iterator[tuple[str, Path]]:
    if not root.exists():
        raise BadInput(f"{root}: no such file or folder; check the path")
    if root.is_dir():
        yield from _in_folder(root, output, note)
    elif root.suffix.lower() in (*suffixes(), ".json"):  # in a folder, most .json files are not models
        yield _named(root)
    else:
        for line in text.plain(text.read_text(root, "list of models")).splitlines():
            entry = line.strip().strip("\"'")
            if "\0" in entry:
                raise BadInput(f"{root} is neither a model nor a list of them; give {_any_model()}")
            if entry and not entry.startswith("#"):
                places = [
                    base / os.path.expanduser(form)
                    for base in (root.parent, Path())
                    for form in (entry, entry.replace("\\", "/"))
                ]
                path = next(filter(os.path.exists, places), places[0])
                yield from _in_folder(path, output, note) if os.path.isdir(path) else [_named(path)]


def _any_model() -> str:
    return f"{', '.join(suffixes())} files"


def _named(path: Path) -> tuple[str, Path]:
    return short_name(path), path


def _in_folder(root: Path, output: Path, note: Note) -> Iterator[tuple[str, Path]]:
    """Links are followed, but for one that leads back to a folder on the way to it."""

    def tell(error: OSError) -> None:
        note(f"{error.filename} cannot be read ({error.strerror}), so any models in it are left out")

    for folder, children, files in os.walk(root, onerror=tell, followlinks=True):
        here = Path(folder)
        relative = here.relative_to(root)
        if registry.suite().is_test_folder(here):
            yield relative.as_posix() if relative.name else here.resolve().name, here
            files = children[:] = []
        closed = {output.resolve(), *((root / part).resolve() for part in (relative, *relative.parents))}
        children[:] = sorted(name for name in children if _may_hold_models(here / name, closed))
        for file in (here / name for name in sorted(files) if not name.startswith(".")):
            if file.name.lower().endswith(suffixes()):
                name = relative if file.stem == "model" and relative.name else relative / file.stem
                yield name.as_posix(), file
            elif not os.path.exists(file):
                note(f"{file} is a link that leads nowhere, so any models behind it are left out")


def _may_hold_models(folder: Path, closed: Collection[Path]) -> bool:
    is_ours = any(os.path.exists(folder / name) for name in (ZIP, JOURNAL))
    return not (folder.name.startswith(".") or is_ours or folder.resolve() in closed)


class Config:
    """Options by model: each table's name is a model's name or a glob. Top-level keys are for all."""

    def __init__(self, path: Path | None, names: Sequence[str]) -> None:
        self._tables: dict[str, dict[str, Any]] = {}
        self.unused: list[str] = []
        if path is None:
            return
        try:
            content = tomllib.loads(text.read_text(path, "configuration"))
        except tomllib.TOMLDecodeError as error:
            raise BadInput(f"{path} is not valid TOML ({first_line(error)}); correct it") from None
        shared = {
            key: value
            for key, value in content.items()
            if not isinstance(value, dict) or _field(key) in DECLARED
        }
        tables = {key: value for key, value in content.items() if key not in shared}
        for pattern, table in [("*", shared), *tables.items()]:
            self._tables.setdefault(pattern, {}).update(_checked(table, pattern, path))
        self.unused = [pattern for pattern in tables if not any(_fits(name, pattern) for name in names)]

    def changes(self, name: str) -> dict[str, Any]:
        return {
            key: value
            for pattern, table in self._tables.items()
            if _fits(name, pattern)
            for key, value in table.items()
        }


def _fits(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern.removesuffix(suffixes()[0]))


def _field(key: str) -> str:
    name = key.lstrip("-").replace("-", "_")
    return _SPELLINGS.get(name, name)


def _checked(table: Any, pattern: str, path: Path) -> dict[str, Any]:
    changes = {}
    try:
        for key, value in dict(table).items():
            name = _field(key)
            if not isinstance(value, dict):
                name = {"inputs": "input_sets", "expected": "expected_sets"}.get(name, name)
            changes[name] = typed(name, value)
        Options().but(**changes)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path}: {key} of [{pattern}] has the wrong type ({error}); correct it") from None
    except (BadInput, TypeError, ValueError) as error:
        raise BadInput(f"{path}: in [{pattern}], {error}") from None

    def anchored(value: str) -> str:
        """Paths count from the file's folder."""
        return str((path.parent / value).absolute()) if os.path.exists(path.parent / value) else value

    return {
        name: map_text(normalised(name, value), anchored) if DECLARED[name].path else value
        for name, value in changes.items()
    }
