"""Compare each distinct op that a rewrite changes, alone, with its replacement on the reference.

A whole model's samples reach neither every branch nor the numbers on which a formula breaks down.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reducer.core import Array, Case, Op, Program, arrays, edits
from reducer.core.arrays import is_nan
from reducer.core.editing import EditFailed, editing
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.core.repairs import NotApplicable
from reducer.core.sizes import unfeedable
from reducer.inputs import legality
from reducer.inputs.guessing import guess_inputs
from reducer.numerics.judge import Judge
from reducer.numerics.opinions import seconders
from reducer.numerics.tolerance import Tolerance, distances, largest
from reducer.repairs.hard_inputs import HardInput, hard_inputs
from reducer.repairs.parts import brought_out
from reducer.system.process import Cancel

_MOST_ELEMENTS = 30_000_000  # in all the inputs for one op
_SHAKE, _SHAKEN_RUNS = 2**-19, 8  # 16 units in the last place, as a long sum of products may be off

Rewriter = Callable[[Program], Program]  # or it raises NotApplicable
Outputs = Sequence[Array]


@dataclass(frozen=True)
class OpRecord:
    """What was compared. Each count is of distinct ops."""

    compared: int = 0
    inputs: int = 0  # the sets of inputs that those were compared on
    unchecked: int = 0  # no reference runs them alone, or the rewrite needs their neighbours
    objection: str | None = None

    def __add__(self, other: OpRecord) -> OpRecord:
        counts = self.compared + other.compared, self.inputs + other.inputs, self.unchecked + other.unchecked
        return OpRecord(*counts, self.objection or other.objection)


class OpChecker:
    def __init__(self, judge: Judge) -> None:
        self._judge = replace(judge, tolerance=Tolerance(), reports_noise=False)
        self._known: dict[object, OpRecord] = {}

    def check(self, name: str, change: Rewriter, before: Case, after: Program, cancel: Cancel) -> OpRecord:
        """`change`, which goes by `name`, has made `after`. `before` may have a sample's inputs."""
        ops = {(name, _identity(before.program, after, op)): op for op in _changed(before.program, after)}
        new = [op for key, op in ops.items() if key not in self._known]
        real, record = self._recorded(before, new, cancel), OpRecord()
        for key, op in ops.items():
            if key not in self._known:
                self._known[key] = self._check_op(change, before.program, op, real, cancel)
            record += self._known[key]
            if record.objection:
                break
        return record

    def _recorded(self, case: Case, ops: Sequence[Op], cancel: Cancel) -> Values:
        """Return what the ops read and give in a run of the whole. That shows sizes and integers that fit."""
        graph = case.graph
        main = (op for op in ops if graph.bodies[op.body].open)
        values = (graph.values.get(name) for op in main for name in (*graph.reads(op), *op.outputs))
        names = [one.name for one in values if one and one.producer and graph.bodies[one.body].open]
        if names and not case.missing_inputs:
            for interpreter in self._judge.interpreters[:1]:
                with contextlib.suppress(Unrunnable):
                    seen = interpreter.values(case.program, list(dict.fromkeys(names)), [case.inputs], cancel)
                    return {**case.inputs, **seen[0]}
        return dict(case.inputs)

    def _check_op(self, change: Rewriter, program: Program, op: Op, real: Values, cancel: Cancel) -> OpRecord:
        alone = _alone(program, op, real)
        if alone is None or unfeedable(alone.graph):
            return OpRecord(unchecked=1)
        try:
            replacement = change(alone)
        except NotApplicable:
            return OpRecord(unchecked=1)
        inputs = {value.name: real[value.name] for value in alone.graph.inputs if value.name in real}
        record = self.compare(Case(alone, (), inputs, needs_execution=True), replacement, cancel)
        return replace(record, objection=record.objection and f"{op.label or op.kind} {record.objection}")

    def compare(self, original: Case, replacement: Program, cancel: Cancel) -> OpRecord:
        """Compare two small programs on hard inputs."""
        if original.program.random_ops:
            return OpRecord(unchecked=1)
        interpreters = self._judge.interpreters
        for position, interpreter in enumerate(interpreters):
            with contextlib.suppress(Unrunnable):
                case = guess_inputs(original, interpreter, {}, self._judge.seed, cancel, grow=False).case
                hard = list(_affordable(hard_inputs(case, self._judge.seed)))
                wanted = _runs([interpreter], case.program, hard, cancel)
                ran = zip(hard, wanted, strict=True)
                valid = [(one, want) for one, want in ran if want and _is_valid(one, want)]
                if valid:
                    judge = replace(self._judge, interpreters=interpreters[position:])
                    return _compared(judge, case, replacement, valid, cancel)
        return OpRecord(unchecked=1)


def _compared(
    judge: Judge, case: Case, new: Program, valid: Sequence[tuple[HardInput, Outputs]], cancel: Cancel
) -> OpRecord:
    runs = _runs(judge.interpreters, new, [hard for hard, _ in valid], cancel)
    ordinary = replace(case, inputs=valid[0][0].inputs)
    for (hard, want), got in zip(valid, runs, strict=True):
        fed = replace(case, inputs=hard.inputs)
        judgement = got and judge.compare(fed, want, got, cancel)
        if judgement and not judgement.is_wrong:
            continue
        if hard.standing != "sure":
            second = next(seconders(judge, ordinary, judge.interpreters[0], cancel), None)
            is_invalid = legality.contradiction(fed, dict(zip(case.graph.outputs, want, strict=True)))
            is_open = (
                _is_open(judge, second, fed, new, want, cancel) if second else hard.standing == "doubtful"
            )
            if is_invalid or is_open or (got and _is_ill_conditioned(judge, fed, want, got, cancel)):
                continue
        difference = judgement.difference if judgement else None
        outcome = f"its result {difference.summary}" if difference else "its run fails"
        return OpRecord(objection=f"is not the same on {hard.name}: {outcome}")
    return OpRecord(compared=1, inputs=len(valid))


