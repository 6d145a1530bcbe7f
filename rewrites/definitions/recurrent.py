"""RNN, GRU and LSTM: their directions, layouts and steps."""

from collections.abc import Callable

from ..builder import require
from .cells import Cell, CellOperands, activations_of
from .loops import repeat
from .ops import INT64, Node, Ops, Results, definition
from .tensor import Tensor

_KINDS = ("RNN", "GRU", "LSTM")
_MOST_UNROLLED_STEPS = 64  # each step is some 30 nodes


def _by_direction(op: Ops, node: Node, forward: Callable[[Ops, Node, CellOperands], list[Tensor]]) -> Results:
    """Build the node's outputs from forward runs, each of which returns all steps and its last states."""
    direction, is_batch_first = node.get("direction", "forward"), node.get("layout", 0)
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    data, lengths = node.input(0), node.optional(4)
    starts = [node.optional(5), node.optional(6)] if node.kind == "LSTM" else [node.optional(5)]
    if is_batch_first:
        data = data.move(0, 1)
        starts = [None if start is None else start.move(0, 1) for start in starts]
    results = []
    for index, is_backward in enumerate(backwards):
        run = CellOperands(
            data=_reverse(op, data, lengths) if is_backward else data,
            weights=node.input(1).slice(0, index, 1),
            recurrence=node.input(2).slice(0, index, 1),
            bias=_share(node.optional(3), index),
            lengths=lengths,
            starts=[_share(start, index) for start in starts],
            peepholes=_share(node.optional(7), index),
            activations=activations_of(node, index),
        )
        steps, *states = forward(op, node, run)
        if is_backward:
            steps = _reverse(op, steps.squeeze(1), lengths).unsqueeze(1)
        results.append([steps, *states])
    all_steps, *all_states = zip(*results, strict=True)
    steps, states = op.concat(all_steps, 1), [op.concat(pieces, 0) for pieces in all_states]
    if is_batch_first:
        return [steps.move(2, 0), *(state.move(0, 1) for state in states)]
    return [steps, *states]


def _share(operand: Tensor | None, direction: int) -> Tensor | None:
    return None if operand is None else operand.slice(0, direction, 1)


def _reverse(op: Ops, data: Tensor, lengths: Tensor | None) -> Tensor:
    if lengths is None:
        return op.flip(data, 0)
    return op.ReverseSequence(data, lengths.cast(INT64), time_axis=0, batch_axis=1)


def _forward_node(op: Ops, node: Node, run: CellOperands) -> list[Tensor]:
    attributes = node.attributes | {"direction": None, "layout": None}
    attributes["hidden_size"] = node.get("hidden_size") or run.recurrence.static_size(2)
    if "activations" in attributes:
        attributes["activations"] = [each.name for each in run.activations]
        attributes["activation_alpha"] = [e.alpha for e in run.activations if e.alpha is not None] or None
        attributes["activation_beta"] = [e.beta for e in run.activations if e.beta is not None] or None
    operands = [run.data, run.weights, run.recurrence, run.bias, run.lengths, *run.starts, run.peepholes]
    return op.add(node.kind, operands, attributes, outputs=1 + len(run.starts))


def _unrolled(op: Ops, node: Node, run: CellOperands) -> list[Tensor]:
    length = run.data.static_size(0)
    require(0 < length <= _MOST_UNROLLED_STEPS, "its sequence is empty or too long")
    cell = Cell(op, node, run)
    states, outputs = cell.starts, []
    for time in range(length):
        output, states = cell.step(op.tensor(time), states)
        outputs.append(output)
    return [op.stack(outputs, 0).unsqueeze(1), *(state.unsqueeze(0) for state in states)]


def _looped(op: Ops, node: Node, run: CellOperands) -> list[Tensor]:
    cell, length = Cell(op, node, run), run.data.size(0)

    # The outputs are carried along and filled in, as compilers handle that better than scan outputs.
    def step(time: Tensor, carried: list[Tensor]) -> list[Tensor]:
        output, states = cell.step(time, carried[1:])
        return [op.ScatterND(carried[0], time.unsqueeze(0, 1), output.unsqueeze(0)), *states]

    empty = op.full([length, *cell.starts[0].shape], 0, run.data.dtype)
    outputs, *states = repeat(op, length, [empty, *cell.starts], step)
    return [outputs.unsqueeze(1), *(state.unsqueeze(0) for state in states)]


@definition(*_KINDS)
def recurrent_with_sized_states(op: Ops, node: Node) -> Results:
    """Reshape the initial states of a recurrent op to the sizes that its other operands give."""
    places = [place for place in (5, 6) if not node.lacks(place)]
    batch, (directions, _, hidden) = node.input(0).size(0 if node.get("layout") else 1), node.input(2).shape
    shape = [batch, directions, hidden] if node.get("layout") else [directions, batch, hidden]
    static = [size if isinstance(size, int) else None for size in shape]
    require(any(node.input(place).dims != static for place in places), "its states have those sizes already")
    operands = [
        one.reshape(*shape) if one is not None and place in places else one
        for place, one in enumerate(node.operands)
    ]
    return op.add(node.kind, operands, node.attributes, node.output_count)


@definition(*_KINDS)
def recurrent_as_forward(op: Ops, node: Node) -> Results:
    """Run each direction of a recurrent op as a forward one, with time as the first axis."""
    require(
        node.get("direction", "forward") != "forward" or node.get("layout"),
        "it runs forward, with time first, already",
    )
    return _by_direction(op, node, _forward_node)


@definition(*_KINDS)
def recurrent_unrolled(op: Ops, node: Node) -> Results:
    """Write out each step of a recurrent op."""
    return _by_direction(op, node, _unrolled)


@definition(*_KINDS)
def recurrent_as_loop(op: Ops, node: Node) -> Results:
    """Write a recurrent op as a Loop over its steps."""
    return _by_direction(op, node, _looped)
