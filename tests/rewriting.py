"""Build small models, and check that a rule keeps their meaning.

model = one_node("Relu", {"x": x}, dynamic={"x": [0]})
check(rule, model, {"x": x})
"""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import rewrites
from reducer.core import Case
from reducer.core.sizes import unfeedable
from reducer.formats.onnx.load import load_onnx
from reducer.formats.onnx.reference import Evaluator, PlainRuntime
from reducer.numerics.judge import Judge
from reducer.repairs.op_checks import OpChecker, OpRecord
from reducer.system.process import Cancel, Limits

# So many examples of each rule are also run on hard inputs. After changing a rule, run its test with all.
HARD_EXAMPLES = int(os.environ.get("HARD_EXAMPLES", 2))
_CHECKED = Counter()
_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}


def shapes(least_rank=0, most_rank=4, least_size=1, most_size=4):
    return st.lists(st.integers(least_size, most_size), min_size=least_rank, max_size=most_rank).map(tuple)


def numbers(shape, dtype=np.float32, seed=0):
    """Return seeded numbers: floats about zero, or integers from the dtype's whole range."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(random.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    return np.asarray(random.standard_normal(shape)).astype(dtype)


def declared(name, array, dynamic_axes=()):
    dims = [f"{name}_{axis}" if axis in dynamic_axes else size for axis, size in enumerate(array.shape)]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), dims)


def model_of(nodes, feeds, outputs, constants=None, opset=21, dynamic=None):
    """Return a model whose outputs have their types, and their shapes as far as inference finds them.

    `feeds` and `constants` map names to arrays. `dynamic` maps an input's name to its dynamic axes.
    """
    inputs = [declared(name, array, (dynamic or {}).get(name, ())) for name, array in feeds.items()]
    weights = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, [onnx.ValueInfoProto(name=n) for n in outputs], weights)
    opsets = [helper.make_opsetid("", opset)]
    opsets += [helper.make_opsetid(domain, 1) for domain in sorted({n.domain for n in nodes} - {""})]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=11 if opset > 22 else 10)
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    if not all(output.type.tensor_type.HasField("shape") for output in model.graph.output):
        for output, array in zip(model.graph.output, run(model, feeds), strict=True):
            if not output.type.tensor_type.HasField("shape"):
                output.CopyFrom(declared(output.name, array, range(array.ndim)))
    return model


def one_node(kind, feeds, constants=None, operands=None, outputs=1, opset=21, dynamic=None, **attributes):
    """Return a model of one node. Its operands are the feeds and then the constants, unless they are named.

    An attribute that is None is left out, and `domain` is taken as the node's domain.
    """
    names = [f"y{number}" for number in range(outputs)]
    node = helper.make_node(kind, operands or [*feeds, *(constants or {})], names, **attributes)
    return model_of([node], feeds, names, constants, opset, dynamic)


def parsed(text, opset=21):
    """Return the model of a graph in ONNX's text form."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')


def run(model, feeds):
    """Run on ONNX Runtime without optimisations, or on onnx's evaluator where that has no kernel."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if any(array.dtype.isbuiltin != 1 for array in feeds.values()):
        return evaluate(model, feeds)
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        return evaluate(model, feeds)
    return session.run(None, feeds)


def evaluate(model, feeds):
    with np.errstate(all="ignore"):
        return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feeds)]


def rewritten(rule, model):
    """Return the model after the rule, which has to apply, to leave it legal and to keep its interface."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    changed = ir.from_proto(copy)
    assert rule.apply(changed, None), f"{rule.name} did not apply"
    rewrites.tidy(changed)
    result = ir.to_proto(changed)
    onnx.checker.check_model(result, full_check=True)
    assert _interface(result) == _interface(model)
    return result


def check(rule, model, feeds, tolerance=None, reference=run):
    """Check that the rule applies and keeps the outputs, and return the new model."""
    result = rewritten(rule, model)
    for have, want in zip(run(result, feeds), reference(model, feeds), strict=True):
        assert (have.shape, have.dtype) == (want.shape, want.dtype)
        if "float" in want.dtype.name:
            bound = _TOLERANCES.get(want.dtype.name, 1e-4) if tolerance is None else tolerance
            np.testing.assert_allclose(have.astype(np.float64), want.astype(np.float64), bound, bound)
        else:
            np.testing.assert_array_equal(have, want)
    _CHECKED[rule.name] += 1
    if _CHECKED[rule.name] <= HARD_EXAMPLES:
        objection = on_hard_inputs(model, result, feeds, evaluated=reference is not run).objection
        assert objection is None, f"{rule.name} {objection}"
    return result


def on_hard_inputs(model, result, feeds, evaluated=False):
    """Compare two models as `reduce fix` compares a node with its replacement."""
    programs = []
    for name, proto in (("before.onnx", model), ("after.onnx", result)):
        onnx.save(proto, name)
        programs.append(load_onnx(Path(name)))
    if unfeedable(programs[0].graph):
        return OpRecord(unchecked=1)
    interpreters = [PlainRuntime(Limits(20)), Evaluator(Limits(20))]
    checker = OpChecker(Judge(interpreters=interpreters[::-1] if evaluated else interpreters))
    return checker.compare(Case(programs[0], (), feeds, needs_execution=True), programs[1], Cancel())


def check_declines(rule, model):
    """Check that the rule does not apply, says why, and leaves the model as it was. Return the reason."""
    unchanged = ir.from_proto(model)
    before = ir.to_proto(unchanged)
    with pytest.raises(rewrites.DoesNotApply, match=r"^[a-z].* ") as refusal:
        rule.apply(unchanged, None)
    assert ir.to_proto(unchanged) == before
    return str(refusal.value)


def kinds_in(model):
    return {node.op_type for node in ir.from_proto(model).graph.all_nodes()}


def _interface(model):
    return [(entry.name, entry.type) for entry in (*model.graph.input, *model.graph.output)]
