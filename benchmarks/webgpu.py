"""Sessions on the WebGPU plugin provider, with no code of `reduce`. docs/providers.md has the set-up."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import onnxruntime as ort

OPTIONS = ["--tool=onnxruntime", "--provider=webgpu"]
ort.set_default_logger_severity(4)


@cache
def _device():
    import onnxruntime_ep_webgpu as plugin

    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    return next(one for one in ort.get_ep_devices() if one.ep_name == plugin.get_ep_name())


def session(model: Path, whole: bool = False, flags: Sequence[str] = ()) -> ort.InferenceSession | None:
    """With `whole`, return None if any node would run on the CPU. `flags` are those of a fix."""
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(whole)))
    options.add_provider_for_devices([_device()], {})
    disabled = []
    for name, _, value in (flag.partition("=") for flag in flags):
        if name == "--optimization-level":
            level = "ORT_DISABLE_ALL" if value == "none" else f"ORT_ENABLE_{value.upper()}"
            options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
        else:
            disabled.append(value)
    try:
        return ort.InferenceSession(model, options, enable_fallback=0, disabled_optimizers=disabled)
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" in str(error):
            return None
        raise
