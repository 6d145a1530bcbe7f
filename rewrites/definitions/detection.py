"""NonMaxSuppression."""

import math

from .indices import unravel
from .limits import require_affordable
from .loops import repeat
from .ops import INT64, Node, Ops, definition, larger
from .ordering import place_of_extreme, true_positions
from .tensor import Tensor


@definition("NonMaxSuppression")
def non_max_suppression_as_loop(op: Ops, node: Node) -> Tensor:
    """Write NonMaxSuppression as a Loop that picks the best remaining box of each class."""
    boxes, scores = node.inputs(2)
    batch, classes, count = scores.shape
    turns = (op.tensor(0) if node.lacks(2) else node.input(2).reshape()).clip(0, count).as_size()
    limit = None if node.lacks(2) else node.input(2).numbers
    bounds = [
        size
        for size in (turns, count, limit if limit is None else int(limit.item()))
        if isinstance(size, int)
    ]
    require_affordable([min(bounds, default=None)] * 2)  # each turn looks at all boxes
    most_overlap = scores.like(0) if node.lacks(3) else node.input(3).reshape()
    least_score = scores.like(-math.inf) if node.lacks(4) else node.input(4).reshape()
    edges = _edges(node, boxes)

    def step(turn: Tensor, states: list[Tensor]) -> list[Tensor]:
        remaining, picks = states
        best = place_of_extreme(op, "ReduceMax", remaining, 2)
        is_best = op.arange(count).equals(best)
        is_found = remaining.reduce("ReduceMax", 2, keepdims=1) > least_score
        best_edges = [op.where(is_best, edge, 0).sum(2, keepdims=1) for edge in edges]
        is_dropped = is_best | (_overlap(edges, best_edges) > most_overlap)
        picks = op.where(op.arange(turns).equals(turn) & is_found, best, picks)
        return [op.where(~is_dropped, remaining, -math.inf), picks]

    _, picks = repeat(op, turns, [scores, op.full([batch, classes, turns], -1, INT64)], step)
    kept = true_positions(op, picks.flatten() > -1, node.declared_size(0))
    image, kind = unravel(kept // larger(turns, 1), [batch, classes])
    return op.stack([image, kind, picks.flatten().take(kept)], 1)


def _edges(node: Node, boxes: Tensor) -> list[Tensor]:
    """Return the two lower edges of the boxes and then the two upper ones, each as [batch, 1, boxes]."""
    a, b, c, d = (boxes.take(index, 2).unsqueeze(1) for index in range(4))
    if node.get("center_point_box"):
        return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    return [a.at_most(c), b.at_most(d), a.at_least(c), b.at_least(d)]


def _area(top: Tensor, left: Tensor, bottom: Tensor, right: Tensor) -> Tensor:
    return (bottom - top).at_least(0) * (right - left).at_least(0)


def _overlap(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Return the intersection over the union. For two empty boxes it is NaN, which exceeds no threshold."""
    lower = map(Tensor.at_least, first[:2], second[:2])
    upper = map(Tensor.at_most, first[2:], second[2:])
    shared = _area(*lower, *upper)
    return shared / (_area(*first) + _area(*second) - shared)
