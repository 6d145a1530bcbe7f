"""The com.microsoft ops, which ONNX Runtime's quantisers, optimisers and model builder write."""

from ..ops import rules_in
from . import attention, fused, grouped, quantized, weights

RULES = rules_in(attention, fused, grouped, quantized, weights)
