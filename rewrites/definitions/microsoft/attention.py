"""Attention, MultiHeadAttention and RotaryEmbedding."""

from ...builder import require
from ..indices import grid
from ..ops import INT64, Node, Ops, Results, contrib_definition, plus
from ..tensor import Size, Tensor
from .heads import join_heads, rotate, scores_of, split_heads


@contrib_definition("RotaryEmbedding")
def rotary_embedding_as_arithmetic(op: Ops, node: Node) -> Tensor:
    """Write RotaryEmbedding as Gathers of its angles, and arithmetic."""
    node.require_only("interleaved is_packed_batching num_heads rotary_embedding_dim scale")
    require(not node.get("is_packed_batching") and node.get("scale", 1.0) == 1, "it is packed or scaled")
    data, positions, cosines, sines = node.inputs(4)
    pairs = node.get("rotary_embedding_dim", 0) // 2 or cosines.static_size(1)
    heads = data
    if data.rank == 3:
        heads = split_heads(data, node.get("num_heads") or data.static_size(2) // (2 * pairs))
    if positions.rank < 2:
        positions = (positions.reshape() + op.arange(heads.size(2))).unsqueeze(0)
    cosines, sines = (table.slice(1, 0, pairs).take(positions) for table in (cosines, sines))
    turned = rotate(op, heads, cosines, sines, node.get("interleaved"))
    return join_heads(turned) if data.rank == 3 else turned


def _attend(
    op: Ops, node: Node, heads: list[Tensor], past: Size, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    """The first `past` keys come from a cache. In causal attention, query 0 lines up with the next one."""
    query, key, value = heads
    scores = plus(scores_of(node, query, key), None if bias is None else bias.widened())
    row, column = grid(op, [query.size(2), key.size(2)])
    if mask is not None:
        hidden = scores + node.get("mask_filter_value", -10000.0)
        scores = op.where(_visible(op, mask, query, column), scores, hidden)
    if node.get("unidirectional"):
        sees_all = row.equals(query.size(2) - 1)  # in ONNX Runtime the last query does, whatever the lengths
        scores = op.where(~(column > row + past) | sees_all, scores, scores.dtype.min)
    return join_heads(op.Softmax(scores, axis=-1).cast(value.dtype) @ value)


def _visible(op: Ops, mask: Tensor, query: Tensor, column: Tensor) -> Tensor:
    """Return which keys a mask shows, shaped like the scores."""
    if mask.rank == 2:
        return (mask > 0).unsqueeze(1, 2)
    if mask.rank == 3:
        return (mask > 0).unsqueeze(1)
    require(mask.rank == 1, "its mask has a rank other than 1, 2 or 3")
    # It holds where each sequence ends, and may go on with where each starts.
    batch, bounds = query.size(0), mask.cast(INT64)
    if mask.dims[0] is not None and isinstance(batch, int):
        require(mask.dims[0] in (batch, 2 * batch), "its mask is not a list of ends, or of ends and starts")
    padded = op.pad(bounds, 0, 0, batch)
    ends, starts = padded.slice(0, 0, batch), padded.slice(0, batch, batch)
    return (column < ends.along(0, 4)) & ~(column < starts.along(0, 4))


@contrib_definition("MultiHeadAttention")
def multi_head_attention_as_matmul(op: Ops, node: Node) -> Results:
    """Write MultiHeadAttention as MatMuls and a Softmax."""
    node.require_only("num_heads scale mask_filter_value unidirectional")
    require(node.lacks(8, 9), "it shares the buffer of its cache")
    require(node.input(0).rank == 3, "its query is packed")
    operands, bias = node.inputs(3), node.optional(3)
    require(
        all(each.rank == 3 for each in operands) or (bias is None and node.lacks(6)),
        "its key and value come as heads, with a bias or a cache",
    )
    heads = []
    for index, operand in enumerate(operands):
        if bias is not None:
            operand += bias.slice(0, index * operands[0].size(2), operand.size(2))
        heads.append(split_heads(operand, node.get("num_heads")) if operand.rank == 3 else operand)
    if not node.lacks(6):
        heads[1:] = op.concat([node.input(6), heads[1]], 2), op.concat([node.input(7), heads[2]], 2)
    past = 0 if node.lacks(6) else node.input(6).size(2)
    return [_attend(op, node, heads, past, node.optional(4), node.optional(5)), *heads[1:]]


@contrib_definition("Attention")
def attention_as_matmul(op: Ops, node: Node) -> Results:
    """Write the Attention that projects its own input as MatMuls and a Softmax."""
    unused = "do_rotary rotary_embedding_dim past_present_share_buffer"
    node.require_only(f"num_heads scale mask_filter_value unidirectional qkv_hidden_sizes {unused}")
    require(not any(node.get(name) for name in unused.split()), "it rotates its heads, or shares its cache")
    (data, weights), past = node.inputs(2), node.optional(4)
    projected = plus(data @ weights, node.optional(2))
    sizes = node.get("qkv_hidden_sizes") or [weights.static_size(1) // 3] * 3
    heads = []
    for index, size in enumerate(sizes):
        heads.append(split_heads(projected.slice(2, sum(sizes[:index]), size), node.get("num_heads")))
    if past is not None:
        heads[1:] = op.concat([past.take(0), heads[1]], 2), op.concat([past.take(1), heads[2]], 2)
    present = op.stack(heads[1:], 0) if node.is_used(1) else None
    cached = 0 if past is None else past.size(3)
    return [_attend(op, node, heads, cached, node.optional(3), node.optional(5)), present]
