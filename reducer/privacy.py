"""Take this machine's paths and its user's name out of text that will be published."""

from __future__ import annotations

import contextlib
import getpass
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from reducer.job import Job
from reducer.system import folders, text


def clean(job: Job, content: str) -> str:
    """Return text without the paths of this machine that the job knows of, and its user's name."""
    toolchain = job.toolchain
    places = [job.path.absolute().parent, *(folder.parent for folder in toolchain.environment.folders[:1])]
    for command in (job.options.oracle, job.options.run_prefix):
        if isinstance(command, str):
            places += (Path(word).parent for word in command.split() if Path(word).is_absolute())
    public = [toolchain.name, toolchain.backend, *toolchain.target_flags, *map(str, job.case.flags)]
    public += [*job.versions, job.format.name, *toolchain.stages, *toolchain.programs]
    return scrub(content, places, " ".join(public))


def scrub(content: str, places: Iterable[Path] = (), public: str = "") -> str:
    """A user's name that is also a word of `public`, such as a backend, gives nobody away and stays."""
    content = re.sub(
        re.escape(str(folders.scratch_root())) + r"(?:[/\\]tmp[\w.]+)*[/\\]?", "", text.printable(content)
    )
    content = re.sub(r"""(?:[A-Za-z]:)?[/\\][^\s"'()]*?[/\\]((?:site|dist)-packages[/\\])""", r"\1", content)
    known = {
        *places,
        Path.cwd(),
        Path.home(),
        Path(sys.prefix),
        Path(sys.base_prefix),
        folders.PACKAGE.parent,
    }
    private = (
        str(place)
        for place in known
        if len(place.parts) > 1 and str(place) not in ("/usr", "/bin", "/usr/bin")
    )
    for place in sorted(private, key=len, reverse=True):
        content = re.sub(rf"(?<![\w./\\]){re.escape(place)}(?![\w.-])", "...", content)
    content = re.sub(r"(?:/home|/Users|[A-Za-z]:\\Users)[/\\][^/\\\s]+", "...", content)
    with contextlib.suppress(KeyError, OSError):
        user = re.escape(getpass.getuser())
        # Names such as root or user are ordinary words too, and give nobody away.
        common = re.fullmatch("root|user|admin|test|dev|main|build|runner|ubuntu|.{,2}", user)
        common = common or re.search(rf"(?i)(?<![\w/\\]){user}(?!\w)", public)
        content = content if common else re.sub(rf"(?<![\w.]){user}(?![\w])", "user", content)
    return content
