#!/bin/sh
# A Polygraphy --check line, carried over. Needs `pip install polygraphy`. Where you had
#
#   polygraphy debug reduce model.onnx -o reduced.onnx --fail-regex 'is not a graph input' \
#       --check polygraphy run polygraphy_debug.onnx --onnxrt
#
# {} takes the place of polygraphy_debug.onnx. The regex can go, as the signature is derived; to keep it, pass
# it as --match.
exec reduce "$(dirname "$0")/cases/ort_cast_div_mul.onnx" --oracle 'polygraphy run {} --onnxrt'
