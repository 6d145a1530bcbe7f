"""What earlier releases wrote still opens, and what was written for them still works."""

import json
import zipfile
from pathlib import Path

import pytest
from helpers import STORED, chain, cli, replay, with_entry_points

import reducer
from reducer.bundle.filing import filing

LINK = "https://github.com/llvm/torch-mlir/issues/1"


@pytest.mark.parametrize(
    ("kind", "stage"), [("error", "compilation"), ("mismatch", "numerics"), ("slowdown", "benchmark")]
)
def test_a_bundle_of_91658bd_still_fails_and_can_be_filed(kind, stage):
    path = STORED / f"bundle-91658bd-{kind}.zip"
    result = reducer.verify(path)
    assert (result.status, result.stage) == ("fails", stage)
    assert filing(path).links["new"].startswith("https://github.com/microsoft/onnxruntime/issues/new")


@pytest.mark.parametrize("release", ["ff408ea", "91658bd"])
def test_a_triage_folder_goes_on_with_its_links_and_its_bundles(release):
    zipfile.ZipFile(STORED / f"triage-{release}.zip").extractall()
    [old_bundle] = Path("triage/bugs").iterdir()
    assert reducer.verify(old_bundle).status == "fails"
    done = cli(
        "triage", "zoo", "-t", "compare", "--target", "x86-64-v3", "--compare", "triage", "--no-pass-test"
    )
    row = json.loads(Path("triage/report.json").read_text())["compare"]
    assert (done.returncode, row["exit_status"], row["issues"]) == (0, "compilation", [LINK])
    assert (old_bundle / "repro.zip").is_file()


def test_a_plugin_for_91658bd_reduces_a_bug():
    env = with_entry_points("reducer.toolchains", {"toy": "plugin_91658bd:Toy"}, STORED)
    done = cli(chain(3, {1: "Sin"}), "--tool", "toy", "--env", "TOY_X=1", "-o", "out", "--json", env=env)
    result = json.loads(done.stdout)
    assert (result["verified"], result["after"]["nodes"], result["repository"]) == (True, 1, "onnx/onnx")
    assert result["title"] == "[Toy] [abacus] Sin gives wrong values"
    assert replay("out").returncode == 1
    assert "use abacus" in cli("check", "chain.onnx", "--tool", "toy", "--device", "gpu", env=env).stderr
