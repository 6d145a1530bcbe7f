"""Take out of a message all that changes as a program shrinks: sizes, types, names, numbers and addresses."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence

ANY = "*"
_LONGEST = 200

# Where a message goes on to print the op or the protobuf that it is about.
_DUMP = re.compile(r""":? (%[\w:#]+ = |"[\w.]+"\(|(dims|data_type|input|output|name): ["\d]).*""")
_TYPE_START = re.compile(r"(?<![\w.])[!#]?[A-Za-z_][\w.]*<(?=[^ =])")
_VOLATILE = re.compile(
    r"""
      (?<![\w>])(?:[A-Za-z]:)?[.\w-]*(?:[/\\][\w.$+-]+){2,}(?::\d+)*  # a path, or a node's name
    | \b0x[0-9A-Fa-f]+\b
    | %(?!llvm\.)[\w#]+ | \bt\d+\b                 # SSA values, also of LLVM's instruction selection
    | [\[{(][-\d?, x]*[\]})]                       # a shape
    | (?<![\w.])-?(?:\d+|\?)(?:x(?:\d+|\?))+\w*    # a shape such as 2x?x4xf32
    | (?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?!\w)
    """,
    re.VERBOSE,
)
_QUOTED = re.compile(
    r"""(?<=')[^' ][^']*(?=')|(?<=")[^" ][^"]*(?=")|(?<=\()[^()]+(?=\))|(?<=')(?=')|(?<=")(?=")"""
)
_LABELLED = re.compile(r"(?i)\b((?:node ?|op_)?name ?[:=] ?|node[: ] ?|tensor |value )([^\s,)'\"]+)")


def mask(message: str, names: Container[str] = (), generated: Sequence[str] = ()) -> str:
    """Return the message with a * for each part that may vary.

    `names` are the program's own, and are masked wherever the message sets them off as names. `generated` are
    regexes for the names that the tool makes up.
    """

    def is_name(word: str) -> bool:
        return not word or word in names or word.lstrip("@") in names

    text = _DUMP.sub("", " ".join(message.split()))
    text = _QUOTED.sub(lambda found: ANY if is_name(found[0]) else found[0], _without_types(text))
    text = _LABELLED.sub(lambda found: found[1] + ANY if is_name(found[2]) else found[0], text)
    text = re.sub(
        r"[\w/.:]*\w", lambda found: ANY if not found[0].isalpha() and is_name(found[0]) else found[0], text
    )
    for pattern in generated:
        text = re.sub(pattern, ANY, text)
    text = re.sub(r"\*(?:[ ,]*\*)+", ANY, _VOLATILE.sub(ANY, text))
    return text[:_LONGEST].rstrip(" :.")


def _without_types(text: str) -> str:
    while found := _TYPE_START.search(text):
        depth, end = 0, len(text)
        for bracket in re.finditer(r"<|(?<!-)>", text[found.start() :]):
            depth += 1 if bracket[0] == "<" else -1
            if depth == 0:
                end = found.start() + bracket.end()
                break
        text = text[: found.start()] + ANY + text[end:]
    return text


def fits(masked: str, other: str) -> bool:
    """Whether two masked messages agree, where one may have masked a word that the other could not."""
    return masked == other or any(
        re.fullmatch(r"[\w/.:*-]*".join(map(re.escape, first.split(ANY))), second)
        for first, second in ((masked, other), (other, masked))
        if first != ANY
    )


def as_pattern(masked: str) -> str:
    """A POSIX extended regular expression for the lines that mask to this, once their blanks are squeezed."""
    pieces = (re.sub(r"([\\.^$+?(){}|\[])", r"\\\1", piece.strip()) for piece in masked.split(ANY))
    return ".*".join(piece.replace("'", ".") for piece in pieces if piece)
