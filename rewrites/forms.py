"""The rules that keep the ops and change only how they are written, each with what it takes away.

If such a rule makes a failure go away, the tool supports the ops. The words then go into the issue's title.
"""

OTHER_FORMS = {
    "raw-tensor-data": "a constant that is not stored as raw bytes",
    "declare-types": "a value that has no declared type",
    "drop-trailing-empty-inputs": "empty operands at the end",
    "scalar-operands": "a list in the place of a scalar",
    "name-empty-outputs": "an omitted optional output",
    "write-out-outputs": "an omitted optional output",
    "drop-unused-outputs": "an unused optional output",
    "constants-as-tensors": "a Constant that is not a tensor",
    "positive-axes": "a negative axis",
    "explicit-pads": "auto_pad",
    "write-out-attributes": "an attribute that is left to its default",
    "write-out-operands": "an omitted optional operand",
    "constants-as-initializers": "a Constant node in the place of an initializer",
    "initializers-as-constants": "an initializer in the place of a Constant node",
    "carry-scan-outputs": "a scan output",
    "conv-with-separate-pad": "its own padding",
    "group-query-attention-unpacked": "query, key and value packed in one operand",
}
