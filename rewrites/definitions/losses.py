"""Losses of classification."""

from .indices import from_start
from .normalization import log_softmax
from .ops import INT64, Node, Ops, Results, definition


@definition("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss_as_masked_sum(op: Ops, node: Node) -> Results:
    """Write a classification loss as a sum over the classes, in which only the target counts."""
    scores, targets, class_weights = node.input(0).widened(), node.input(1).cast(INT64), node.optional(2)
    if node.kind == "SoftmaxCrossEntropyLoss":
        scores = log_softmax(op, scores, 1)
    classes = op.arange(scores.size(1)).along(1, scores.rank)
    is_target = from_start(op, targets, scores.size(1)).unsqueeze(1).equals(classes)
    if node.get("ignore_index") is not None:
        is_target &= ~targets.unsqueeze(1).equals(node.get("ignore_index"))
    weights = scores.like(1)
    if class_weights is not None:
        weights = class_weights.widened().take(classes.at_most(class_weights.size(0) - 1))
    losses = op.where(is_target, -scores * weights, 0)
    reduction = node.get("reduction", "mean")
    loss = losses.sum(1) if reduction == "none" else losses.sum(*range(scores.rank))
    if reduction == "mean":
        loss /= op.where(is_target, weights, 0).sum(*range(scores.rank))
    return [loss.cast(node.input(0).dtype), scores.cast(node.input(0).dtype)]
