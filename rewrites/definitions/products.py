"""Gemm, Einsum and Det."""

import string

from ..builder import require
from .ops import Node, Ops, definition
from .tensor import Size, Tensor, product

_ALIGNMENT, _WIDEST_VECTOR = 64, 16  # in elements
_MOST_DET_ROWS = 4  # each pair of rows takes a dozen nodes


@definition("Gemm")
def gemm_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write Gemm as MatMul and Add."""
    (left, right), bias = node.inputs(2), node.optional(2)
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    require(left.dtype.is_floating_point() or alpha == beta == 1, "it scales integers by alpha or beta")
    if node.get("transA"):
        left = left.transpose(1, 0)
    if node.get("transB"):
        right = right.transpose(1, 0)
    result = left @ right if alpha == 1 else (left @ right) * alpha
    if bias is None or beta == 0:
        return result
    return result + (bias if beta == 1 else bias * beta)


@definition("MatMul")
def matmul_with_aligned_weights(op: Ops, node: Node) -> Tensor:
    """Pad the weights of MatMul with columns of zeros to a multiple of 64, and cut those off its result."""
    left, right = node.inputs(2)
    require(right.rank == 2 and right.numbers is not None, "its second operand is no constant matrix")
    columns = right.static_size(1)
    require(columns > _ALIGNMENT and columns % _WIDEST_VECTOR, "its weights are narrow, or aligned already")
    return (left @ op.pad(right, 1, 0, -columns % _ALIGNMENT)).slice(-1, 0, columns)


@definition("Det")
def det_by_permutations(op: Ops, node: Node) -> Tensor:
    """Write the Det of small matrices as an elimination, with the rows swapped so that it stays accurate."""
    data = node.input(0).widened()
    size = data.static_size(-1)
    require(0 < size <= _MOST_DET_ROWS, "its matrices are empty or too large")
    rows, result = [data.slice(-2, row, 1) for row in range(size)], data.like(1)
    while rows:
        first, rest = rows[0], rows[1:]
        for position, row in enumerate(rest):
            swaps = op.Abs(row.slice(-1, 0, 1)) > op.Abs(first.slice(-1, 0, 1))
            first, rest[position] = op.where(swaps, row, first), op.where(swaps, first, row)
            result = op.where(swaps, 0 - result, result)
        pivot = first.slice(-1, 0, 1)
        result, divisor = result * pivot, op.where(~pivot.equals(0), pivot, 1)
        rows = [(row - row.slice(-1, 0, 1) / divisor * first).slice(-1, 1, len(rest)) for row in rest]
    return result.squeeze(-2, -1).cast(node.input(0).dtype)


@definition("Einsum")
def einsum_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write Einsum as Transposes, ReduceSums and MatMuls."""
    operands = node.inputs(len(node.operands))
    terms, wanted = _spell_out(node.get("equation"), [operand.rank for operand in operands])
    result, labels = _take_diagonals(op, operands[0], terms[0])
    for position in range(1, len(operands)):
        needed = wanted + "".join(terms[position + 1 :])
        factor, factor_labels = _take_diagonals(op, operands[position], terms[position])
        result, labels = _contract(op, result, labels, factor, factor_labels, needed)
    return _arrange(result, labels, wanted)


def _spell_out(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Return the labels of each operand and of the result, with digits in the place of an ellipsis."""
    left, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, longest = [], 0
    for term, rank in zip(left.split(","), ranks, strict=True):
        count = rank - len(term.replace("...", ""))
        require(count <= len(string.digits), "its ellipsis stands for too many dims")
        terms.append(term.replace("...", string.digits[:count][::-1]))
        longest = max(longest, count)
    if not arrow:
        wanted = "..." + "".join(
            sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        )
    return terms, wanted.replace("...", string.digits[:longest][::-1])


def _take_diagonals(op: Ops, data: Tensor, labels: str) -> tuple[Tensor, str]:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            data = data.move(labels.rindex(label), -1).move(labels.index(label), -1)
            size = data.size(-1)
            data = data.reshape(*data.shape[:-2], size * size).take(op.arange(size) * (size + 1), -1)
            before, _, after = labels.replace(label, "", 1).rpartition(label)
            labels = before + after + label
    return data, labels


def _arrange(data: Tensor, labels: str, wanted: str) -> Tensor:
    """Sum over the labels that are not wanted, and put the others in order."""
    data = data.sum(*(axis for axis, label in enumerate(labels) if label not in wanted))
    kept = [label for label in labels if label in wanted]
    return data.transpose(*(kept.index(label) for label in wanted))


def _broadcast(op: Ops, one: Size, other: Size) -> Size:
    if isinstance(one, int) or isinstance(other, int):
        return one if isinstance(one, int) else other
    return op.where(one.equals(1), other, one)


def _contract(
    op: Ops, left: Tensor, left_labels: str, right: Tensor, right_labels: str, needed: str
) -> tuple[Tensor, str]:
    shared = [label for label in left_labels if label in right_labels]
    batch = "".join(label for label in shared if label in needed)
    summed = "".join(label for label in shared if label not in needed)
    rows = "".join(label for label in left_labels if label in needed and label not in shared)
    columns = "".join(label for label in right_labels if label in needed and label not in shared)
    left = _arrange(left, left_labels, batch + rows + summed)
    right = _arrange(right, right_labels, batch + summed + columns)
    start = len(batch)
    row_sizes, left_depth = left.shape[start : start + len(rows)], left.shape[start + len(rows) :]
    right_depth, column_sizes = right.shape[start : start + len(summed)], right.shape[start + len(summed) :]
    # Einsum would broadcast a size of 1 along a summed label, and MatMul does not.
    require(
        [size == 1 for size in left_depth] == [size == 1 for size in right_depth],
        "it broadcasts along a dim that it sums",
    )
    if not all(isinstance(size, int) for size in (*left_depth, *right_depth)):
        pairs = zip(left_depth, right_depth, strict=True)
        left_depth = right_depth = [_broadcast(op, one, other) for one, other in pairs]
        left = left.expand(*left.shape[: start + len(rows)], *left_depth)
        right = right.expand(*right.shape[:start], *right_depth, *column_sizes)
    left = left.reshape(*left.shape[:start], product(row_sizes), product(left_depth))
    right = right.reshape(*right.shape[:start], product(right_depth), product(column_sizes))
    result = left @ right
    return result.reshape(*result.shape[:start], *row_sizes, *column_sizes), batch + rows + columns
