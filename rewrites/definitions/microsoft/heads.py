"""What the attention ops share. Tensors with heads are [batch, heads, sequence, width]."""

import math

from ..ops import Node, Ops
from ..tensor import Size, Tensor


def split_heads(data: Tensor, heads: Size) -> Tensor:
    batch, length, hidden = data.shape
    return data.reshape(batch, length, heads, hidden // heads).move(2, 1)


def join_heads(data: Tensor) -> Tensor:
    batch, heads, length, width = data.shape
    return data.move(1, 2).reshape(batch, length, heads * width)


def scores_of(node: Node, query: Tensor, key: Tensor) -> Tensor:
    scale = node.get("scale") or 1 / math.sqrt(query.static_size(-1))
    return (query.widened() @ key.widened().move(-1, -2)) * scale


def rotate(op: Ops, data: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: bool) -> Tensor:
    """Turn pairs at the start of each head by angles of [batch, sequence, pairs]."""
    pairs = cosines.static_size(-1)
    cosines, sines = cosines.unsqueeze(1), sines.unsqueeze(1)
    if is_interleaved:
        x, y = data.take(op.arange(pairs) * 2, 3), data.take(op.arange(pairs) * 2 + 1, 3)
    else:
        x, y = data.slice(3, 0, pairs), data.slice(3, pairs, pairs)
    turned = op.concat([x * cosines - y * sines, x * sines + y * cosines], 3)
    if is_interleaved:
        turned = turned.take(op.arange(2 * pairs).reshape(2, pairs).transpose(1, 0).flatten(), 3)
    if data.dims[3] == 2 * pairs:
        return turned
    return op.concat([turned, data.slice(3, 2 * pairs, data.size(3) - 2 * pairs)], 3)
