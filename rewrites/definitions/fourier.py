"""DFT and STFT."""

import math

import onnx_ir as ir

from ..builder import require
from .limits import require_affordable
from .ops import Node, Ops, definition
from .tensor import Size, Tensor


def _waves(op: Ops, inputs: Size, outputs: Size, length: Size, dtype: ir.DataType) -> tuple[Tensor, Tensor]:
    """Return the cosines and the sines of a transform, as matrices of [inputs, outputs]."""
    require_affordable([inputs, outputs])
    # Whole turns are taken off in integers, which keeps the angles exact.
    phases = op.arange(inputs).unsqueeze(1) * op.arange(outputs) % length
    angles = phases.cast(dtype) / op.tensor(length, dtype) * (2 * math.pi)
    # At half a turn the sine must be zero itself, as the sign of a tiny one would flip a phase by 2 pi.
    return op.Cos(angles), op.where(~(phases * 2).equals(length), op.Sin(angles), 0)


def _transform(op: Ops, signal: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Multiply [..., samples, 1 or 2] by cosines + i * sines. The last axis holds the complex parts."""
    real = signal.take(0, -1)
    if signal.static_size(-1) == 1:
        return op.stack([real @ cosines, real @ sines], -1)
    imaginary = signal.take(1, -1)
    return op.stack([real @ cosines - imaginary @ sines, real @ sines + imaginary @ cosines], -1)


@definition("DFT")
def dft_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write DFT as a MatMul with its cosines and sines."""
    axis = (node.integers(2) or [node.get("axis", 1 if op.opset < 20 else -2)])[0]
    signal, given = node.input(0).widened().move(axis, -2), node.optional(1)
    is_inverse, is_half = node.get("inverse"), node.get("onesided")
    samples = signal.size(-2)
    length = 2 * (samples - 1) if is_inverse and is_half else samples
    if given is not None:
        length = given.as_size()
    inputs = length // 2 + 1 if is_half and is_inverse else length
    outputs = length // 2 + 1 if is_half and not is_inverse else length
    if inputs is not samples:
        signal = op.pad_or_cut(signal, -2, 0, inputs - samples)
    cosines, sines = _waves(op, inputs, outputs, length, signal.dtype)
    if not is_inverse:
        result = _transform(op, signal, cosines, 0 - sines)
    elif is_half:
        # Every bin stands for its mirror image too, except those that are their own.
        copies = (op.arange(inputs) * 2 % length > 0).cast(signal.dtype) + 1
        result = _transform(op, signal * copies.unsqueeze(1), cosines, sines).slice(-1, 0, 1)
    else:
        result = _transform(op, signal, cosines, sines)
    if is_inverse:
        result /= op.tensor(length, signal.dtype)
    return result.move(-2, axis).cast(node.input(0).dtype)


def _stft_parts(op: Ops, node: Node) -> tuple[Tensor, Size, Tensor, Tensor]:
    """Return the signal, the step, and the cosines and sines with the window in them."""
    signal, window = node.input(0).widened(), node.optional(2)
    if signal.rank == 2:
        signal = signal.unsqueeze(2)
    length = node.input(3).as_size() if window is None else window.size(0)
    bins = length // 2 + 1 if node.get("onesided", 1) else length
    cosines, sines = _waves(op, length, bins, length, signal.dtype)
    if window is not None:
        weights = window.widened().unsqueeze(1)
        cosines, sines = cosines * weights, sines * weights
    return signal, node.input(1).as_size(), cosines, 0 - sines


@definition("STFT")
def stft_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write STFT as a Gather of its frames, and a MatMul with its cosines and sines."""
    signal, step, cosines, sines = _stft_parts(op, node)
    length = cosines.size(0)
    count = node.declared_size(1) or (signal.size(1) - length) // step + 1
    frames = signal.take((op.arange(count) * step).unsqueeze(1) + op.arange(length), 1)
    return _transform(op, frames, cosines, sines).cast(node.input(0).dtype)


@definition("STFT")
def stft_as_conv(op: Ops, node: Node) -> Tensor:
    """Write the STFT of a real signal as a strided Conv with its cosines and one with its sines."""
    signal, step, cosines, sines = _stft_parts(op, node)
    require(
        isinstance(step, int) and signal.dims[2] == 1 and None not in cosines.dims,
        "its signal may be complex, or its step or frame length is dynamic",
    )
    parts = []
    for waves in (cosines, sines):
        filters = waves.transpose(1, 0).unsqueeze(1)
        parts.append(op.Conv(signal.move(2, 1), filters, strides=[step]).move(1, 2))
    return op.stack(parts, -1).cast(node.input(0).dtype)
