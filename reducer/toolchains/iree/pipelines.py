"""Whether a stranger's pass pipeline may be run: each pass has to be known, and each option harmless."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from reducer.core.flags import split_outside
from reducer.core.harmless import WORDS
from reducer.toolchains.iree.help_types import Types

# The options of free text that name passes, ops, patterns or targets.
_WORD_OPTIONS = frozenset(
    """analysis-heuristic arena-mode backend-legal-ops block-factors buffer-size cpu-options default-device
    defaultDevice dialect-filter disable-patterns enable-patterns filter-dialects filter-layout filter-ops
    gpu-options legacy-target-backends legal-ops mapping-policy split-transfers stage strategy target
    target-data-layout target-devices target-registry target-triple targetBackends targetDevices
    targets""".split()
)
_PIPELINE_OPTIONS = ("pipeline", "default-pipeline", "op-pipelines")
# These need no option to do harm: the program itself can hold the script, or a default names the file.
_RUNS_A_SCRIPT = re.compile(r"transform-.*interpreter|preload-library|preprocessing-apply-pdl")
_WRITES_OR_LOADS = re.compile(r"dump|snapshot|to-binary|with-tool|substitute|link-modules|^iree-io-")
_ITEM = re.compile(r"([\w.-]+)\s*(?:\((.*)\)|\{(.*)\})?", re.S)
_BRACKETS = "({", ")}"  # to MLIR a square one is a character like any other
_DEEPEST = 50


def objections(pipeline: str, passes: Mapping[str, Types], depth: int = 0) -> Iterator[str]:
    for item in split_outside(pipeline, ",", _BRACKETS):
        found = _ITEM.fullmatch(item)
        if found is None or depth > _DEEPEST:
            yield f"`{item[:60]}` cannot be read as a pass"
            continue
        name, nested, options = found.groups()
        if nested is not None:  # the name is that of the op which the passes run on
            yield from objections(nested, passes, depth + 1)
        elif _RUNS_A_SCRIPT.search(name):
            yield f"the pass {name} runs a script, which can write files"
        elif _WRITES_OR_LOADS.search(name):
            yield f"the pass {name} can write or load files"
        elif name not in passes:
            yield f"iree-opt --help lists no pass {name}"
        else:
            yield from _to_options(name, options or "", passes, depth)


def _to_options(name: str, options: str, passes: Mapping[str, Types], depth: int) -> Iterator[str]:
    for option in split_outside(options, " ", _BRACKETS):
        key, _, value = option.partition("=")
        if value.startswith("{") and value.endswith("}"):
            value = value[1:-1]
        takes = WORDS if key in _WORD_OPTIONS else passes[name].get(key)
        if key in _PIPELINE_OPTIONS:
            yield from objections(value, passes, depth + 1)
        elif takes is None:
            yield f"the option {key[:60]} of {name} is not a switch, a number or a choice"
        elif not all(map(takes.allows, value.split(","))):
            yield f"the option {key} of {name} is not {takes.description}"
