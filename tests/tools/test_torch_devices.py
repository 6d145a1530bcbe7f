"""A .pt2 file from a GPU. It is made here, by rewriting the devices in one from the CPU."""

import io
import json
import zipfile
from pathlib import Path

import pytest

import reducer
from reducer.formats.torch.format import TORCH
from reducer.system.environment import own_environment

pytest.importorskip("torch", reason="NO TORCH: `make test-tools` installs it")
pytest.importorskip("iree.turbine.aot", reason="NO IREE-TURBINE: `make test-tools` installs it")

from tools import torch_models as models

GPU = {"type": "cuda", "index": 1}


def as_exported(record):
    """On a GPU a kernel may leave other strides, with which a reshape is a view."""
    if record == {"type": "cpu", "index": None}:
        return GPU
    if record == {"as_string": "cpu"}:  # of torch.autocast
        return {"as_string": "cuda"}
    if record.get("target") == "torch.ops.aten.reshape.default":
        record["inputs"][1]["name"] = "size"
        return record | {"target": "torch.ops.aten.view.default"}
    return record


def as_moved(record):
    """torch's move_to_device_pass leaves strings in the calls."""
    return {"as_string": "cuda:1"} if record == {"as_device": GPU} else as_exported(record)


def on_gpu(content, rewrite):
    """Return an archive with each record of its JSON rewritten, and its pickled tensors on the GPU."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith(".json"):
                data = json.dumps(json.loads(data, object_hook=rewrite))
            elif name.endswith("data.pkl"):
                data = data.replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:1")
            elif data.startswith(b"PK\3\4"):
                data = on_gpu(data, rewrite)
            new.writestr(name, data)
    return result.getvalue()


def both_files(make, rewrite=as_exported):
    cpu, gpu = Path(models.save(make)), Path("gpu.pt2")
    gpu.write_bytes(on_gpu(cpu.read_bytes(), rewrite))
    assert b'"cuda"' in gpu.read_bytes() and b"\0cuda:1" in gpu.read_bytes()
    return cpu, gpu


@pytest.mark.parametrize("rewrite", [as_exported, as_moved])
@pytest.mark.parametrize("make", [models.placed, models.placed_branch])
def test_it_loads_as_the_same_model_from_the_cpu(make, rewrite):
    cpu, gpu = (TORCH.load(path, own_environment()) for path in both_files(make, rewrite))
    assert (gpu.text(), gpu.digest) == (cpu.text(), cpu.digest)
    assert gpu.examples["x"].tolist() == cpu.examples["x"].tolist()


def test_it_is_run():
    _, gpu = both_files(models.narrow)
    assert reducer.check(gpu).stages["numerics"] == "passes"


def test_it_is_reduced():
    _, gpu = both_files(models.placed)
    result = reducer.reduce(gpu, oracle=lambda text: "aten.arange" in text, jobs=1)
    assert (result.verified, result.after.nodes) == (True, 1)
