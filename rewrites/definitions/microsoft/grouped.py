"""GroupQueryAttention."""

from ...builder import require
from ..indices import grid
from ..ops import INT64, MICROSOFT, Node, Ops, Results, contrib_definition
from ..tensor import Size, Tensor
from .heads import join_heads, rotate, scores_of, split_heads


def _query_key_value(node: Node) -> list[Tensor]:
    if not node.lacks(1):
        return node.inputs(3)
    packed, heads, shared = node.input(0), node.get("num_heads"), node.get("kv_num_heads")
    width = packed.static_size(2) // (heads + 2 * shared)
    spans = [(0, heads), (heads, shared), (heads + shared, shared)]
    return [packed.slice(2, first * width, count * width) for first, count in spans]


@contrib_definition("GroupQueryAttention")
def group_query_attention_unpacked(op: Ops, node: Node) -> Results:
    """Give GroupQueryAttention its query, key and value as three operands."""
    require(node.lacks(1, 2), "its query, key and value are not packed")
    operands = [*_query_key_value(node), *node.operands[3:]]
    return op.add(node.kind, operands, node.attributes, node.output_count, MICROSOFT)


@contrib_definition("GroupQueryAttention")
def group_query_attention_as_matmul(op: Ops, node: Node) -> Results:
    """Write GroupQueryAttention as MatMuls and a Softmax, with its rotation and its cache."""
    node.require_only(
        "num_heads kv_num_heads scale softcap local_window_size do_rotary rotary_interleaved smooth_softmax"
    )
    require(node.lacks(*range(12, len(node.operands))), "it has more than 12 operands")
    heads, shared = node.get("num_heads"), node.get("kv_num_heads")
    query, key, value = map(split_heads, _query_key_value(node), (heads, shared, shared))
    length, total = query.size(2), node.input(6).reshape().cast(INT64)
    ends = node.input(5).cast(INT64).reshape(query.size(0), 1) + 1
    # A first prompt has no past, and may be padded at its end.
    is_first = total.equals(length)
    starts = op.where(~is_first, ends - length, 0)
    positions = starts + op.arange(length)
    if node.get("do_rotary"):
        angles = positions
        if not node.lacks(9):
            given = node.input(9)
            angles = op.where(is_first, given.flatten().take(0) + op.arange(length), given)
        tables = node.input(7).take(angles), node.input(8).take(angles)
        query, key = (rotate(op, each, *tables, node.get("rotary_interleaved")) for each in (query, key))

    capacity = node.declared_size(2, output=1) or total.at_least(
        0 if node.lacks(3) else node.input(3).size(2)
    )
    key = _updated_cache(op, node.optional(3), key, starts, capacity)
    value = _updated_cache(op, node.optional(4), value, starts, capacity)
    owners = op.arange(heads) // (heads // shared)
    weights = _weights(op, node, scores_of(node, query, key.take(owners, 1)), positions, ends)
    return [join_heads(weights.cast(value.dtype) @ value.take(owners, 1)), key, value]


def _updated_cache(op: Ops, past: Tensor | None, new: Tensor, starts: Tensor, capacity: Size) -> Tensor:
    """Return each sequence's past up to its start, then its new entries, then zeros."""
    batch, heads, length, width = new.shape
    slot, kept = op.arange(capacity), 0 if past is None else past.size(2)
    entries = new if past is None else op.concat([past, new], 2)
    source = op.where(slot < starts, slot, slot - starts + kept).at_most(kept + length - 1)
    sequence, head, _ = grid(op, [batch, heads, 1])
    rows = (sequence * heads + head) * (kept + length) + source.unsqueeze(1)
    cache = entries.reshape(batch * heads * (kept + length), width).take(rows)
    cache = op.where((slot < starts + length).unsqueeze(1, 3), cache, 0)
    return cache.with_shape([batch, heads, capacity, width])


def _weights(op: Ops, node: Node, scores: Tensor, positions: Tensor, ends: Tensor) -> Tensor:
    cap, window, capacity = node.get("softcap", 0.0), node.get("local_window_size", -1), scores.size(3)
    if cap > 0:
        scores = op.Tanh(scores / cap) * cap
    if not node.lacks(10):
        bias = node.input(10).widened()
        scores += op.pad(bias, 3, 0, capacity - bias.size(3))
    slot, own = op.arange(capacity), positions.unsqueeze(1, 3)
    is_visible = ~(slot > own) & (slot < ends.along(0, 4))
    if window >= 0:
        is_visible &= slot > own - window
    scores = op.where(is_visible, scores, scores.dtype.min)
    if node.lacks(11) and node.get("smooth_softmax") != 1:
        return op.Softmax(scores, axis=-1)
    # A sink is one more score, whose share of the attention goes to no value.
    sink = scores.like(0) if node.lacks(11) else node.input(11).widened().along(1, 4)
    largest = scores.reduce("ReduceMax", 3, keepdims=1).at_least(sink)
    powers = op.Exp(scores - largest)
    return powers / (powers.sum(3, keepdims=1) + op.Exp(sink - largest))
