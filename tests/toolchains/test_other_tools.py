"""MIGraphX through a stand-in driver, and --oracle."""

import shutil
import sys
from pathlib import Path

import pytest
from helpers import CASES, ROOT, chain, kinds, model, replay, reproducer, script

import reducer

DECODER = """g (float[1,4,4] q, float[1,4,4] k) => (float[1,4,4] y) {
  a = Relu (q) s = MatMul (a, k) p = Softmax (s) o = MatMul (p, k)
  b = Tanh (o) m = MatMul (b, k) e = Erf (m) y = Neg (e) }"""


@pytest.fixture
def driver():
    script("rocm/bin/migraphx-driver", f'exec {sys.executable} {ROOT}/tests/standins/migraphx_driver.py "$@"')
    return {"tool": "migraphx", "toolchain": "rocm"}


def test_the_rocmlir_error_behind_a_vague_message_is_locked(driver):
    result = reducer.reduce(model(DECODER), from_log=CASES / "logs/migraphx.log", toolchain="rocm")
    assert (result.verified, kinds(reproducer(result))) == (True, ["MatMul", "Softmax", "MatMul"])
    assert (result.flags.kept, result.env.kept) == (
        ["--fp16"],
        {"MIGRAPHX_MLIR_USE_SPECIFIC_OPS": "attention"},
    )
    assert "'malloc' does not reference a symbol" in result.signature
    assert Path(result.bundle, "mlir_dump/mlir_dot_softmax_dot.mlir").exists()
    text = Path(result.bundle, "issue.md").read_text()
    assert text.startswith("# [Issue]: ") and "### Problem Description" in text and "gfx90a" in text
    assert replay(result.bundle, Path("rocm/bin").absolute()).returncode == 1


@pytest.mark.parametrize(("kind", "stage"), [("Hardmax", "import_model"), ("Floor", "numerics")])
def test_stages_with_input_dims_kept_in_step(driver, kind, stage):
    result = reducer.reduce(chain(3, {1: kind}), flags=["--input-dim", "@v0", "2", "3"], **driver)
    assert (result.verified, result.stage, kinds(reproducer(result)), result.others) == (
        True,
        stage,
        [kind],
        [],
    )


def test_a_usage_error_with_exit_status_0_is_bad_input(driver):
    with pytest.raises(reducer.BadInput, match="--frob"):
        reducer.check(chain(1), flags=["--frob"], **driver)


@pytest.mark.skipif(shutil.which("migraphx-driver") is None, reason="needs a real migraphx-driver on PATH")
def test_a_real_driver():
    assert reducer.check(chain(3), tool="migraphx", flags=["--ref"]).status == "passes"
    path = model(
        "g (float[2] x) => (float[2] y) { t = Neg (x) y = custom.Nope (t) }", domains=', "custom" : 1'
    )
    result = reducer.reduce(path, tool="migraphx", stage="import_model")
    assert (result.verified, kinds(reproducer(result))) == (True, ["Nope"])


def test_a_script_in_llvm_reduces_convention():
    oracle = script("interesting.sh", 'echo $$; grep -aq Sin "$1"')
    result = reducer.reduce(chain(9, {4: "Sin"}), oracle=str(oracle), interesting=True)
    assert (result.verified, kinds(reproducer(result))) == (True, ["Sin"])


@pytest.mark.parametrize("regex", ["sine of [0-9]+", r"(?i)SINE of \d+"])
def test_match_takes_the_place_of_the_signature(regex):
    oracle = script(
        "tool.sh",
        'grep -aq Sin "$1" || exit 0; echo "error: $(cksum <"$1" | tr 0-9 a-j)"; echo "sine of 3"; exit 1',
    )
    result = reducer.reduce(chain(9, {4: "Sin"}), oracle=str(oracle), match=regex)
    assert (result.verified, result.signature, result.after.nodes) == (True, regex, 1)


def test_each_probe_has_a_folder_of_its_own():
    oracle = script(
        "tool.sh",
        '[ -e mark ] && [ "$(cat mark)" != "$(cksum <"$1")" ] && exit 9; cksum <"$1" >mark; ! grep -aq '
        'Sin "$1"',
    )
    result = reducer.reduce(chain(30, {4: "Sin"}), oracle=str(oracle), jobs=4)
    assert (result.after.nodes, result.others, Path("mark").exists()) == (1, [], False)
