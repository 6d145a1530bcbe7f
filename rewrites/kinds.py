"""Families of dtypes and ops that rules treat alike."""

import math

from onnx_ir import DataType

FLOAT8 = (DataType.FLOAT8E4M3FN, DataType.FLOAT8E4M3FNUZ, DataType.FLOAT8E5M2, DataType.FLOAT8E5M2FNUZ)

REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
    "ReduceSumSquare"
).split()

# What each reduction gives for no elements. The largest and the least depend on the dtype.
OF_NOTHING = {
    **dict.fromkeys(["ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2"], 0.0),
    **dict.fromkeys(["ReduceMax", "ReduceLogSum", "ReduceLogSumExp"], -math.inf),
    "ReduceMin": math.inf,
    "ReduceProd": 1.0,
}

# Each element of the result depends only on the same element of the one operand.
UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu "
    "HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round Selu Shrink "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
).split()

# The same, with several operands that are broadcast against each other.
BROADCASTING = (
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max "
    "Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor"
).split()

WINDOWS = ("Conv", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "LpPool")


def reduction_of_nothing(kind: str, dtype: DataType) -> float:
    value = OF_NOTHING[kind]
    if dtype == DataType.BOOL:
        return value > 0
    if math.isinf(value) and dtype.is_integer():
        return int(dtype.max if value > 0 else dtype.min)
    return value
