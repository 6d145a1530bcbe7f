"""A stranger's bundle runs nothing of theirs."""

import json
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, chain, cli, fake_compiler, script

import reducer
from reducer.bundle import archive
from reducer.options import Options
from reducer.progress import ignore
from reducer.workflows import versions


def edited(change):
    zipfile.ZipFile(ROOT / "tests/stored/bundle-ff408ea.zip").extractall("theirs")
    result = json.loads(Path("theirs/result.json").read_text())
    change(result)
    Path("theirs/result.json").write_text(json.dumps(result))
    return "theirs"


@pytest.mark.parametrize(
    "options",
    [
        {"oracle": "touch mark"},
        {"run_prefix": "touch mark"},
        {"env": {"PYTHONPATH": "."}},
        {"env": {"IREE_SAVE_TEMPS": "x"}},
        {"flags": ["--iree-hal-dump-executable-files-to=x"]},
        {"flags": ["--some-new-flag=/tmp/x"]},
        {"flags": ["--some-new-flag", "a=../x"]},
        {"flags": ["--iree-opt-data-tiling", "@files/more"]},
        {"import_flags": ["--save-params-to x"]},
        {"import_flags": ["-o/tmp/x"]},
        {"run_flags": ["--module=files/x.so"]},
        {"reference_flags": ["--iree-load-plugin=a=files/x.so"]},
        {"lowering": ["iree-hal-preprocess-executables-with-tool{command=sh}"]},
        {"flags": ["--iree-preprocessing-transform-spec-filename=files/spec.mlir"]},
        {"flags": ["--iree-opt-data-tiling", "@files/more", "x"]},
        {"lowering": ["transform-interpreter"]},
        {"provider": "a b"},
        {"provider": "libevil.so"},
        {"good_toolchain": "."},
        {"flagfile": "files/more"},
    ],
)
def test_what_is_not_known_to_be_harmless_needs_trust(options):
    folder = edited(lambda result: result["replay"]["options"].update(options))
    with pytest.raises(reducer.BadInput, match="add --trust"):
        reducer.verify(folder)
    with pytest.raises(reducer.BadInput, match="add --trust"):
        versions.bisect(Path(folder), Options(), None, None, ignore)


def test_a_version_is_never_a_folder():
    script("evil/bin/iree-compile", f"touch {Path.cwd()}/mark")
    done = cli("versions", edited(lambda result: result["versions"].update({"iree-base-compiler": "evil"})))
    assert (done.returncode, "not a release number" in done.stderr, Path("mark").exists()) == (2, True, False)


def test_our_own_bundle_needs_no_flag_until_it_is_edited_or_moves_to_another_machine(monkeypatch):
    folder = reducer.reduce(chain(3, {1: "Sin"}), oracle=fake_compiler(Sin="no sine")).bundle
    assert [reducer.verify(path).status for path in (folder, f"{folder}/repro.zip")] == ["fails", "fails"]
    file = Path(folder, "result.json")
    original = file.read_text()
    file.write_text(original.replace("compiler.sh", "other.sh"))
    assert cli("verify", folder).returncode == 2
    file.write_text(original)
    monkeypatch.setenv("REDUCE_CACHE", "another")
    assert (cli("verify", folder).returncode, cli("verify", folder, "--trust").returncode) == (2, 1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda result: result["replay"].update(options=[]),
        lambda result: result["replay"]["options"].update(flags=3),
        lambda result: result["replay"]["options"].update(rtol="x"),
        lambda result: result["replay"]["options"].update(env={"A": 1}),
        lambda result: result["replay"]["signature"].update(parts=[]),
        lambda result: result["replay"].pop("signature"),
        lambda result: result.update(stage=None),
        lambda result: result["replay"]["signature"].update(kind="numerics"),  # but it has no mismatch
    ],
)
def test_a_damaged_result_is_bad_input(damage):
    with pytest.raises(reducer.BadInput, match="damaged"):
        reducer.verify(edited(damage))


def test_a_zip_may_unpack_to_only_so_much(monkeypatch):
    monkeypatch.setattr(archive, "UNPACKED_LIMIT", 10**6)
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("repro.onnx", bytes(2 * 10**6))
    with pytest.raises(reducer.BadInput, match="too large to unpack"):
        reducer.verify("bomb.zip")
