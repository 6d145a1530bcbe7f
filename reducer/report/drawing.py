"""A reproducer's graph as SVG."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from typing import Any

from reducer.case import Graph

_MOST_BOXES = 80
_CHARACTER, _HEIGHT, _GAP, _STEP = 7.3, 42, 18, 72  # pixels

Sketch = Sequence[Sequence[Any]]  # for each box: its role, heading, detail, and the boxes that feed it


def sketch(graph: Graph) -> list[list[Any]]:
    """Plain data, so that a page can be drawn from result.json alone."""
    boxes: list[list[Any]] = []
    source: dict[str, int] = {}

    def box_of(name: str) -> int:
        if name not in source:
            value = graph.values[name]
            source[name] = len(boxes)
            boxes.append(
                ["constant" if value.role == "constant" else "input", name, str(value.type or ""), []]
            )
        return source[name]

    for op in graph.top if len(graph.top) <= _MOST_BOXES else ():
        outer = (
            name for name in graph.reads(op) if name in graph.values and graph.values[name].body == op.body
        )
        feeds = sorted({box_of(name) for name in outer})
        inner = ", ".join(dict.fromkeys(other.kind for other in graph.inside(op)))
        types = ", ".join(str(graph.type_of(name) or "?") for name in op.outputs if name)
        source.update(dict.fromkeys(op.outputs, len(boxes)))
        boxes.append(["op", f"{op.kind} {{{inner}}}" if inner else op.kind, types, feeds])
    return boxes


def draw(boxes: Sketch) -> str:
    if not boxes:
        return "<p>The graph is too large to draw.</p>"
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
    shapes: list[str] = []
    for index, box in enumerate(boxes):
        x, y = centres[index], rows[index] * _STEP + 4
        for feed in box[3]:
            top, start = rows[feed] * _STEP + 4 + _HEIGHT, centres[feed]
            # An edge that skips rows bows out, to clear the boxes between.
            bow = 0 if rows[index] - rows[feed] == 1 else -(width / 2 + _GAP) * 0.9
            middle = (top + y) / 2
            shapes.insert(
                0,
                f'<path d="M{start:.0f} {top} C{start + bow:.0f} {middle:.0f} {x + bow:.0f} {middle:.0f} '
                f'{x:.0f} {y}"/>',
            )
        shapes.append(
            f'<g class="{escape(str(box[0]))}"><rect x="{x - widths[index] / 2:.0f}" y="{y}" '
            f'width="{widths[index]:.0f}" '
            f'height="{_HEIGHT}" rx="6"/><text x="{x:.0f}" y="{y + 18}" '
            f'class="head">{escape(labels[index][0])}</text>'
            f'<text x="{x:.0f}" y="{y + 34}">{escape(labels[index][1])}</text></g>'
        )
    height = max(rows) * _STEP + _HEIGHT + 8
    return (
        f'<svg role="img" aria-label="Graph of the reproducer" width="{width:.0f}" viewBox="0 0 '
        f'{width:.0f} {height}">{"".join(shapes)}</svg>'
    )
