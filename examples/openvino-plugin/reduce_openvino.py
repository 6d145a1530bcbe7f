"""OpenVINO as a toolchain of `reduce`. docs/plugins.md in onnx-reduce explains each part."""

from typing import Any

from reducer import BadInput, IssueForm, ScriptToolchain

# This becomes the top of repro.py. The precision hint keeps CPUs with bfloat16 units from using them.
SOURCE = """
import openvino as ov


def load(path):
    return ov.Core().compile_model(path, "{device}", {{"EXECUTION_MODE_HINT": "ACCURACY"}})


def run(model, inputs):
    return list(model(list(inputs.values())).to_tuple())
"""

FORM = IssueForm(
    "openvinotoolkit/openvino",
    {
        "OpenVINO Version": "{versions}",
        "Operating System": "{os}",
        "Device used for inference": "{backend}",
        "Framework": "ONNX",
        "Issue description": "{what}\n\n{context}",
        "Step-by-step reproduction": "{steps}",
    },
    title_prefix="[Bug]: ",
)


class OpenVino(ScriptToolchain):
    name = "openvino"
    module = "openvino"
    packages = ("openvino",)
    oldest_release = "2024.0.0"
    variable_prefixes = ("OV_", "OPENVINO_")
    forms = (FORM,)

    def choose_backend(self, options: Any) -> str:
        """Return the device, once OpenVINO has confirmed that this machine has it."""
        devices = self.ask("print('devices:', *openvino.Core().available_devices)")
        available = devices.rpartition("devices:")[2].split()
        device = (options.device or "CPU").upper()
        if not any(name.startswith(device) for name in available):
            raise BadInput(f"OpenVINO has no device {device} here; use one of {', '.join(available)}")
        return device

    def source(self) -> str:
        return SOURCE.format(device=self.backend)
