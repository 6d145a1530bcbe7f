"""The folder of a result, be that a bundle or a fix.

Another model's result is never replaced, and a worse one never replaces a better one.
"""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from reducer.bundle import manifest
from reducer.errors import BadInput
from reducer.system import locks

Identity = Mapping[str, str]  # see `Job.identity`


@dataclass(frozen=True)
class Standing:
    """What decides whether a result may be replaced."""

    model: Identity
    rank: tuple[int, ...]  # a better result has a higher one
    is_draft: bool  # nothing in it is verified, so it goes to whatever model its file holds now

    def is_for(self, model: Identity) -> bool:
        same = {key for key, value in model.items() if self.model.get(key) == value}
        return "content" in same or (self.is_draft and "path" in same)


def short_name(model: Path) -> str:
    """Return the file's stem, or its folder's name where the stem says nothing."""
    stem = model.name if model.is_dir() else model.stem
    return model.absolute().parent.name if stem == "model" else stem or model.resolve().name


@dataclass(frozen=True)
class Homes:
    """The folders of one kind of result."""

    noun: str
    suffix: str  # of the default name
    read: Callable[[Path], Standing]  # raises BadInput if the folder holds no such result

    @contextlib.contextmanager
    def claimed(
        self, wanted: str | None, path: Path, model: Identity, note: Callable[[str], None]
    ) -> Iterator[Path]:
        """Choose the folder, and keep other runs out of it. What it holds may change during a wait."""
        name = f"{short_name(path)}-{self.suffix}"
        folder = Path(wanted or name)
        for number in itertools.count(2):
            with locks.output_folder(folder, note):
                old = self.standing(folder)
                if old is None or old.is_for(model):
                    self._check(folder, is_ours=old is not None)
                    yield folder
                    return
            if wanted is not None:
                raise BadInput(
                    f"{folder} holds the {self.noun} of another model; choose another folder with -o"
                )
            folder = Path(f"{name}-{number}")

    def home_for(self, folder: Path, new: Standing) -> Path:
        """Return the folder, or a place inside it if it holds a better result than the new one."""
        old = self.standing(folder)
        is_better = old is not None and not old.is_draft and old.rank > new.rank
        return self.home_for(folder / manifest.UNFINISHED, new) if is_better else folder

    def standing(self, folder: Path) -> Standing | None:
        manifest.complete(folder)
        try:
            return self.read(folder)
        except BadInput:
            return None

    def _check(self, folder: Path, is_ours: bool) -> None:
        is_empty = folder.is_dir() and {entry.name for entry in folder.iterdir()} <= manifest.LEFTOVERS
        if folder.exists() and not (is_ours or is_empty):
            raise BadInput(
                f"{folder} holds something other than a {self.noun}; choose another folder with -o"
            )
        existing = next(one for one in (folder.absolute(), *folder.absolute().parents) if one.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise BadInput(f"{folder} cannot be written to; choose another folder with -o")
