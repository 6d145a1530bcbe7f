"""A tool that runs models on ONNX Runtime, with the faults that a test plants in it."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from reducer import IssueForm, ScriptToolchain
from reducer.core.backends import Backends
from reducer.toolchains import registry

SOURCE = """
import onnxruntime as ort


def load(path):
    content = open(path, "rb").read()
    {on_load}
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return content, ort.InferenceSession(content, options)


def run(model, inputs):
    content, session = model
    outputs = session.run(None, inputs)
    {on_run}
    return outputs
"""


def refusing(*kinds, unless=None):
    """Return code for `on_load`. A kind's name is in a model's file as plain text."""
    condition = " or ".join(f'b"{kind}" in content' for kind in kinds)
    return f'if ({condition}) and not ({unless}): sys.exit("error: refused")'


def swapping(old, new):
    """Return code for `on_load` that miscompiles one word into another of its length."""
    return f'content = content.replace(b"{old}", b"{new}")'


class _Backends(Backends):
    default = "cpu"


class Toy(ScriptToolchain):
    """`faults` has the code for each backend. A file `no-BACKEND` takes that one's device away."""

    name = "toy"
    module = "onnxruntime"
    packages = ("onnxruntime",)
    import_variables = {"ORT_DISABLE_TELEMETRY": "1"}  # noqa: RUF012
    forms = (IssueForm("example/toy"),)
    backends = _Backends()
    faults = None
    home = None

    def __init__(self, setup):
        super().__init__(setup)
        absence = f"there is no {self.backend} here; install it"
        self.runtime.cannot_run = lambda: absence if Path(self.home, f"no-{self.backend}").exists() else None

    def choose_backend(self, options):
        return options.backend or "cpu"

    def source(self):
        return SOURCE.format(**{"on_load": "", "on_run": "", **self.faults.get(self.backend, {})})


@pytest.fixture(name="plant")
def plant_fixture(monkeypatch):
    """Install the tool. Returns a function that sets a backend's faults."""
    entries = registry._entries() | {"toy": SimpleNamespace(load=lambda: Toy)}
    monkeypatch.setattr(registry, "_entries", lambda: entries)
    monkeypatch.setattr(Toy, "faults", {})
    monkeypatch.setattr(Toy, "home", Path.cwd())
    return lambda backend="cpu", **code: Toy.faults.update({backend: code})
