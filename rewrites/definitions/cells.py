"""One step of an RNN, a GRU or an LSTM."""

from dataclasses import dataclass

from ..builder import known, require
from .ops import INT64, Node, Ops, plus
from .tensor import Tensor

_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_NO_PARAMETER = "one of its activations lacks its alpha or beta"
_TAKE_BETA = {"HardSigmoid", "Affine", "ScaledTanh"}
_TAKE_ALPHA = {"LeakyRelu", "ThresholdedRelu", "Elu", *_TAKE_BETA}
_ACTIVATIONS = {"Relu", "Tanh", "Sigmoid", "Softsign", "Softplus", *_TAKE_ALPHA}


@dataclass(frozen=True)
class Activation:
    name: str
    alpha: float | None
    beta: float | None

    def apply(self, op: Ops, data: Tensor) -> Tensor:
        if self.name == "Affine":
            return data * known(self.alpha, _NO_PARAMETER) + known(self.beta, _NO_PARAMETER)
        if self.name == "ScaledTanh":
            return op.Tanh(data * known(self.beta, _NO_PARAMETER)) * known(self.alpha, _NO_PARAMETER)
        return op.add(self.name, [data], {"alpha": self.alpha, "beta": self.beta})[0]


def activations_of(node: Node, direction: int) -> list[Activation]:
    """Return one direction's activations. Each takes the next alpha and beta, if it has a use for them."""
    alphas, betas = iter(node.get("activation_alpha", [])), iter(node.get("activation_beta", []))
    activations = []
    for name in node.get("activations", _DEFAULTS[node.kind] * 2):
        require(name in _ACTIVATIONS, "one of its activations is not known")
        alpha = known(next(alphas, None), _NO_PARAMETER) if name in _TAKE_ALPHA else None
        beta = known(next(betas, None), _NO_PARAMETER) if name in _TAKE_BETA else None
        activations.append(Activation(name, alpha, beta))
    count = len(_DEFAULTS[node.kind])
    require(len(activations) >= (direction + 1) * count, "it lists too few activations")
    return activations[direction * count : (direction + 1) * count]


@dataclass(frozen=True)
class CellOperands:
    """The operands of a forward op with time as its first axis."""

    data: Tensor
    weights: Tensor
    recurrence: Tensor
    bias: Tensor | None
    lengths: Tensor | None
    starts: list[Tensor | None]
    peepholes: Tensor | None
    activations: list[Activation]


class Cell:
    """Its states are the hidden one and, for an LSTM, the memory. Each is [batch, width]."""

    def __init__(self, op: Ops, node: Node, run: CellOperands) -> None:
        self._op, self._node, self._run = op, node, run
        self._width = run.recurrence.size(2)
        self._recurrence = run.recurrence.squeeze(0).transpose(1, 0)
        self._inputs = run.data @ run.weights.squeeze(0).transpose(1, 0)
        self._bias = None
        if run.bias is not None:
            biases = run.bias.reshape(2, run.weights.size(1))
            self._inputs, self._bias = self._inputs + biases.take(0), biases.take(1)
        zeros = op.full([run.data.size(1), self._width], 0, run.data.dtype)
        self.starts = [zeros if start is None else start.squeeze(0) for start in run.starts]

    def step(self, time: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return the output and the next states. A sequence that has ended gives zeros and keeps its own."""
        given, recalled = self._inputs.take(time), plus(states[0] @ self._recurrence, self._bias)
        if self._node.kind == "LSTM":
            following = self._lstm(given + recalled, states[1])
        elif self._node.kind == "GRU":
            following = [self._gru(given, recalled, states[0])]
        else:
            following = [self._activate(0, given + recalled)]
        if self._run.lengths is None:
            return following[0], following
        is_running = (time < self._run.lengths.cast(INT64)).unsqueeze(1)
        kept = [self._op.where(is_running, new, old) for new, old in zip(following, states, strict=True)]
        return self._op.where(is_running, following[0], 0), kept

    def _gru(self, given: Tensor, recalled: Tensor, hidden: Tensor) -> Tensor:
        update = self._activate(0, self._gate(given, 0) + self._gate(recalled, 0))
        reset = self._activate(0, self._gate(given, 1) + self._gate(recalled, 1))
        if self._node.get("linear_before_reset"):
            remembered = reset * self._gate(recalled, 2)
        else:
            remembered = (reset * hidden) @ self._gate(self._recurrence, 2)
            if self._bias is not None:
                remembered += self._gate(self._bias, 2)
        return (1 - update) * self._activate(1, self._gate(given, 2) + remembered) + update * hidden

    def _lstm(self, gates: Tensor, memory: Tensor) -> list[Tensor]:
        admit = self._peeping_gate(gates, 0, memory)
        keep = 1 - admit if self._node.get("input_forget") else self._peeping_gate(gates, 2, memory)
        memory = keep * memory + admit * self._activate(1, self._gate(gates, 3))
        return [
            self._peeping_gate(gates, 1, memory) * self._run.activations[2].apply(self._op, memory),
            memory,
        ]

    def _peeping_gate(self, gates: Tensor, index: int, memory: Tensor) -> Tensor:
        gate = self._gate(gates, index)
        if self._run.peepholes is not None:
            gate += self._gate(self._run.peepholes, index) * memory
        return self._activate(0, gate)

    def _gate(self, gates: Tensor, index: int) -> Tensor:
        return gates.slice(-1, index * self._width, self._width)

    def _activate(self, index: int, gate: Tensor) -> Tensor:
        limit = self._node.get("clip")
        if limit is not None:
            gate = gate.clip(-limit, limit)
        return self._run.activations[index].apply(self._op, gate)
