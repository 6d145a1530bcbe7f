"""MLIR whose weights are in an archive."""

import json
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import SCRIPTS, cli
from hypothesis import given
from hypothesis import strategies as st
from iree.runtime import ParameterIndex

import reducer
from reducer.core import Case, edits, files
from reducer.core.commands import Margins
from reducer.formats.mlir.format import MLIR
from reducer.job import prepare
from reducer.options import Options
from reducer.system.environment import own_environment
from reducer.toolchains.iree import parameters
from strategies.simplify_values import simplify_values

MODULE = """
util.global private @a = #flow.parameter.named<"model"::"secret.gain"> : tensor<32xf32>
util.global private @b = #flow.parameter.named<"model"::"secret.bias"> : tensor<32xf32>
func.func @main(%x: tensor<32xf32>) -> tensor<32xf32> {
  %a = util.global.load @a : tensor<32xf32>
  %b = util.global.load @b : tensor<32xf32>
  %0 = arith.mulf %x, %a : tensor<32xf32>
  %1 = arith.addf %0, %b : tensor<32xf32>
  return %1 : tensor<32xf32>
}
"""
GAIN, BIAS, UNUSED = np.random.default_rng(0).random((3, 32), np.float32)
RIGHT = ("--input", "arg0=x.npy", "--expected", "0=y.npy")


def archive(path, **changes):
    index = ParameterIndex()
    for key, array in ({"secret.gain": GAIN, "secret.bias": BIAS, "unused": UNUSED} | changes).items():
        index.add_buffer(key, array)
    Path(path).parent.mkdir(exist_ok=True)
    index.create_archive_file(path)


@pytest.fixture(autouse=True)
def module(isolated):
    Path("m.mlir").write_text(MODULE)
    np.save("x.npy", np.ones(32, np.float32))
    np.save("y.npy", GAIN + BIAS)


def attached(*given):
    case = Case(MLIR.load(Path("m.mlir"), own_environment()))
    return parameters.attached(case, Path("m.mlir"), given)[0].program


def test_the_option_gives_the_weights_of_a_run():
    archive("far/w.irpa")
    result = json.loads(cli("check", "m.mlir", *RIGHT, "--parameters", "model=far/w.irpa", "--json").stdout)
    assert result["stages"]["numerics"] == "passes"


def test_the_runtimes_own_flag_counts_as_the_option():
    archive("far/w.irpa")
    case = prepare(Path("m.mlir"), Options(run_flags=["--parameters=model=far/w.irpa"])).case
    assert (case.flags, case.program.external_weights[0].read().tolist()) == ((), GAIN.tolist())


def safetensors(path, *numbers):
    """Write an archive that has the key "k" once for each number."""
    entry = '"k": {{"dtype": "F32", "shape": [1], "data_offsets": [{}, {}]}}'
    listing = ", ".join(entry.format(4 * at, 4 * at + 4) for at in range(len(numbers)))
    header = f"{{{listing}}}".ljust(248).encode()
    Path(path).write_bytes(len(header).to_bytes(8, "little") + header + np.float32(numbers).tobytes())


@pytest.mark.parametrize(
    ("scope", "options", "run_flags"),
    [
        ("", ["a", "b"], []),
        ("", ["model=b", "a"], []),
        ("", ["twice"], []),
        ("model", ["model=a", "model=b"], []),
        ("model", ["b", "model=a"], []),
        ("model", ["model=a"], ["model=b"]),
        ("model", ["b"], ["model=a"]),
        ("model", [], ["model=b", "model=a"]),
    ],
)
def test_a_key_that_is_given_twice_has_the_numbers_that_iree_takes(scope, options, run_flags):
    Path("m.mlir").write_text(f"""
    util.global private @k = #flow.parameter.named<{f'"{scope}"::' if scope else ""}"k"> : tensor<1xf32>
    func.func @main() -> tensor<1xf32> {{
      %k = util.global.load @k : tensor<1xf32>
      return %k : tensor<1xf32>
    }}""")
    for name, numbers in {"a": [1], "b": [2], "twice": [3, 4]}.items():
        safetensors(f"{name}.safetensors", *numbers)
    given = [f"{word}.safetensors" for word in options]
    flags = [f"--parameters={word}.safetensors" for word in [*options, *run_flags]]
    compiling = "m.mlir", "--iree-hal-target-backends=vmvx", "-o", "m.vmfb"
    running = "--module=m.vmfb", "--function=main", "--output=@k.npy", *flags
    subprocess.run([SCRIPTS / "iree-compile", *compiling], check=True)
    subprocess.run([SCRIPTS / "iree-run-module", *running], check=True)
    job = prepare(Path("m.mlir"), Options(parameters=given, run_flags=flags[len(given) :]))
    assert job.case.program.external_weights[0].read().tolist() == np.load("k.npy").tolist()


def test_a_missing_archive_is_no_bug_of_the_compiler():
    archive("other.irpa", **{"secret.gain": GAIN[:4]})
    result = reducer.check("m.mlir")
    assert (result.status, result.stages["compiled_inference"]) == ("inconclusive", "not run")
    assert "--parameters" in result.message


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("none.irpa", "none.irpa"),
        ("m.mlir", "no parameter archive"),
        ("short.irpa", "16 bytes for 'secret.gain'"),
    ],
)
def test_a_wrong_archive_is_refused(name, words):
    archive("short.irpa", **{"secret.gain": GAIN[:4]})
    with pytest.raises(reducer.BadInput, match=words):
        attached(name)


