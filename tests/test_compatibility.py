"""What earlier releases wrote still opens, and what was written for them still works."""

import json
import zipfile
from pathlib import Path

import pytest
from helpers import STORED, chain, cli, fake_compiler, replay, with_entry_points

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


@pytest.mark.long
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


@pytest.mark.long
def test_a_plugin_for_91658bd_reduces_a_bug():
    env = with_entry_points("reducer.toolchains", {"toy": "plugin_91658bd:Toy"}, STORED)
    done = cli(chain(3, {1: "Sin"}), "--tool", "toy", "--env", "TOY_X=1", "-o", "out", "--json", env=env)
    result = json.loads(done.stdout)
    assert (result["verified"], result["after"]["nodes"], result["repository"]) == (True, 1, "onnx/onnx")
    assert result["title"] == "[Toy] [abacus] Sin gives wrong values"
    assert replay("out").returncode == 1
    assert "use abacus" in cli("check", "chain.onnx", "--tool", "toy", "--device", "gpu", env=env).stderr


def test_a_nightly_folder_of_c11f25f_is_compared_with_its_last_finished_run():
    """Its last run was killed, and had by then written over the reports. `b` passed in the one before."""
    zipfile.ZipFile(STORED / "nightly-and-fix-c11f25f.zip").extractall()
    fake_compiler(Sin="no sine", Erf="no erf")
    [issue] = Path("triage/bugs").glob("*/issue.md")
    issue.write_text(issue.read_text() + "- `gone`\n- my note\n")
    done = cli("triage", "zoo", "--oracle", "./compiler.sh {}", "--known", "known.toml", "--json")
    outcome = json.loads(done.stdout)
    assert (done.returncode, outcome["changes"]["regressions"]) == (1, ["b (command): PASS -> compilation"])
    assert (outcome["searches"], [bug["issues"] for bug in outcome["bugs"]]) == (1, [[], [LINK]])
    assert issue.read_text().endswith("\n\n- `a`\n\n- my note\n")


def test_a_fix_of_c11f25f_is_a_recipe_and_belongs_to_its_model():
    zipfile.ZipFile(STORED / "nightly-and-fix-c11f25f.zip").extractall()
    oracle = fake_compiler(HardSwish="no swish")
    with pytest.raises(reducer.BadInput, match="made with --oracle"):
        reducer.fix("net.onnx", recipe="net-fixed")
    assert reducer.fix(chain(2, name="v2/net.onnx"), oracle=oracle).folder == "net-fixed-2"
    assert reducer.fix("net.onnx", oracle=oracle, budget=0.001).folder == "net-fixed/best-so-far"
    result = reducer.fix("net.onnx", oracle=oracle, recipe="net-fixed", output="net-fixed")
    assert (result.status, result.folder, list(result.remains)) == ("fixed", "net-fixed", ["bugs/1"])
