"""Where the sliding windows of pooling and convolution lie."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..builder import require
from .ops import Node, Ops, larger
from .tensor import Size, Tensor


@dataclass(frozen=True)
class Window:
    """The windows along one axis."""

    axis: int
    size: Size  # of the input
    kernel: int
    stride: int
    dilation: int
    before: Size
    after: Size
    rounds_up: bool = False

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> Size:
        return (self.before + self.size + self.reach - self.span) // self.stride + 1

    @property
    def reach(self) -> Size:
        """The padding at the end that holds all windows. With `ceil_mode` the last may overhang `after`."""
        if not self.rounds_up:
            return self.after
        assert isinstance(self.after, int)  # only SAME padding can be dynamic, and it never rounds up
        return min(self.after + self.stride, self.span) - 1  # no window starts in the padding

    def positions(self, op: Ops) -> Tensor:
        """Return the input's index for each window and tap. Those outside the input are padding."""
        starts = op.arange(self.count) * self.stride - self.before
        return starts.unsqueeze(1) + op.arange(self.kernel) * self.dilation


def windows_of(node: Node, sizes: Sequence[Size], kernel: Sequence[int]) -> list[Window]:
    rank, mode = len(kernel), node.get("auto_pad", "NOTSET")
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    pads = node.get("pads", [0] * 2 * rank)
    rounds_up = bool(node.get("ceil_mode")) and not mode.startswith("SAME")
    require(not (rounds_up and mode == "VALID"), "runtimes differ on ceil_mode with auto_pad VALID")
    windows = []
    for axis, (size, taps, stride, dilation) in enumerate(
        zip(sizes, kernel, strides, dilations, strict=True)
    ):
        before, after = pads[axis], pads[axis + rank]
        if mode.startswith("SAME"):
            remainder = 0 if stride == 1 else (size - 1) % stride
            total = larger((taps - 1) * dilation - remainder, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        windows.append(Window(axis + 2, size, taps, stride, dilation, before, after, rounds_up))
    return windows


def padded(op: Ops, data: Tensor, windows: Sequence[Window]) -> Tensor:
    for window in windows:
        data = op.pad(data, window.axis, window.before, window.reach)
    return data


def taps_of(op: Ops, data: Tensor, window: Window) -> Tensor:
    """Replace the window's axis by two, for the windows and their taps. Padding reads as zero."""
    return padded(op, data, [window]).take(window.positions(op) + window.before, window.axis)