def test_a_program_carries_only_what_it_reads_and_keeps_that_through_renaming():
    archive("m.irpa")
    program = attached()
    assert program.files == [Path("m.irpa").absolute()]
    edited = program.apply([edits.Delete(program.graph.top[0].id, prune=True)]).apply(
        [edits.Tidy("parameters")]
    )
    Path("out").mkdir()
    edited.write(Path("out"))
    parameters.write(edited, Path("out"))
    again, _ = parameters.attached(
        Case(MLIR.load(Path("out/repro.mlir"), own_environment())), Path("out/repro.mlir"), ()
    )
    [weight] = again.program.external_weights
    assert (weight.key, weight.read().tolist()) == ("p0", BIAS.tolist())
    assert Path("out/repro.safetensors").stat().st_size < 2 * BIAS.nbytes + 64


def test_parameters_are_made_plain_like_other_weights():
    archive("m.irpa")
    case = Case(attached(), inputs={"arg0": UNUSED}, needs_execution=True)
    gain, bias = (value.name for value in case.graph.constants)
    plain = case.apply([edits.Lift(gain)]).apply([edits.Fill(bias, "rounded")])
    assert plain.inputs[gain].tolist() == GAIN.tolist()
    assert (plain.program.external_weights, plain.size < case.size) == ([], True)
    assert case.apply([edits.Resize(((32, 20),))]).program.external_weights == []


@given(
    st.lists(
        st.tuples(st.sampled_from(["bfloat16", "int8", "bool", "float8_e5m2"]), st.integers(1, 9)), min_size=1
    )
)
def test_iree_reads_the_archives_that_we_write(tensors):
    arrays = {f"k{n}": np.arange(size).astype(dtype) for n, (dtype, size) in enumerate(tensors)}
    weights = {key: parameters.ExternalWeight("", key, None, array.copy) for key, array in arrays.items()}
    parameters.write_safetensors(weights, Path("w.safetensors"))
    found = parameters.read(Path("w.safetensors"))
    assert {key: data.tobytes() for key, data in found.items()} == {k: a.tobytes() for k, a in arrays.items()}


def stripped(path, pattern, size):
    index = ParameterIndex()
    for key in ("secret.gain", "secret.bias"):
        index.add_splat(key, np.frombuffer(pattern, f"u{len(pattern)}"), size)
    index.create_archive_file(path)


@pytest.mark.parametrize("pattern", [b"\0", b"\1\2", b"\1\2\1\2", b"\1\2\3\4", b"12345678"])
@pytest.mark.parametrize("type_", ["16xf32", "32xf16", "8x8xi8", "4x8x2xi8", "64xf8E5M2"])
def test_a_splat_has_its_pattern_whatever_the_type(pattern, type_):
    Path("m.mlir").write_text(MODULE.partition("func.func")[0].replace("32xf32", type_))
    stripped("m.irpa", pattern, 64)
    parameters.write(attached(), Path())
    assert parameters.read(Path("repro.safetensors"))["secret.gain"].tobytes() == (pattern * 64)[:64]


@pytest.mark.parametrize("pattern", [b"\0", np.float32(0.5).tobytes()])
def test_a_splat_takes_no_memory_whatever_is_done_with_it(pattern):
    elements = 1 << 24
    Path("m.mlir").write_text(MODULE.replace("<32x", f"<{elements}x"))
    stripped("m.irpa", pattern, 4 * elements)
    tracemalloc.start()
    case = Case(attached(), needs_execution=True)
    gain = case.graph.constants[0].name
    lifted = case.apply([edits.Lift(gain)])
    changes = [
        edits.Fill(gain, "ones"),
        edits.Fill(gain, "rounded"),
        edits.Resize(((elements, elements - 1),)),
    ]
    changes += (edit for plan in simplify_values(lifted, None) for edit in plan.edits if edit.value == gain)
    cases = [case, lifted, *(lifted.apply([edit]) for edit in changes)]
    found = {one.digest: one.size for one in cases}
    parameters.write(lifted.program, Path())
    files.write_case(lifted, Path(), {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(found) >= 4, peak < elements) == (True, True)
    whole = pattern * (4 * elements // len(pattern))
    assert np.load("inputs/input_0.npy").tobytes() == whole
    assert parameters.read(Path("repro.safetensors"))["secret.bias"].tobytes() == whole


def test_a_splat_that_has_become_an_input_is_not_expanded_for_the_bundle():
    elements = 1 << 24
    Path("m.mlir").write_text(MODULE.replace("32xf32", f"{elements}xi32").replace("f %", "i %"))
    stripped("m.irpa", b"\1", 4 * elements)
    job = prepare(Path("m.mlir"), Options())
    lifts = [edits.Lift(value.name) for value in job.case.graph.constants]
    case = Case(job.case.program, needs_execution=True).apply(lifts)
    case.program.write(Path())
    runtime, expected = job.toolchain.runtime, [np.ones(1, np.int32)]
    tracemalloc.start()
    comparison = runtime.comparison(case, expected, Margins(0, 0, 0))
    test = runtime.regression_test(case, expected, Path())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(comparison.files), test, peak < elements) == (3, None, True)
