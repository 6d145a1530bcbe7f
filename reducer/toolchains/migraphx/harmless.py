"""The flags and variables of MIGraphX that a stranger may give. The driver's help has no types."""

from __future__ import annotations

from reducer.core.harmless import NUMBER, SWITCH, WORDS, Harmless, Takes, each

_NAMES = Takes("a list of names", r"\w[\w.:]*", several=True)
_SIZES = Takes("a list of @names and sizes", r"@\S+|[\w\[\]{}:, ]+", several=True)
_ARGUMENTS = Takes("a list of @names and files of the bundle", r"@\S+|files/\w[\w.-]*", several=True)

HARMLESS = Harmless(
    flags=each(
        """--gpu --cpu --ref --fp16 --bf16 --int8 --fp8 --int4-weights --exhaustive-tune --disable-fast-math
        --enable-offload-copy --skip-unknown-operators --optimize -O --mlir --nhwc --nchw --brief
        --ref-use-double""",
        SWITCH,
    )
    | each("--batch --trim -t --trim-size -s --rms-tol --atol --rtol", NUMBER)
    | each("--fill0 --fill1 --output-names --apply-pass -p", _NAMES)
    | each("--input-dim --dim-param --dyn-input-dim --default-dyn-dim", _SIZES)
    | {"--load-arg": _ARGUMENTS},
    variables=each(
        "MIGRAPHX_MLIR_USE_SPECIFIC_OPS MIGRAPHX_DISABLE_PASSES MIGRAPHX_SET_GEMM_PROVIDER", WORDS
    ),
)
