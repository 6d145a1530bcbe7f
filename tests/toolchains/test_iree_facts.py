"""What is known about IREE's flags, tags and passes, with no run of it."""

from pathlib import Path

import numpy as np
import pytest

from reducer.core.commands import Place
from reducer.core.flags import group_words
from reducer.system import packages, process
from reducer.toolchains.iree import forms, targets
from reducer.toolchains.iree.help import Help
from reducer.toolchains.iree.releases import RELEASES
from reducer.toolchains.iree.signature import lost_in_conversion

DEVICE, LOCAL = "--iree-hal-target-device", "--iree-hal-local-target-device-backends"


@pytest.mark.parametrize(
    ("words", "backend"),
    [
        ([f"{LOCAL}=llvm-cpu", f"{DEVICE}=hip"], "rocm"),
        ([f"{DEVICE}=amdgpu"], "rocm"),
        ([f"{DEVICE}=local", f"{LOCAL}=vmvx"], "vmvx"),
        (["--iree-hal-target-backends=cuda", f"{LOCAL}=llvm-cpu"], "cuda"),
    ],
)
def test_the_device_decides_the_backend(words, backend):
    assert targets.backend_of(group_words("compile", words)) == backend


def test_a_renamed_flag_is_translated_both_ways():
    old, new = "--iree-opt-import-parameters", "--iree-parameter-import"
    for given, known in ((old, new), (new, old)):
        [flag] = group_words("compile", [f"{given}=a.irpa"])
        assert str(targets.translated(flag, Help(frozenset([known])))) == f"{known}=a.irpa"


def test_links_name_tags_that_exist():
    tags = [RELEASES.tag(release) for release in ("2.9.0", "3.0.0", "3.1.0", "3.7.1")]
    assert tags[:3] == ["iree-2.9.0rc20241108", "iree-3.0.0", "v3.1.0"] and len(tags[3]) == 40


@pytest.mark.parametrize(
    ("place", "repository"),
    [
        (Place(compiler_pass="FuseQuantizedOps"), "llvm/torch-mlir"),
        (Place(compiler_pass="RecomposeComplexOpsPass"), "llvm/torch-mlir"),
        (Place(compiler_pass="FuncConversionPass"), "iree-org/iree"),
        (Place(lowering_of="AveragePool"), "llvm/torch-mlir"),
        (Place(lowering_of="stablehlo.reduce_window"), "iree-org/iree"),
    ],
)
def test_a_place_belongs_to_its_project(place, repository):
    assert forms.form_for("compilation", place, ()).repository == repository


def test_releases_are_listed_from_the_index_of_uv_toml_and_for_the_oldest_python(monkeypatch):
    def ask(command, seconds):
        assert "--index-url=file:///mirror" in command
        is_old = "--python-version=3.11" in command
        return process.Outcome(0, "Available versions: " + ("3.1.0, 2.9.0" if is_old else "3.1.0"))

    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_CONFIG_FILE"):
        monkeypatch.delenv(name, raising=False)
    Path("uv.toml").write_text('[[index]]\nurl = "file:///mirror"\ndefault = true\n')
    monkeypatch.setattr(process, "ask", ask)
    monkeypatch.setattr(packages, "_has_oldest_python", lambda: False)
    assert packages.versions_of("iree-base-compiler", ()) == ["3.1.0", "2.9.0"]


def test_one_large_element_excuses_no_error_in_the_small_ones():
    want = np.float32([1000, 1, 2])
    assert lost_in_conversion({"float32": "float16"}, [want], [want * 1.002])
    assert lost_in_conversion({"float32": "float16"}, [want], [np.float32([1000, -20, 25])]) is None
