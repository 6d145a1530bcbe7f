"""Property tests of the rules that write an op by its definition."""

import os
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from onnx import helper
from rewriting import check, kinds_in, model_of, numbers, run

from rewrites import definitions

RULES = {rule.name.replace("-", "_"): rule for rule in definitions.RULES}
# Few, to keep the suite quick. After changing a rule, run its test with some hundreds.
EXAMPLES = int(os.environ.get("DEFINITION_EXAMPLES", 7))


@dataclass
class Operand:
    array: np.ndarray
    is_constant: bool = False
    dynamic_axes: tuple = ()


def constant(values, dtype=None):
    return Operand(np.asarray(values, dtype), is_constant=True)


class Trial:
    """Draws one example, and checks a rule on it."""

    def __init__(self, data, rule):
        self.draw, self.rule = data.draw, RULES[rule]
        self.random = np.random.default_rng(self.integer(0, 999))
        self.is_dynamic = self.flag()

    def integer(self, least, most):
        return self.draw(st.integers(least, most))

    def integers(self, count, least, most):
        return [self.integer(least, most) for _ in range(count)]

    def flag(self):
        return self.integer(0, 1)

    def choose(self, *options):
        return self.draw(st.sampled_from(options))

    def maybe(self, value):
        return value if self.flag() else None

    def shape(self, least_rank=1, most_rank=3):
        return self.integers(self.integer(least_rank, most_rank), 1, 4)

    def axis(self, shape):
        return self.integer(-len(shape), len(shape) - 1)

    def numbers(self, shape, dtype=np.float32):
        return numbers(shape, dtype, self.random.integers(2**32))

    def between(self, least, most, shape, dtype=np.int64):
        return np.asarray(self.random.integers(least, most, shape, endpoint=True)).astype(dtype)

    def sized(self, array, *axes):
        """An input which, in some examples, has these axes dynamic. Without axes, it is all of them."""
        return Operand(array, dynamic_axes=(axes or range(array.ndim)) if self.is_dynamic else ())

    def either(self, values, dtype=None):
        """A constant in some examples, and an input in the others."""
        return Operand(np.asarray(values, dtype), is_constant=bool(self.flag()))

    def model(self, kind, *operands, outputs=1, opset=21, attributes=None, **more_attributes):
        """Return a model of one node, and its feeds. A bare array is an input of static shape."""
        names, feeds, constants, dynamic = [], {}, {}, {}
        for position, given_operand in enumerate(operands):
            names.append("" if given_operand is None else f"x{position}")
            if given_operand is None:
                continue
            operand = given_operand if isinstance(given_operand, Operand) else Operand(given_operand)
            (constants if operand.is_constant else feeds)[names[-1]] = np.asarray(operand.array)
            dynamic[names[-1]] = operand.dynamic_axes
        if self.is_dynamic:  # before opset 14, a Reshape cannot be given a size that may be 0
            opset = max(opset, 14)
        while not names[-1]:
            names.pop()
        results = [f"y{number}" for number in range(outputs)] if isinstance(outputs, int) else outputs
        node = helper.make_node(kind, names, results, **(attributes or {}), **more_attributes)
        return model_of([node], feeds, [name for name in results if name], constants, opset, dynamic), feeds

    def check(self, kind, *operands, stays=False, reference=run, tolerance=None, **options):
        """Check the rule on one node. Unless the op `stays`, in another form, it has to be gone."""
        model, feeds = self.model(kind, *operands, **options)
        note(" ".join(onnx.printer.to_text(model.graph).split()))
        result = check(self.rule, model, feeds, tolerance, reference)
        assert stays or kind not in kinds_in(result)


def property_of(*rules):
    """Run a test of `t`, a Trial, on examples for each of the rules."""

    def decorate(test):
        @pytest.mark.parametrize("rule", rules)
        @settings(max_examples=EXAMPLES)
        @given(data=st.data())
        def wrapped(rule, data):
            test(Trial(data, rule))

        return wrapped

    return decorate
