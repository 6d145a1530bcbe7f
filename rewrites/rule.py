"""What a rule is, and the two ways to write one: for a node, or for the whole model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from .builder import Builder, DoesNotApply, is_used, require, require_opset
from .inference import types_around

_MOST_REASONS = 3

Selection = Collection[str] | None  # nodes by their `node_id`; None is all of them
Replacement = ir.Value | Sequence[ir.Value | None]
Change = Callable[[ir.Model, Selection], list[str]]


@dataclass(frozen=True)
class Rule:
    """`apply` changes a model in place, and returns the names of the places that it changed.

    If it changes nothing, it raises DoesNotApply with the reason.
    """

    name: str
    description: str
    apply: Change
    kinds: tuple[str, ...] = ()  # the ops that it is for; none means any
    is_local: bool = True  # it changes only the selected nodes


def node_id(node: ir.Node) -> str:
    """Names of nodes may repeat or be empty, so a node goes by its first output."""
    return next((value.name for value in node.outputs if value.name), node.op_type)


def place_of(node: ir.Node) -> str:
    """Return what a report calls a node."""
    return node.name or node_id(node)


def selected(model: ir.Model, selection: Selection, kinds: Collection[str] = ()) -> list[ir.Node]:
    """Return the selected nodes of these kinds, also those in bodies, producers first."""
    return [
        node
        for node in model.graph.all_nodes()
        if (not kinds or node.op_type in kinds) and (selection is None or node_id(node) in selection)
    ]


def node_rule(
    *kinds: str,
    domain: str | None = None,
    is_local: bool = True,
    then: Callable[[ir.Model], object] | None = None,
) -> Callable[[Callable[[Builder, ir.Node], Replacement]], Rule]:
    """Make a rule of a function that builds what takes the place of one node's outputs.

    The function raises DoesNotApply, mostly through `require`, where its conditions do not hold.
    `domain` keeps out other domains' ops of the same name. `then` runs once, if anything has changed.
    """

    def decorate(replace: Callable[[Builder, ir.Node], Replacement]) -> Rule:
        def apply(model: ir.Model, selection: Selection) -> list[str]:
            nodes = selected(model, selection if is_local else None, kinds)
            nodes = [node for node in nodes if domain in (None, node.domain)]
            require(nodes, "it is for other kinds of op")
            require_opset(model.opset_imports.get(""))
            places = replace_each(model, nodes, replace)
            if then is not None:
                then(model)
            return places

        return Rule(_name(replace), _description(replace), apply, kinds, is_local)

    return decorate


def replace_each(
    model: ir.Model, nodes: Sequence[ir.Node], replace: Callable[[Builder, ir.Node], Replacement]
) -> list[str]:
    """Replace those of the nodes for which that is possible, and return their places.

    If there is none, raise DoesNotApply with the reasons that the nodes gave.
    """
    places: list[str] = []
    reasons: Counter[str] = Counter()
    with types_around(model, nodes):
        # A node in the body of one that has just been replaced is no longer used either.
        for node in (node for node in nodes if any(map(is_used, node.outputs))):
            builder = Builder(model, node)
            try:
                builder.replace_node(replace(builder, node))
                places.append(place_of(node))
            except DoesNotApply as refusal:
                builder.discard()
                reasons[str(refusal)] += 1
        commonest = "; ".join(reason for reason, _ in reasons.most_common(_MOST_REASONS))
        require(places, commonest or "nothing reads its results")
    return places


def model_rule(otherwise: str, is_local: bool = False) -> Callable[[Change], Rule]:
    """Make a rule of a function that changes the model itself. `otherwise` says why it may find no place."""

    def decorate(change: Change) -> Rule:
        def apply(model: ir.Model, selection: Selection) -> list[str]:
            places = change(model, selection)
            require(places, otherwise)
            return places

        return Rule(_name(change), _description(change), apply, is_local=is_local)

    return decorate


def _name(function: Callable[..., object]) -> str:
    return function.__name__.replace("_", "-")


def _description(function: Callable[..., object]) -> str:
    return (function.__doc__ or "").partition("\n")[0]
