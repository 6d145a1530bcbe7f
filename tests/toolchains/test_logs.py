"""Pasted logs."""

from pathlib import Path

import pytest
from helpers import CASES, chain

import reducer
from reducer.system import text
from reducer.toolchains.pasted_logs import parse_log

FLAGS = (CASES / "clip_wmma.flags").read_text().splitlines()


def parsed(name):
    return parse_log(text.read_text(CASES / "logs" / name, "log"))


def taken(log):
    return list(map(str, log.flags))


def test_an_unquoted_python_error():
    log = parsed("iree_python.log")
    assert set(taken(log)) == {*FLAGS, "--iree-input-type=auto"}
    assert (log.tool.name, log.status) == ("iree", -6)


def test_a_windows_log_in_utf_16():
    log = parsed("iree_windows.log")
    assert set(taken(log)) == {*FLAGS, "--iree-input-type=auto"}
    assert [note.split()[0] for note in log.dropped] == ["--mlir-pass-pipeline-crash-reproducer"]


def test_a_shell_command_with_variables_and_continuations():
    log = parsed("migraphx.log")
    assert (log.tool.name, taken(log)) == ("migraphx", ["--exhaustive-tune", "--batch 1", "--fp16"])
    assert log.variables == {
        "MIGRAPHX_ENABLE_MLIR": "1",
        "MIGRAPHX_MLIR_USE_SPECIFIC_OPS": "dot,attention,convolution",
    }


@pytest.mark.parametrize(
    "log",
    [
        "2026-01-02T03:04:05.6789012Z \x1b[36;1miree-compile m.mlir \\\x1b[0m\n2026-01-02T03:04:05.7Z   "
        '--iree-a=1 "--pass-pipeline=f(cse, cse)" -o m.vmfb',
        "> ```\n> C:\\> D:\\my tools\\iree-compile.exe D:\\m.mlir ^\n"
        ">   --iree-a=1 --pass-pipeline=f(cse, cse)\n> ```",
        "I ran iree-compile and it broke:\n"
        "$ iree-compile --iree-a=1 m.mlir '--pass-pipeline=f(cse, cse)' 2>&1 | tee log; rm -rf x",
        "$ iree-import-onnx m.onnx -o m.mlir && "
        "iree-compile m.mlir --iree-a=1 --pass-pipeline=f\\(cse, cse\\) > out",
    ],
)
def test_commands_as_they_are_pasted(log):
    assert taken(parse_log(log)) == ["--iree-a=1", "--pass-pipeline=f(cse, cse)"]


def test_nothing_that_writes_files_or_loads_code_is_taken():
    log = parse_log(
        "LD_PRELOAD=x.so IREE_SAVE_TEMPS=/t IREE_X=1 iree-compile m.mlir --load-pass-plugin=x.so @more "
        "--iree-hal-dump-executable-files-to=/t --iree-hal-preprocess-executables-with=sh "
        "--iree-llvmcpu-embedded-linker-path=/x -o /etc/x --compile-to=hal"
    )
    assert (taken(log), log.variables, len(log.dropped)) == (["--compile-to=hal"], {"IREE_X": "1"}, 8)


def test_a_model_that_fails_otherwise_than_the_log_is_not_reduced():
    Path("log").write_text(
        "$ iree-compile m.mlir --iree-hal-target-backends=vmvx\nLLVM ERROR: Cannot select: x\n"
    )
    result = reducer.reduce(CASES / "loop_scan_output.onnx", from_log="log")
    assert result.status == "different"
    assert "the log shows another failure: LLVM ERROR: Cannot select" in result.message


def test_a_log_with_nothing_in_it():
    Path("log").write_text("it does not work\n")
    with pytest.raises(reducer.BadInput, match="shows no command"):
        reducer.check(chain(1), from_log="log")


def test_a_log_from_an_older_release_has_its_flags_translated():
    flags = "--iree-hal-target-backends=rocm --iree-hip-target=gfx942"
    Path("old.log").write_text(
        f"iree-compile m.mlir {flags} --iree-dispatch-creation-experimental-data-tiling\n"
    )
    result = reducer.check(chain(1), from_log="old.log", stage="compilation")
    assert (result.status, result.flags.kept) == ("passes", ["--iree-dispatch-creation-data-tiling"])
