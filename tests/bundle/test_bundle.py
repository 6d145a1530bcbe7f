"""The bundle's folder, script and issue."""

import json
import os
import shutil
import zipfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from helpers import STORED, chain, cli, fake_compiler, replay, script

import reducer
from reducer.bundle import archive, sections
from reducer.bundle.filing import filing
from reducer.errors import shortened


def sine(name="chain.onnx", length=5, **options):
    return reducer.reduce(chain(length, {2: "Sin"}, name), oracle=fake_compiler(Sin="no sine"), **options)


def test_the_script_exits_1_0_and_125():
    folder = sine().bundle
    assert replay(folder).returncode == 1
    fake_compiler(Cos="fixed")
    assert replay(folder).returncode == 0
    fake_compiler(Sin="something else")
    assert replay(folder).returncode == 125
    assert cli("verify", folder).returncode == 125


def test_json_is_all_that_stdout_holds():
    done = cli(
        chain(5, {2: "Sin"}, "zoo/bert/model.onnx"), "--oracle", fake_compiler(Sin="no sine"), "--json"
    )
    result = json.loads(done.stdout)
    assert (done.returncode, result.pop("bundle")) == (0, "bert-repro")
    assert result == json.loads(Path("bert-repro/result.json").read_text())
    assert (result["format"], result["status"], result["after"]["nodes"]) == (1, "reduced", 1)


def test_another_models_bundle_is_never_replaced():
    sine("a/m.onnx")
    assert sine("b/m.onnx", 6).bundle == "m-repro-2"
    with pytest.raises(reducer.BadInput, match="another model"):
        sine("b/m.onnx", 6, output="m-repro")
    assert json.loads(Path("m-repro/result.json").read_text())["before"]["nodes"] == 5


def test_a_rerun_keeps_the_users_files_and_a_failed_one_keeps_the_bundle():
    folder = Path(sine().bundle)
    (folder / "notes.txt").write_text("mine")
    assert sine().bundle == str(folder)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert reducer.reduce("chain.onnx", oracle=fake_compiler(Cos="no")).status == "passes"
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before
    assert before[folder / "notes.txt"] == b"mine"
    assert "notes.txt" not in zipfile.ZipFile(folder / "repro.zip").namelist()


@pytest.mark.long
def test_a_huge_and_hostile_log_stays_text_and_loses_its_paths(tmp_path):
    noise = f"echo 'error: ``` <img src=x> in {tmp_path}/a and /home/alice/b'; yes $(seq 200) | head -n 20000"
    oracle = script("noisy.sh", f'grep -aq Sin "$1" || exit 0; {noise}; exit 1')
    folder = Path(reducer.reduce(chain(3, {1: "Sin"}), oracle=str(oracle)).bundle)
    text = (folder / "issue.md").read_text()
    assert len(text) < sections.BODY_LIMIT
    assert "````\nerror: ``` <img" in text
    assert "<img" not in text.splitlines()[0] + (folder / "report.html").read_text()
    assert str(tmp_path) not in text + (folder / "error.log").read_text()
    assert "alice" not in text


def test_a_file_too_large_for_the_zip_stays_beside_it(tmp_path, monkeypatch):
    folder = Path(sine().bundle)
    monkeypatch.setattr(archive, "ZIP_LIMIT", 600_000)
    (folder / "repro.onnx.data").write_bytes(os.urandom(200_000))
    assert archive.pack(folder, ["repro.onnx", "repro.onnx.data"]) == ["repro.onnx.data"]
    archive.unpack(folder / "repro.zip", tmp_path / "elsewhere")
    assert (tmp_path / "elsewhere/repro.onnx.data").stat().st_size == 200_000


def test_a_section_is_replaced_and_the_users_edits_stay():
    text = sections.with_section("# T\n\n### A\n\nmy words\n", "Releases", "old")
    assert (
        sections.with_section(text, "Releases", "new") == "# T\n\n### A\n\nmy words\n\n#### Releases\n\nnew\n"
    )


def test_a_stored_bundle_of_format_1_opens_and_still_fails():
    shutil.copy(STORED / "bundle-ff408ea.zip", "repro.zip")
    result = reducer.verify("repro.zip")
    assert (result.status, result.stage) == ("fails", "compilation")
    found = filing(Path("repro.zip"))
    link = urlsplit(found.links["new"])
    assert link.path == "/llvm/torch-mlir/issues/new"
    assert parse_qs(link.query)["title"] == [found.title]
    assert found.command.startswith("gh issue create --repo llvm/torch-mlir --title")


def test_a_bundle_of_a_later_format_asks_for_an_upgrade():
    Path("result.json").write_text('{"format": 2}')
    with pytest.raises(reducer.BadInput, match="upgrade"):
        reducer.verify(".")


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("cut.zip", "not a whole zip file"),
        ("nowhere", "no such bundle"),
        ("answer", "not describe a reproducer"),
    ],
)
def test_what_is_no_whole_bundle_gets_one_line(path, words):
    result = reducer.reduce(chain(1, {0: "Sin"}), oracle=fake_compiler(Sin="no sine"))
    Path("cut.zip").write_bytes(Path(result.bundle, "repro.zip").read_bytes()[:500])
    Path("answer").mkdir()
    Path("answer/result.json").write_text('{"status": "passes"}')
    with pytest.raises(reducer.BadInput, match=words):
        reducer.verify(path)


def test_a_long_message_keeps_its_start_and_its_reason():
    short = shortened("it fails " + "on and " * 100 + "because the axis is 7")
    assert len(short) <= 200 and short.startswith("it fails on") and short.endswith("the axis is 7")
