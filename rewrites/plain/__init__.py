"""The same graph, written plainly."""

from ..rule import Rule
from . import attributes, declarations, defaults, downgrading, functions, operands, tensors, upgrading

RULES: tuple[Rule, ...] = (
    tensors.raw_tensor_data,
    declarations.declare_types,
    operands.drop_trailing_empty_inputs,
    operands.scalar_operands,
    operands.signal_of_rank_3,
    operands.name_empty_outputs,
    operands.write_out_outputs,
    operands.drop_unused_outputs,
    upgrading.opset_17,
    functions.inline_functions,
    tensors.constants_as_tensors,
    attributes.positive_axes,
    attributes.explicit_pads,
    defaults.write_out_attributes,
    defaults.write_out_operands,
    tensors.constants_as_initializers,
    tensors.initializers_as_constants,
    upgrading.opset_18,
    upgrading.opset_21,
    upgrading.opset_23,
    downgrading.older_opset,
    downgrading.back_to_opset_17,
    downgrading.older_ir_version,
)
