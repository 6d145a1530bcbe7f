"""Values for the inputs that cutting a program creates: recorded from a reference run, or else generated."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from reducer.core import Array, Case, can_generate, sizes_of
from reducer.core.program import Observe
from reducer.core.reference import Interpreter, Reference, Unrunnable, Values
from reducer.core.sizes import shape_of
from reducer.inputs import legality
from reducer.inputs.guessing import guess_inputs, has_choices, objection_to_run, with_generated
from reducer.inputs.recorder import Recorder
from reducer.system.process import Cancel

# Up to here a run costs less than the probe that it vouches for. Larger candidates mostly come from deleting
# nodes and taking out weights, which leaves a program runnable.
_VALIDATED_NODES = 300
_VALIDATED_INPUTS = 1000
_FEW_NODES = 12  # past this, a search for other inputs costs several probes
_VALIDATED_BYTES = 20_000_000
_VALIDATED_ELEMENTS = 200_000_000  # of the inputs, among which may be a language model's embedding table


class InputProvider:
    """Several threads may ask at once. What it remembers only saves runs, and never changes an answer."""

    def __init__(
        self,
        interpreters: Sequence[Interpreter],
        original: Case,
        seed: int,
        dims: Mapping[str, int],
        reference: Reference | None = None,
    ) -> None:
        """`reference` records the values of a format that has no interpreter."""
        self._recorder = Recorder(reference) if reference and not interpreters else None
        self._interpreters = interpreters
        self._original = original
        self._seed = seed
        self._dims = dims
        self._shapes: dict[tuple[str, str], Array | None] = {}  # by case and value
        self._guesses: dict[tuple[str, str, bool], Case | None] = {}  # by program, interpreter and effort
        self._loading: dict[str, bool] = {}  # by program
        self._running: dict[str, bool] = {}  # by program
        self._failed_runs: set[tuple[frozenset[str], bool]] = set()  # of the original, by what was asked

    def provide(self, case: Case, parent: Case, cancel: Cancel) -> Case:
        """Return the case with all its inputs. Each cut value is what it was in the parent."""
        recorded = self._record(parent, case.missing_inputs, cancel)
        return with_generated(replace(case, inputs={**case.inputs, **recorded}), self._seed, self._dims)

    def validate(self, case: Case, parent: Case, cancel: Cancel) -> Case | None:
        """Return the case with inputs on which a reference runs it, for a failure that needs no run.

        Return None if the reference that runs the parent has none: the candidate is then not legal.
        """
        if not all(map(can_generate, case.graph.inputs)) and case.program.nodes <= _VALIDATED_NODES:
            return case if self._loads(case, cancel) or not self._loads(parent, cancel) else None
        if case.ran or not self._is_small(case):
            return case
        for interpreter in self._interpreters:
            if found := self._with_valid_inputs(case, parent, interpreter, cancel):
                return replace(found, ran=interpreter.name)
            if parent.ran == interpreter.name or (not parent.ran and self._runs(parent, interpreter, cancel)):
                return None
        # No run vouches for it. It may still do without some ops, if those that are left get what they got.
        if not self._loads(parent if self._is_small(parent) else self._original, cancel):
            return case
        return case if legality.keeps_operands(case, parent) and self._loads(case, cancel) else None

    def _loads(self, case: Case, cancel: Cancel) -> bool:
        """With inputs that we cannot make or guess, this is all that a reference can check."""
        key = case.program.digest
        if key not in self._loading:
            loads = False
            for interpreter in self._interpreters[:1]:
                with contextlib.suppress(Unrunnable):
                    loads = interpreter.try_feeds(case.program, case.graph.outputs, [], cancel) == []
            self._loading[key] = loads
        return self._loading[key]

    def with_witness(self, case: Case, cancel: Cancel) -> Case:
        """Return the case with the user's inputs for the original, if a reference runs it on those."""
        given = replace(case, inputs=self._original.inputs)
        if case.needs_execution or not given.inputs or given.missing_inputs or not self._is_small(case):
            return case
        names = (one.name for one in self._interpreters if self._accepted(given, one, cancel))
        return next((replace(given, ran=name) for name in names), case)

    def _accepted(self, case: Case, interpreter: Interpreter, cancel: Cancel) -> Case | None:
        return None if objection_to_run(case, interpreter, cancel) else case

    def witness(self, case: Case, cancel: Cancel) -> str | None:
        """Return the first reference's name, if it runs the program. The others check too little."""
        if not self._interpreters:
            return None
        first = self._interpreters[0]
        if case.ran == first.name:
            return first.name
        is_fed = not case.missing_inputs and self._accepted(case, first, cancel)
        can_guess = all(map(can_generate, case.graph.inputs))
        return first.name if is_fed or (can_guess and self._guessed(case, first, cancel)) else None

    def is_vouched_for(self, case: Case, cancel: Cancel) -> bool:
        """Return whether a program of our own making is known to be legal, as far as its format can tell."""
        return not self._interpreters or self.witness(case, cancel) is not None

    def rejection(self, case: Case, cancel: Cancel) -> str | None:
        """Return why the first reference calls a program invalid, where no choice of inputs is to blame."""
        if case.ran or not self._interpreters or not self._is_small(case):
            return None
        bare = replace(case, inputs={})
        if any(self._guessed(bare, interpreter, cancel) for interpreter in self._interpreters):
            return None
        try:
            guess = guess_inputs(bare, self._interpreters[0], {}, self._seed, cancel)
        except Unrunnable as error:
            return str(error) if error.invalid else None
        return None if has_choices(bare, {}) else guess.rejection

    def _with_valid_inputs(
        self, case: Case, parent: Case, interpreter: Interpreter, cancel: Cancel
    ) -> Case | None:
        """The cheap attempts come first."""
        if parent.ran and (
            carried := self._accepted(self.provide(case, parent, cancel), interpreter, cancel)
        ):
            return carried
        # The parent's inputs were large enough, so larger ones will not mend broken wiring.
        grow = not parent.ran or not set(case.graph.inputs) <= set(parent.graph.inputs)
        if not grow and _FEW_NODES < case.program.nodes < parent.program.nodes:
            return None
        if not parent.ran and self._is_small(parent) and not self._runs(parent, interpreter, cancel):
            grow = False  # they have not helped the parent
        if guessed := self._guessed(case, interpreter, cancel, grow):
            return guessed
        if parent.ran or not has_choices(replace(case, inputs={}), {}):
            return None
        return self._as_in_original(case, interpreter, cancel)

    def _as_in_original(self, case: Case, interpreter: Interpreter, cancel: Cancel) -> Case | None:
        """Return the case with the values that its inputs have in the original, if it runs on those."""
        recorded = self._record_original([value.name for value in case.graph.inputs], cancel)
        return self._accepted(
            with_generated(replace(case, inputs=recorded), self._seed, self._dims), interpreter, cancel
        )

    def _runs(self, case: Case, interpreter: Interpreter, cancel: Cancel) -> bool:
        """The original answers for a large case. Only the first interpreter is fast enough for that.

        A case not far above the limit is run too. If an edit has broken it while it was too large to check,
        none of its smaller candidates can run, and to ask that of them would end the search at the limit.
        """
        if self._is_small(case):
            return self._guessed(case, interpreter, cancel) is not None
        if interpreter is not self._interpreters[0] or self._fed_original(cancel) is None:
            return False
        key = case.program.digest
        if key not in self._running and self._is_small(case, 2 * _VALIDATED_NODES):
            fed = self._guessed(case, interpreter, cancel) or self._as_in_original(case, interpreter, cancel)
            self._running[key] = fed is not None
        return self._running.get(key, True)

    def _guessed(
        self, case: Case, interpreter: Interpreter, cancel: Cancel, grow: bool = True
    ) -> Case | None:
        key = case.program.digest, interpreter.name, grow
        if key not in self._guesses:
            found = None
            with contextlib.suppress(Unrunnable):
                bare = replace(case, inputs={})
                guess = guess_inputs(bare, interpreter, self._dims, self._seed, cancel, grow)
                found = None if guess.rejection else guess.case
            if found is None or case.program is self._original.program:  # others would only hold memory
                self._guesses[key] = found
            return found
        known = self._guesses[key]
        return known and replace(case, inputs=known.inputs)

    def _fed_original(self, cancel: Cancel) -> Case | None:
        if self._original.needs_execution:
            return self._original
        can_run = self._interpreters and all(map(can_generate, self._original.graph.inputs))
        return self._guessed(self._original, self._interpreters[0], cancel) if can_run else None

    def observer(self, case: Case, cancel: Cancel) -> Observe:
        def observe(names: Sequence[str], brief: bool = False) -> Mapping[str, Array]:
            if brief:
                return {
                    name: shape for name in names if (shape := self._shape(case, name, cancel)) is not None
                }
            if case.needs_execution or case.ran:
                return self._record(case, names, cancel)
            return self._record_generated(case, names, cancel) or self._record_original(names, cancel)

        return observe

    def _shape(self, case: Case, name: str, cancel: Cancel) -> Array | None:
        """A value's rank seldom depends on more than the few ops before it, so those are run first."""
        key = case.digest, name
        if key not in self._shapes and self._interpreters:
            near = Case(case.program.extract([name], nearby=True) or case.program)
            seen = self._record_generated(near, [name], cancel, brief=True)
            if not seen:
                values = case.graph.values.values()
                unranked = [value.name for value in values if value.type is None or value.type.dims is None]
                if case.needs_execution or case.ran:
                    seen = self._record(case, unranked, cancel, brief=True)
                else:
                    seen = self._record_original(unranked, cancel, brief=True)
                self._shapes.update({(case.digest, other): shape for other, shape in seen.items()})
            self._shapes[key] = seen.get(name)
        return self._shapes.get(key)

    def _is_small(self, case: Case, nodes: int = _VALIDATED_NODES) -> bool:
        if len(case.program.parameters) > _VALIDATED_INPUTS:
            return False
        if case.program.nodes > nodes or not all(map(can_generate, case.graph.inputs)):
            return False
        sizes = sizes_of(case.graph, {}, self._dims)
        elements = sum(math.prod(shape_of(value, sizes)) for value in case.graph.inputs)
        return elements < _VALIDATED_ELEMENTS and case.program.bytes < _VALIDATED_BYTES

    def _record_generated(
        self, case: Case, names: Sequence[str], cancel: Cancel, brief: bool = False
    ) -> Values:
        if not self._interpreters or not self._is_small(case):
            return {}
        if seen := self._record(with_generated(case, self._seed, self._dims), names, cancel, brief):
            return seen
        guessed = self._guessed(case, self._interpreters[0], cancel)
        return self._record(guessed, names, cancel, brief) if guessed else {}

    def _record_original(self, names: Sequence[str], cancel: Cancel, brief: bool = False) -> Values:
        known = [name for name in names if name in self._original.graph.values]
        request = frozenset(known), brief
        if not known or request in self._failed_runs:
            return {}
        values = self._record(with_generated(self._original, self._seed, self._dims), known, cancel, brief)
        if not values and (fed := self._fed_original(cancel)) and not fed.needs_execution:
            values = self._record(fed, known, cancel, brief)
        if not values:
            self._failed_runs.add(request)
        return values

    def _record(self, case: Case, names: Sequence[str], cancel: Cancel, brief: bool = False) -> Values:
        values = {name: case.inputs[name] for name in names if name in case.inputs}
        values |= {name: array for name in names if (array := case.program.constant(name)) is not None}
        if self._recorder and case.needs_execution:
            return (
                self._recorder.values(case, [name for name in names if name not in values], cancel) | values
            )
        top = {name for op in case.graph.main for name in op.outputs}
        computed = [name for name in names if name in top]
        if not computed:
            return values
        for interpreter in self._interpreters:
            try:
                return values | interpreter.values(case.program, computed, [case.inputs], cancel, brief)[0]
            except Unrunnable as error:
                if not error.at_load or not self._is_small(case):
                    break
        return values
