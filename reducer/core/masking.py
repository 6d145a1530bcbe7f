"""Mark the parts of a message that may vary: the program's sizes, types and names, and noise such as times.

A marked message has one private-use character for each such part. From it come the text that people read,
and the one regular expression by which both the search and repro.sh know the message.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from reducer.core.messages import CPP_FUNCTION, SOURCE_PLACE

WORD, NUMBER, NUMBERS, SHAPE, ANY = "\ue000", "\ue001", "\ue002", "\ue003", "\ue004"
_FOLDERS, _GAP, END = "\ue005", "\ue006", "\ue007"  # these are not shown
_SHOWN = WORD + NUMBER + NUMBERS + SHAPE + ANY
# Each means the same to Python as to `grep -E` in the C locale.
_PATTERNS = {
    WORD: "[^ ]*",
    NUMBER: "-?[0-9][-+0-9.e]*",
    NUMBERS: "[-+0-9.e, ]*",
    SHAPE: "[{([][-0-9?, x]*[]})]",
    ANY: ".*",
    _FOLDERS: "[^ ]*",
    _GAP: ".*",
}
_LONGEST = 1500
_MOST_GAPS = 8  # past this, a failing match could take very long

# Where a message goes on to print the op or the protobuf that it is about.
_DUMP = re.compile(
    r""":? (?:%[\w:#]+ = ("[\w.]+")?|("[\w.]+")\(|(?:dims|data_type): \d|(?:input|output|name): ").*"""
)
_TYPE_START = re.compile(
    r"(?<![\w.])(?:(?:[!#][\w.]+|v?tensor|memref|vector|complex|tuple|dense\w*|affine_\w+|array|strided)<"
    r"|[\w.]+<(?=[\w, ]*[\d?][\w, ?]*>))"
)
_TIME = re.compile(
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(?:[A-Z][a-z]{2} \d\d? |\d{4}[-/]\d\d[-/]\d\d[T ])?"
    r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
    r"|(?<![\w.])\d+(?:\.\d+)?(?:[hm]\d+(?:\.\d+)?)* ?(?:[nuµm]?s|secs?|seconds?|min)\b"
)
_VOLATILE = re.compile(
    r"""
      (?<![\w>\ue000-\ue007])(?![a-z-]+(?:/[a-z-]+)+(?![\w./]))  # plain words with slashes stay
      (?:[A-Za-z]:)?(?<![/-])[.\w-]*(?:[/\\][\w.$+\ue000-]+){2,}(?::\d+)*  # a path
    | \b0x[0-9A-Fa-f]+\b | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b | \b(?=[a-f]*\d)[0-9a-f]{12,}\b
    | \btmp[\w.]{6,} | \b\w*?\d{8}[_T-]?\d{4,}\w*    # a temporary name, or one with a time in it
    | %(?!llvm\.)[\w#]+ | \bt\d+\b                 # SSA values, also of LLVM's instruction selection
    | (?<![\w.])-?(?:\d+|\?)(?:x(?:\d+|\?))+\w*    # a shape such as 2x?x4xf32
    """,
    re.VERBOSE,
)
_SHAPE = re.compile(r"[\[{(][-\d?, x]*[\]})]")
_NUMBER = re.compile(r"(?<![\w.\ue000])-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?(?![\w\ue000])")
_UNIT = re.compile(r" ?(bytes?|[KMG]i?B|bits?|elements?|registers?)\b")
_QUOTED = re.compile(
    r"""(?<=')[^' ][^']*(?=')|(?<=")[^" ][^"]*(?=")|(?<=\()[^()]+(?=\))|(?<=')(?=')|(?<=")(?=")"""
)
_LABELLED = re.compile(r"(?i)\b((?:node ?|op_)?name ?[:=] ?|node[: ] ?|tensor |value )([^\s,)'\"]+)")


def squeezed(line: str) -> str:
    """Return a line with single blanks, as repro.sh sees it."""
    return re.sub(r"[ \t\r\v\f]+", " ", line)


def mark(message: str, names: Collection[str] = (), generated: Sequence[str] = ()) -> tuple[str, list[str]]:
    """Return the marked message, and the bare numbers in it that may be codes or line numbers.

    `names` are the program's own, and are marked wherever the message sets them off as names. `generated` are
    regexes for the names that the tool makes up.
    """

    def is_name(word: str) -> bool:
        return not word or word.lstrip("@") in names or _is_derived(word, names)

    def hidden(word: str) -> str:
        return (ANY if " " in word else WORD) if is_name(word) else word

    def in_running_text(found: re.Match[str]) -> str:
        """Here a plain word or a number is the tool's own, even if the program has such a name."""
        word = found[0]
        is_ours = word in names or _is_derived(word, names, plain_too=False)
        return WORD if is_ours and not (word.isalpha() or word.isdecimal()) else word

    whole = re.sub("[\x00-\x1f\x7f-\x9f\ufffd\ue000-\ue007]+", WORD, squeezed(message)).strip(" ")
    text = _DUMP.sub(_op_of_dump, whole[:_LONGEST]) + (_GAP if len(whole) > _LONGEST else "")
    text = _TIME.sub(ANY, CPP_FUNCTION.sub(rf"\1{_GAP}", text))
    text = _QUOTED.sub(lambda found: hidden(found[0]), _without_types(text))
    text = _LABELLED.sub(lambda found: found[1] + hidden(found[2]), text)
    text = SOURCE_PLACE.sub(rf"{_FOLDERS}\1", text)
    text = re.sub(r"[\w/.:]*\w", in_running_text, text)
    for pattern in generated:
        text = re.sub(pattern, WORD, text)
    text = _SHAPE.sub(SHAPE, _VOLATILE.sub(WORD, text))
    numbers = [found[0] for found in _NUMBER.finditer(text) if not _UNIT.match(text, found.end())]
    text = re.sub(f"{NUMBER}(?:[ ,]+{NUMBER})+", NUMBERS, _NUMBER.sub(NUMBER, text))
    text = re.sub(f"[{_SHOWN}](?:[ ,]*[{_SHOWN}])+", ANY, text)
    gaps = [found.end() for found in re.finditer(f"[{ANY}{_GAP}]", text)]
    return text[: gaps[_MOST_GAPS] if len(gaps) > _MOST_GAPS else None].rstrip(" :."), numbers


def _is_derived(word: str, names: Collection[str], plain_too: bool = True) -> bool:
    """Return whether a tool has made this word from a name, by adding to its front or its end."""
    cuts = [found.start() for found in re.finditer(r"[_/.:-]", word[:200])] if " " not in word else []
    parts = (part for cut in cuts for part in (word[:cut], word[cut + 1 :]))
    # A dotted word is mostly an op of some dialect, and a number is in too many programs.
    return not re.fullmatch(r"[a-z_]+(\.\w+)+", word) and any(
        part in names and part and not part.isdecimal() and (plain_too or not part.isalpha())
        for part in parts
    )


def _op_of_dump(found: re.Match[str]) -> str:
    op = found[1] or found[2]
    is_news = op and op.strip('"') not in found.string[: found.start()]
    return f"{_GAP} {op}{_GAP}" if is_news else _GAP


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


def shown(marked: str) -> str:
    """Return a marked message with a * for each part that may vary."""
    text = re.sub(f"[{_SHOWN}]", "*", marked.partition(END)[0]).replace(_FOLDERS, "").replace(_GAP, " ")
    return " ".join(text.split()).rstrip(" :.")


def as_pattern(marked: str) -> str:
    """Return an extended regular expression for the lines that have this message, once squeezed.

    After END, `marked` holds what ends the message where its line goes on.
    """
    body, ends, follower = marked.partition(END)
    pattern = "".join(_PATTERNS.get(character) or _literal(character) for character in body)
    if not ends:
        return pattern
    followers = ["$", '[%"]', *map(_literal, follower)]  # some releases go on to print the op
    return f"(^|[^a-z ] ?|^ ){pattern}[ :.]*({'|'.join(followers)})"


def _literal(character: str) -> str:
    return "." if character == "'" else re.sub(r"([\\.^$*+?(){}|\[])", r"\\\1", character)


def from_shown(part: str) -> str:
    """Return the marked form of a signature's part that was stored without one."""
    return ANY.join(piece.strip() for piece in part.split("*"))


def without_noise(marked: Sequence[str]) -> str | None:
    """Return one message for these runs of one program, or None if they differ in more than noise."""
    rows = [re.split(r"""([ '"(),])""", message.partition(END)[0]) for message in marked]
    if len(set(map(len, rows))) > 1:
        return None
    words = []
    for column in zip(*rows, strict=True):
        is_ever_new = len(set(column)) == len(column) > 2
        if len(set(column)) == 1:
            words.append(column[0])
        elif is_ever_new or all(re.search(f"[0-9{_SHOWN}]", word) for word in column):
            words.append(WORD)
        else:
            return None
    return "".join([*words, *marked[0].partition(END)[1:]])
