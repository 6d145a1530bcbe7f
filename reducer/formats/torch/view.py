"""The format-neutral view of a module."""

from __future__ import annotations

import re
from functools import cache

from reducer.core import Body, Graph, Op, Tag, Type, Value
from reducer.formats.torch.module import Call, Module, Trace

MAIN = "main"
_TAGGED = {
    Tag.SHAPE_QUERY: "sym_size sym_numel",
    Tag.LOOKUP: "embedding",
    Tag.CANCELS: "sub floordiv mod",
    Tag.PARTIAL: "log log2 log10 log1p sqrt rsqrt pow div fmod remainder reciprocal acos asin acosh atanh",
    Tag.CAST: "convert_element_type _to_copy",
    Tag.EXACT: "view reshape _unsafe_view squeeze unsqueeze permute transpose expand slice select repeat cat "
    "stack split split_with_sizes clone alias flip roll gather index index_select embedding where neg abs "
    "relu sign floor ceil round clamp max min maximum minimum amax amin argmax argmin topk sort cummax "
    "cummin searchsorted bucketize nonzero eq ne lt le gt ge isinf isnan max_pool2d convert_element_type",
    Tag.APPROXIMATED: "sigmoid tanh erf erfc softplus elu selu celu gelu silu mish sin cos log log2 log10 "
    "log1p expm1 _log_softmax log_softmax",
    Tag.DATA_SHAPED: "nonzero masked_select item _local_scalar_dense _unique2 cond while_loop",
}
_RANDOM = re.compile(r"aten\.(rand\w*|bernoulli|normal\w*|uniform|multinomial|native_dropout|exponential)")


def is_random(call: Call) -> bool:
    return bool(_RANDOM.fullmatch(call.kind))


def build_graph(module: Module, trace: Trace) -> Graph:
    values: dict[str, Value] = {}
    for name, spec in module.inputs.items():
        values[name] = Value(name, spec.type, "input", MAIN)
    for name, weight in module.weights.items():
        values[name] = Value(name, weight.spec.type, "constant", MAIN, known=not weight.spec.type.is_data)
    ops = []
    for call in module.calls:
        known = all(values[name].known for name in call.reads) and not is_random(call)
        for name in call.outputs:
            type_ = trace.specs[name].type if name in trace.specs else Type("scalar")
            values[name] = Value(name, type_, "result", MAIN, call.id, known)
        place = f"-:{trace.locations[call.id]}" if call.id in trace.locations else ""
        reads, outputs = tuple(call.reads), call.outputs or ("",)
        ops.append(Op(call.id, call.kind, reads, outputs, MAIN, call.label, (), place, _tags(call.kind)))
    return Graph({MAIN: Body(MAIN, tuple(ops), module.outputs, open=True)}, values)


@cache
def _tags(kind: str) -> frozenset[Tag]:
    return frozenset(tag for tag, kinds in _TAGGED.items() if kind.partition(".")[2] in kinds.split())
