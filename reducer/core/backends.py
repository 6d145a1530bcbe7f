"""The part of a toolchain that knows its backends, before any is opened."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from reducer.core.flags import Flag
from reducer.options import Options


class Backends:
    """The default is a tool with no backends to choose from."""

    default: str | None = None
    on_the_cpu: tuple[str, ...] = ()  # those that can run on any machine
    common: tuple[tuple[str, str | None], ...] = ()  # backends and chips worth trying a reproducer on

    def named(self, name: str) -> str:
        """Return the backend that a user means, or raise BadInput."""
        return name.lower()

    def role_of(self, flag: Flag) -> Literal["backend", "target"] | None:
        """Return the option in whose place a flag stands, if it chooses what to compile for."""
        return None

    def chosen_by(self, flags: Sequence[Flag]) -> str | None:
        """Return the backend that these flags choose, if any."""
        return next((flag.name for flag in flags if self.role_of(flag) == "backend"), None)

    def suits_target(self, backend: str, chip: str) -> bool:
        return True

    def suits_device(self, backend: str, device: str) -> bool:
        return True

    def needs_gpu(self, options: Options) -> bool:
        """Return whether a job with these options runs something on a GPU."""
        return False
