"""The lowest and the newest versions that pyproject.toml allows, each installed by uv with both extras.

The commands need real bugs that both ends have. When a new IREE mends one, choose another case.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import CASES, ROOT, chain, replay
from packaging.requirements import Requirement
from packaging.version import Version
from uv import find_uv_bin

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
# Tests that use each library, and need no bug, op or flag of one release.
SHARE = [
    "tests/core",
    "tests/formats/onnx/test_edits.py",
    "tests/formats/torch",
    "tests/rewrites/test_general_control.py",
    "tests/toolchains/test_parameters.py",
    "tests/tools/test_torch_devices.py",
    "tests/workflows/test_known_file.py",
    "tests/workflows/test_triage.py::test_a_cluster_gives_the_same_table_when_a_worker_is_killed",
]


def run(*command, **more):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PYTEST"))}
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


# Each environment is made once, by the one process that gets its group.
LOWEST, HIGHEST = (
    pytest.param(end, marks=pytest.mark.xdist_group(end)) for end in ("lowest-direct", "highest")
)


@pytest.fixture(scope="module", params=[LOWEST, HIGHEST])
def scripts(request, tmp_path_factory):
    """The bin folder of a new environment. With PyPI's torch it takes 7 GB, so it is removed afterwards."""
    folder, uv = tmp_path_factory.mktemp("venv") / request.param, find_uv_bin()
    testing = [one for one in EXTRAS["dev"] if Requirement(one).name in ("pytest", "hypothesis")]
    wanted = "--resolution", request.param, "--editable", f"{ROOT}[torch,cluster]", *testing
    run(uv, "venv", "--python", sys.executable, folder)
    run(uv, "pip", "install", "--python", folder, *wanted)
    yield folder / "bin"
    shutil.rmtree(folder)


def answer(scripts, *arguments):
    return json.loads(run(scripts / "reduce", *arguments, "--json"))


@pytest.mark.parametrize("scripts", [LOWEST], indirect=True)
def test_each_lower_bound_is_the_version_that_is_tested(scripts):
    listed = json.loads(run(find_uv_bin(), "pip", "list", "--python", scripts.parent, "--format", "json"))
    installed = {(one["name"], Version(one["version"])) for one in listed}
    for one in map(Requirement, [*PROJECT["dependencies"], *EXTRAS["torch"], *EXTRAS["cluster"]]):
        [bound] = (part.version for part in one.specifier if part.operator == ">=")
        assert (one.name, Version(bound)) in installed


@pytest.mark.parametrize(
    ("name", "options", "stage"),
    [
        ("f16_initializer.onnx", [], "import_model"),
        ("complex_vmvx.mlir", ["--backend", "vmvx", "--stage", "compilation"], "compilation"),
    ],
    ids=["onnx", "mlir"],
)
def test_a_bug_is_reduced(scripts, name, options, stage):
    result = answer(scripts, CASES / name, *options)
    assert (result["verified"], result["stage"], result["after"]["nodes"]) == (True, stage, 1)
    assert replay(result["bundle"], scripts).returncode == 1


def test_a_pytorch_export_is_reduced(scripts):
    shutil.copy(ROOT / "tests/tools/torch_models.py", ".")
    run(scripts / "python", "-c", "import torch_models as models; models.save(models.head)")
    result = answer(scripts, "head.pt2", "--no-pass-test")
    assert (result["verified"], result["after"]["nodes"], "cummax" in result["title"]) == (True, 1, True)


def test_a_model_is_fixed(scripts):
    result = answer(scripts, "fix", CASES / "f16_initializer.onnx")
    assert (result["status"], [step["rule"] for step in result["steps"]]) == ("fixed", ["raw-tensor-data"])


def test_a_folder_is_triaged(scripts):
    chain(4, name="zoo/fine.onnx")
    shutil.copy(CASES / "f16_initializer.onnx", "zoo/broken.onnx")
    run(scripts / "reduce", "triage", "zoo", "-o", "out")
    report = json.loads(Path("out/report.json").read_text())
    rows = {name: (row["exit_status"], bool(row["bundle"])) for name, row in report.items()}
    assert rows == {"fine": ("PASS", False), "broken": ("import_model", True)}


def test_a_share_of_the_tests_passes(scripts):
    options = "-q", "-p", "no:cacheprovider", "--basetemp", Path("inner").absolute()
    summary = run(scripts / "python", "-m", "pytest", *options, *SHARE, cwd=ROOT).splitlines()[-1]
    assert "passed" in summary and "skipped" not in summary
