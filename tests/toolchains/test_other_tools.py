"""MIGraphX on a GPU through a stand-in driver, --oracle, and what holds for every tool."""

import sys
from pathlib import Path

import pytest
from helpers import CASES, ROOT, chain, kinds, model, program, replay, reproducer, script

import reducer
from reducer.core import Case, Flag, edits
from reducer.failures.slowdown.runner import Side
from reducer.formats.registry import default_format
from reducer.options import Options
from reducer.toolchains.migraphx.diagnostics import DriverDiagnostics
from reducer.toolchains.opening import open_toolchain, releases_of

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


def test_a_baseline_with_flags_of_its_own_still_runs_at_the_same_sizes(driver):
    batch, fp16 = Flag("compile", ("--batch", "8"), 0), Flag("compile", ("--fp16",), 1)
    side = Side("plain", open_toolchain(Options(**driver), default_format()), keeps_flags=False)
    assert side.case(Case(program(DECODER), (batch, fp16))).flags == (batch,)


def test_an_option_that_has_no_effect_draws_a_warning():
    options = {"provider": "CUDA", "rtol": 0.5, "stage": "import_model", "target": "x86-64-v3"}
    assert reducer.check(chain(1), **options).notes == [
        "--rtol has no effect at --stage import_model",
        "--provider has no effect on iree",
    ]
    assert reducer.check(chain(1), oracle="true", backend="rocm").notes == [
        "--backend has no effect with --oracle"
    ]


@pytest.mark.parametrize(
    ("provider", "package"),
    [
        (None, "onnxruntime"),
        ("CUDAExecutionProvider", "onnxruntime-gpu"),
        ("migraphx", "onnxruntime-migraphx"),
    ],
)
def test_a_release_comes_from_the_package_that_has_the_provider(provider, package):
    releases = releases_of(Options(tool="onnxruntime", provider=provider))
    assert (releases.packages, releases.requirements("1.23.0")[0]) == ((package,), f"{package}==1.23.0")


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


@pytest.mark.parametrize(
    ("gaps", "is_wrong"),
    [
        ("Max diff: nan", False),
        ("Max diff: inf", True),
        ("Max diff: nan\nMismatch at 0: 0.575833 != 0.762207", True),
        ("Max diff: 1e-07\nMismatch at 3: -nan != nan", False),
    ],
)
def test_a_nan_on_both_sides_hides_no_other_difference(gaps, is_wrong):
    both = "".join(f"Non finite number found in {side} at 3: nan\n" for side in ("ref", "target"))
    output = f"FAILED: m.onnx\nRMS Error: nan\n{gaps}\n{both}"
    assert (DriverDiagnostics().headline(output) is not None) == is_wrong


def test_a_flag_follows_the_inputs_that_it_names():
    both = program(
        "g (float[2] secret, float[2] other) => (float[2] y, float[2] z) { y = Neg (secret) z = Abs (other) }"
    )
    case = Case(both, (Flag("compile", ("--input-dim", "@secret", "2", "@other", "2")),))
    renamed = case.apply([edits.DropOutput("z")]).apply([edits.Rename()])
    assert renamed.flags[0].words == ("--input-dim", f"@{renamed.graph.inputs[0].name}", "2", "@removed", "2")
    assert "secret" not in str(renamed.flags)
