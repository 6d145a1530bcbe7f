"""Take what is private out of text that will be published: paths, names, and flags that were dropped."""

from __future__ import annotations

import contextlib
import getpass
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from reducer.core import Case, Program, sizes_of
from reducer.core.harmless import SWITCH_OR_NUMBER
from reducer.job import Job
from reducer.system import folders, text

_WITHHELD = "..."
# A program may have such a name, but a message that has the word hardly means it.
_COMMON_NAMES = re.compile(
    r"(?i).{,2}|\d+|(input|output|result|value|shape|weight|node|graph|tensor)s?|data|axes|axis|indices|model|main"
)


def about_original(job: Job, kept: Case, sentence: str) -> str:
    """Return a sentence about the original model or its flags, with only what the reproducer has too."""
    kept_values = {flag.id: flag.value for flag in kept.flags}
    for flag in sorted(job.case.flags, key=lambda flag: -len(str(flag))):
        left = kept_values.get(flag.id, "")
        is_level = re.fullmatch(r"O\d", flag.value)
        if is_level or not SWITCH_OR_NUMBER.objection(flag):
            continue
        if left != flag.value or len(flag.words) > 2:
            shown = next((str(one) for one in kept.flags if one.id == flag.id), f"{flag.name}={_WITHHELD}")
            sentence = sentence.replace(str(flag), shown)
        dropped = [item for item in (flag.value, *flag.items()) if item not in left]
        sentence = without_words(sentence, dropped, _WITHHELD)
    return clean(job, without_words(sentence, lost_names(job.original, kept.program), _WITHHELD))


def lost_names(original: Program, stripped: Program) -> set[str]:
    """Return the names of the original that its reproducer no longer has."""
    before, after = ({*one.names, *sizes_of(one.graph, {})} for one in (original, stripped))
    return {name for name in before - after if not _COMMON_NAMES.fullmatch(name)}


def without_words(content: str, words: Iterable[str], replacement: str) -> str:
    """Replace each of the words where it is not part of a longer one."""
    for word in sorted((word for word in words if word in content), key=len, reverse=True):
        content = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", replacement, content)
    return content


def clean(job: Job, content: str) -> str:
    """Return text without the paths of this machine that the job knows of, and its user's name."""
    toolchain = job.toolchain
    places = [job.path.absolute().parent, *(folder.parent for folder in toolchain.environment.folders[:1])]
    for command in (job.options.oracle, job.options.run_prefix, *toolchain.own_files):
        if isinstance(command, str):
            places += (Path(word).parent for word in command.split() if Path(word).is_absolute())
    public = [toolchain.name, toolchain.backend, *toolchain.target_flags, *map(str, job.case.flags)]
    public += [*job.versions, job.format.name, *toolchain.stages, *toolchain.programs]
    return scrub(content, places, " ".join(public))


def is_clean(job: Job, content: str) -> bool:
    """Return whether a text that may not be changed, such as IR, can be published as it is."""
    return clean(job, content) == content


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
    for user in user_names():
        if not re.search(rf"(?i)(?<![\w/\\]){user}", public):
            content = re.sub(user, "user", content)
    return content


def user_names() -> list[str]:
    """Return a regex for the user's name, unless that is an ordinary word and gives nobody away."""
    with contextlib.suppress(KeyError, OSError):
        user = getpass.getuser()
        if not re.fullmatch("root|user|admin|test|dev|main|build|runner|ubuntu|.{,2}", user):
            return [rf"(?<![\w.]){re.escape(user)}(?!\w)"]
    return []
