"""PyTorch's .pt2 files. `make test-tools` installs torch and iree-turbine."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, cli, replay
from hypothesis import given, settings
from hypothesis import strategies as st

import reducer
from reducer.core import Case
from reducer.core import edits as e
from reducer.formats.torch.format import TORCH
from reducer.job import prepare
from reducer.options import Options
from reducer.system.environment import own_environment
from reducer.system.process import Cancel, Limits

torch = pytest.importorskip("torch", reason="NO TORCH: `make test-tools` installs it")
aot = pytest.importorskip("iree.turbine.aot", reason="NO IREE-TURBINE: `make test-tools` installs it")

from tools import torch_models as models  # noqa: E402


def line_of(words):
    lines = (ROOT / "tests/tools/torch_models.py").read_text().splitlines()
    return f"torch_models.py:{next(n for n, line in enumerate(lines, 1) if words in line)}"


def zipped(bundle):
    with zipfile.ZipFile(Path(bundle, "repro.zip")) as file:
        return {name: file.read(name) for name in file.namelist()}


def test_wrong_numbers_become_one_op_with_the_users_line():
    result = reducer.reduce(models.save(models.warp), jobs=1)
    assert (result.verified, result.stage, result.after.nodes) == (True, "numerics", 1)
    assert "aten.grid_sampler" in result.title
    assert result.origin == [f"3, {line_of('grid_sample')}"]
    assert (replay(result.bundle).returncode, reducer.verify(result.bundle).status) == (1, "fails")
    subprocess.run([sys.executable, Path(result.bundle, "repro.py").absolute()], check=True)
    assert Path("repro.mlir").read_bytes() == zipped(result.bundle)["repro.mlir"]


def test_both_bugs_are_found_and_an_anonymous_bundle_has_no_name_of_the_model():
    arguments = "--keep-going", "--anonymous", "--no-pass-test", "--backend", "rocm", "-j", 1, "--json"
    result = json.loads(cli(models.save(models.head), *arguments).stdout)
    [blocker] = result["blockers"]
    assert ("cummax" in result["title"], "searchsorted" in blocker["title"]) == (True, True)
    files = zipped(result["bundle"])
    assert {name.rpartition(".")[2] for name in files} == {"mlir", "py", "sh", "log", "md", "json"}
    assert not [name for name, content in files.items() if b"secret" in content or b"torch_models" in content]


def test_a_failure_of_the_importer_is_reduced_and_its_script_is_not_run_from_a_bundle():
    result = reducer.reduce(models.save(models.branch), jobs=1)
    assert (result.verified, result.stage, result.after.nodes) == (True, "import_model", 1)
    assert result.commands == ["python repro.py"]
    with pytest.raises(reducer.BadInput, match="does not run"):
        reducer.verify(result.bundle)


def test_the_lines_of_a_fix_repair_the_users_own_export():
    path = models.save(models.normed)
    fix = reducer.fix(path, jobs=1)
    assert (fix.status, [step["rule"] for step in fix.steps]) == (
        "fixed",
        ["decompose-aten._weight_norm.default", "decompose-aten._weight_norm_interface.default"],
    )
    assert "decompositions.py" in Path(fix.folder, "fix.md").read_text()
    names = {"torch": torch, "aot": aot, "exported": torch.export.load(path)}
    exec(Path(fix.folder, "decompositions.py").read_text(), names)
    aot.export(names["exported"]).save_mlir("own.mlir")
    assert reducer.check("own.mlir", stage="compilation").status == "passes"


@pytest.mark.parametrize("content", [b"text", b"PK\x05\x06" + bytes(18)])
def test_a_file_that_torch_cannot_load_gets_one_line(content):
    Path("bad.pt2").write_bytes(content)
    with pytest.raises(reducer.BadInput, match=r"^.*torch\.export\.save.*$"):
        reducer.check("bad.pt2")


def test_an_importer_that_fails_on_any_model_is_blamed_on_the_installation():
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import sys\n"
        "if any('formats.torch.server' in word for word in sys.orig_argv):\n"
        "    from iree.turbine import aot\n"
        "    aot.export = None\n"
    )
    folders = os.pathsep.join([str(Path("site").absolute()), str(ROOT)])
    run = cli(models.save(models.head), env={**os.environ, "PYTHONPATH": folders})
    line = run.stderr.splitlines()[-1]
    assert (run.returncode, "pip install --upgrade torch" in line, "head.pt2" in line) == (2, True, False)


def test_a_model_passes_on_its_examples_and_at_another_size():
    path = models.save(models.stateful)
    result = reducer.check(path, rtol=0.02)
    [(dim, size)] = result.dims.items()
    assert (result.stages["numerics"], size) == ("passes", 5)
    result = reducer.check(path, dims={dim: 9}, rtol=0.02)
    assert (result.stages["numerics"], result.dims) == ("passes", {dim: 9})


@pytest.mark.parametrize("make", [models.wide, models.narrow])
def test_weights_that_are_large_or_do_not_import_are_run_from_an_archive(make):
    path = models.save(make)
    assert TORCH.load(Path(path), own_environment()).external_weights
    assert reducer.check(path).stages["numerics"] == "passes"


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("model"))
        program = TORCH.load(Path(models.save(models.stateful)), own_environment())
    return Case(program, inputs=program.examples, needs_execution=True)


def test_the_reference_gives_what_the_users_own_module_does(loaded):
    torch.manual_seed(0)
    model, inputs, _ = models.stateful()
    wanted = [*model.eval()(*inputs), model.total]
    [eager] = TORCH.interpreters(Limits(), own_environment())
    for ours, theirs in zip(eager.outputs(loaded, Cancel()), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-2, atol=1e-5)


@settings(max_examples=8)
@given(st.data())
def test_a_cut_that_is_fed_the_recorded_values_computes_the_same(loaded, data):
    [eager] = TORCH.interpreters(Limits(), own_environment())

    def recorded(names, brief=False):
        return eager.values(loaded.program, names, [loaded.inputs], Cancel())[0]

    ops = data.draw(st.sets(st.sampled_from(list(loaded.graph.ops)), min_size=1, max_size=3))
    cut = loaded.apply([e.Delete(op) for op in sorted(ops)], recorded)
    fed = Case(cut.program, inputs={**cut.inputs, **recorded(cut.missing_inputs)})
    wanted = recorded(cut.graph.outputs)
    for name, array in zip(cut.graph.outputs, eager.outputs(fed, Cancel()), strict=True):
        np.testing.assert_allclose(array.astype(float), wanted[name].astype(float), rtol=1e-2, atol=1e-5)


def test_mlir_with_an_archive_beside_it_gives_a_bundle_with_only_what_it_needs():
    torch.manual_seed(0)
    model, [x], _ = models.warp()
    np.save("x.npy", x.numpy())
    np.save("y.npy", model(x).detach().numpy())
    aot.externalize_module_parameters(model)
    aot.export(model, args=(x,)).save_mlir("warp.mlirbc")
    model.register_parameter("unread", torch.nn.Parameter(torch.rand(50)))
    aot.save_module_parameters("warp.irpa", model)
    result = reducer.reduce(
        "warp.mlirbc", inputs={"arg0": "x.npy"}, expected={"0": "y.npy"}, passes=["strip-names"]
    )
    content = b"".join(zipped(result.bundle).values())
    needed, unread = (tensor.detach().numpy().tobytes() for tensor in (model[3].flow.weight, model.unread))
    assert (needed in content, unread in content, b"flow.weight" in content) == (True, False, False)
    assert line_of("grid_sample") in result.origin
    assert "weights" in result.remains
    assert (replay(result.bundle).returncode, reducer.verify(result.bundle).status) == (1, "fails")


def test_eager_pytorch_times_a_run():
    job = prepare(Path(models.save(models.warp)), Options())
    assert 0 < job.interpreters[0].seconds(job.original, job.original.examples, Cancel()) < 10
