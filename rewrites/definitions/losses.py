"""Losses of classification."""

import numpy as np

from ..builder import require
from .indices import from_start
from .normalization import log_softmax
from .ops import INT32, INT64, Node, Ops, Results, definition
from .tensor import Tensor

_LONGEST_TABLE = 1 << 20


@definition("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss_as_masked_sum(op: Ops, node: Node) -> Results:
    """Write a classification loss as a sum over the classes, in which only the target counts."""
    scores, targets = node.input(0), node.input(1).cast(INT64)
    classes = op.arange(scores.size(1)).along(1, scores.rank)
    is_target = from_start(op, targets, scores.size(1)).unsqueeze(1).equals(classes)
    if node.get("ignore_index") is not None:
        is_target &= ~targets.unsqueeze(1).equals(node.get("ignore_index"))
    return _masked_sum(op, node, classes, is_target)


@definition("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss_by_lookup(op: Ops, node: Node) -> Results:
    """Write a classification loss as a sum over the classes, with no arithmetic in int64."""
    scores, ignored = node.input(0), node.get("ignore_index")
    count = scores.static_size(1)
    # The table has each class at its start and at its end, and the ignored index has a place of its own.
    length = count and count * (3 + abs(ignored or 0) // count)
    require(0 < length <= _LONGEST_TABLE, "it has no classes, or a table of its targets would be too long")
    table = np.arange(length) % count
    if ignored is not None:
        table[ignored] = -1
    classes = op.arange(count).along(1, scores.rank)
    targets = op.tensor(table, INT32).take(node.input(1))
    return _masked_sum(op, node, classes, targets.unsqueeze(1).equals(classes.cast(INT32)))


def _masked_sum(op: Ops, node: Node, classes: Tensor, is_target: Tensor) -> Results:
    scores, class_weights = node.input(0).widened(), node.optional(2)
    if node.kind == "SoftmaxCrossEntropyLoss":
        scores = log_softmax(op, scores, 1)
    weights = scores.like(1)
    if class_weights is not None:
        weights = class_weights.widened().take(classes.at_most(class_weights.size(0) - 1))
    losses = op.where(is_target, -scores * weights, 0)
    reduction = node.get("reduction", "mean")
    loss = losses.sum(1) if reduction == "none" else losses.sum(*range(scores.rank))
    if reduction == "mean":
        loss /= op.where(is_target, weights, 0).sum(*range(scores.rank))
    return [loss.cast(node.input(0).dtype), scores.cast(node.input(0).dtype)]