def _is_valid(hard: HardInput, outputs: Outputs) -> bool:
    """An op that makes NaN of an infinity is not meant for one."""
    has_infinity = any(arrays.is_float(one) and np.isinf(one).any() for one in hard.inputs.values())
    return not (has_infinity and any(is_nan(one).any() for one in outputs))


def _is_open(
    judge: Judge, second: Interpreter, case: Case, new: Program, want: Outputs, cancel: Cancel
) -> bool:
    """Return whether a second reference shows that a difference comes from how the first one works."""
    try:
        theirs = second.outputs(case, cancel)
    except Unrunnable:
        return True
    alike = (pair for pair in zip(want, theirs, strict=True) if pair[0].shape == pair[1].shape)
    if any(np.isinf(distances(*pair)).any() for pair in alike):
        return False  # it follows a formula that overflows, as the replacement may
    with contextlib.suppress(Unrunnable):
        replaced = second.outputs(replace(case, program=new), cancel)
        if not judge.compare(case, theirs, replaced, cancel).is_wrong:
            return True
    return judge.compare(case, want, theirs, cancel).is_wrong


def _is_ill_conditioned(judge: Judge, case: Case, want: Outputs, got: Outputs, cancel: Cancel) -> bool:
    """Return whether the op's own result moves as far when the last digits of its operands do.

    With scores of a million, rounding decides which key an attention takes, and in other rows each time.
    """
    random = np.random.default_rng(judge.seed)

    def shaken(array: Array) -> Array:
        factors = 1 + random.uniform(-_SHAKE, _SHAKE, array.shape)
        return np.asarray(array * factors).astype(array.dtype) if array.dtype == np.float32 else array

    def furthest(run: Outputs) -> float:
        pairs = zip(want, run, strict=True)
        return max(
            largest(distances(one, other)) if one.shape == other.shape else np.inf for one, other in pairs
        )

    feeds = [{name: shaken(array) for name, array in case.inputs.items()} for _ in range(_SHAKEN_RUNS)]
    runs = _runs(judge.interpreters[:1], case.program, [HardInput("", feed) for feed in feeds], cancel)
    return any(furthest(got) / 2 <= furthest(run) < np.inf for run in runs if run)


def _runs(
    interpreters: Sequence[Interpreter], program: Program, hard: Sequence[HardInput], cancel: Cancel
) -> list[list[Array] | None]:
    """Return the outputs on the first interpreter that loads the program, or raise Unrunnable."""
    interpreter, *others = interpreters
    try:
        return interpreter.outputs_of_each(program, [one.inputs for one in hard], cancel)
    except Unrunnable as error:
        if error.at_load and others:
            return _runs(others, program, hard, cancel)
        if error.at_load:
            raise
    # One of the inputs has taken the whole process with it.
    return [None] if len(hard) == 1 else [_runs(interpreters, program, [one], cancel)[0] for one in hard]


def _affordable(hard: Iterator[HardInput]) -> Iterator[HardInput]:
    elements = 0
    for one in hard:
        yield one
        elements += sum(array.size for array in one.inputs.values())
        if elements > _MOST_ELEMENTS:
            return


def _changed(before: Program, after: Program) -> Iterator[Op]:
    """Yield the changed ops that work on run-time numbers. A run of the whole shows the others."""
    graph, now = before.graph, after.graph.ops
    given = (value.name for value in graph.values.values() if value.role in ("input", "parameter"))
    from_inputs = graph.from_numbers(given)
    for op in graph.ops.values():
        if from_inputs.isdisjoint(op.outputs) or not graph.bodies[graph.outermost(op).body].open:
            continue
        if (
            op.id not in now
            or op.inputs != now[op.id].inputs
            or before.spelling(op.id) != after.spelling(op.id)
        ):
            yield op


def _identity(before: Program, after: Program, op: Op) -> tuple[object, ...]:
    """Sizes do not set an op apart if it stays the same kind of op, as most do at another opset."""
    stays = op.id in after.graph.ops and after.graph.ops[op.id].kind == op.kind
    operands: list[object] = []
    for name in op.inputs:
        type_ = before.graph.type_of(name)
        numbers = before.constant(name) if type_ and not type_.is_data else None
        operands.append(type_ and ((type_.dtype, len(type_.dims or ())) if stays else type_.outline))
        operands.append(None if numbers is None else numbers.tobytes())
    return before.spelling(op.id), len(op.outputs), *operands


def _alone(program: Program, op: Op, real: Mapping[str, Array]) -> Program | None:
    """Return a program of this one op. One inside a body is first brought out of it."""
    with contextlib.suppress(EditFailed), editing():
        if found := brought_out(program, op):
            return found[0].apply([edits.Keep(frozenset([found[1].id]))], lambda *_, **__: real)
    return None
