"""The command line. Heavy libraries are imported inside the commands, so that --help answers at once."""

from reducer.cli.entry import main

__all__ = ["main"]
