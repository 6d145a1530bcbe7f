"""The command line. Heavy libraries are imported inside the commands, so that --help answers at once."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NoReturn


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        from reducer.cli import entry

        entry.main(arguments)
    except KeyboardInterrupt:  # before the handlers were there
        print("reduce: interrupted", file=sys.stderr)
        sys.exit(130)
