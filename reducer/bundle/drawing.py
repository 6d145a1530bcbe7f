"""Lay out a reproducer's graph for drawing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from reducer.core import Graph

_MOST_BOXES = 80
_CHARACTER, _HEIGHT, _GAP, _STEP = 7.3, 42, 18, 72  # pixels


class SketchBox(NamedTuple):
    role: str
    heading: str
    detail: str
    feeds: list[int]  # the positions of the boxes that feed it


def sketch(graph: Graph) -> list[SketchBox]:
    """Plain data, so that a page can be drawn from result.json alone."""
    boxes: list[SketchBox] = []
    source: dict[str, int] = {}

    def box_of(name: str) -> int:
        if name not in source:
            value = graph.values[name]
            source[name] = len(boxes)
            role = "constant" if value.role == "constant" else "input"
            boxes.append(SketchBox(role, name, str(value.type or ""), []))
        return source[name]

    if len(graph.top) > _MOST_BOXES or len(graph.inputs) + len(graph.constants) > 4 * _MOST_BOXES:
        return []
    for op in graph.top:
        outer = (
            name for name in graph.reads(op) if name in graph.values and graph.values[name].body == op.body
        )
        feeds = sorted({box_of(name) for name in outer})
        inner = ", ".join(dict.fromkeys(other.kind for other in graph.inside(op)))
        types = ", ".join(str(graph.type_of(name) or "?") for name in op.outputs if name)
        source.update(dict.fromkeys(op.outputs, len(boxes)))
        boxes.append(SketchBox("op", f"{op.kind} {{{inner}}}" if inner else op.kind, types, feeds))
    return boxes


@dataclass(frozen=True)
class Box:
    role: str
    heading: str
    detail: str
    x: int  # of its centre
    y: int
    width: int
    height: int = _HEIGHT


@dataclass(frozen=True)
class Layout:
    width: int
    height: int
    boxes: list[Box]
    edges: list[str]  # SVG paths


def layout(boxes: Sequence[Sequence[Any]]) -> Layout | None:
    """Put each op in the row below the last that feeds it."""
    if not boxes:
        return None
    rows = [0] * len(boxes)
    for index, (_, _, _, feeds) in enumerate(boxes):
        rows[index] = max((rows[feed] + 1 for feed in feeds), default=0)
    for index, (role, *_) in enumerate(boxes):  # an input sits just above its first reader
        if role != "op":
            rows[index] = min((rows[i] - 1 for i, box in enumerate(boxes) if index in box[3]), default=0)
    labels = [(str(box[1])[:40], str(box[2])[:40]) for box in boxes]
    widths = [max(map(len, label)) * _CHARACTER + 20 for label in labels]
    by_row = defaultdict(list)
    for index, row in enumerate(rows):
        by_row[row].append(index)
    spans = {row: sum(widths[i] + _GAP for i in members) for row, members in by_row.items()}
    width, centres = max(spans.values()) + 4 * _GAP, [0.0] * len(boxes)
    for row, members in by_row.items():
        left = (width - spans[row] + _GAP) / 2
        for index in members:
            centres[index], left = left + widths[index] / 2, left + widths[index] + _GAP
    placed = [
        Box(str(box[0]), *labels[index], round(centres[index]), rows[index] * _STEP + 4, round(widths[index]))
        for index, box in enumerate(boxes)
    ]
    edges = [_edge(placed[feed], placed[index], width) for index, box in enumerate(boxes) for feed in box[3]]
    return Layout(round(width), max(rows) * _STEP + _HEIGHT + 8, placed, edges)


def _edge(source: Box, target: Box, width: float) -> str:
    top = source.y + source.height
    middle = (top + target.y) // 2
    # An edge that skips rows bows out, to clear the boxes between.
    bow = 0 if target.y - source.y == _STEP else -round((width / 2 + _GAP) * 0.9)
    return f"M{source.x} {top} C{source.x + bow} {middle} {target.x + bow} {middle} {target.x} {target.y}"
