"""The stages that a model goes through, named as in AMD's e2e suite."""

from reducer.errors import BadInput

IMPORT = "import_model"
PREPROCESSING = "preprocessing"
COMPILATION = "compilation"
NATIVE = "native_inference"
INFERENCE = "compiled_inference"
NUMERICS = "numerics"
STAGES = (IMPORT, PREPROCESSING, COMPILATION, NATIVE, INFERENCE, NUMERICS)
RUN_STAGES = (NATIVE, INFERENCE, NUMERICS)
# These are run only when asked for, and are no part of a toolchain's own order.
BENCHMARK = "benchmark"
COMPILE_TIME = "compile_time"
TIMED_STAGES = (BENCHMARK, COMPILE_TIME)
FALLBACK = "fallback"
FURTHER_STAGES = (*TIMED_STAGES, FALLBACK)
ALL_STAGES = (*STAGES, *FURTHER_STAGES)
NEED_INPUTS = (*RUN_STAGES, BENCHMARK)
_ALIASES = {"construct_inputs": NATIVE}


def stage_named(name: str) -> str:
    """Return the stage that a user means, in any letter case."""
    stage = _ALIASES.get(name.lower(), name.lower())
    if stage not in ALL_STAGES:
        raise BadInput(f"unknown stage {name!r}; use one of {', '.join(ALL_STAGES)}")
    return stage
