"""Bisecting releases, against stand-in releases in the cache."""

import math
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import chain, cli, fake_compiler, script
from hypothesis import given
from hypothesis import strategies as st

import reducer
from reducer.bundle import stored
from reducer.core import Flag
from reducer.failures.failure import Observation
from reducer.job import prepare
from reducer.options import Options
from reducer.oracle import keys
from reducer.progress import ignore
from reducer.system import folders, packages
from reducer.toolchains import opening
from reducer.toolchains.iree.help import Help
from reducer.toolchains.iree.releases import RELEASES
from reducer.toolchains.iree.targets import translated
from reducer.workflows import versions

BEHAVIOUR = {
    "20240828.999": "exit 0",
    "2.9.0": "echo 'error: other'; exit 1",
    "3.0.0": "echo 'error: planted'; exit 1",
    "3.1.0": "echo 'error: planted'; exit 1",
    "3.2.0": "echo 'iree-compile: Unknown command line argument'; exit 1",
    "3.10.0": "exit 0",
    "3.11.0": "exit 0",
}


@pytest.fixture
def index(monkeypatch):
    for release, behaviour in BEHAVIOUR.items():
        root = folders.cache_folder("releases", f"iree-{release}")
        script(
            root / "bin/iree-compile",
            f'[ "$1" = repro.mlir ] && grep -q onnx.Sin "$1" || exit 0; {behaviour}',
        )
        script(root / "bin/python", f'exec {sys.executable} "$@"')
        script(root / "bin/iree-import-onnx", 'cp "$1" "$3"; sed -i s/Sin/onnx.Sin/ "$3"')
        (root / f"lib/python3.11/site-packages/iree_base_compiler-{release}.dist-info").mkdir(parents=True)
        (root / "installed").touch()
    monkeypatch.setattr(opening, "available_releases", lambda options: sorted(BEHAVIOUR, key=RELEASES.order))


def test_a_bundle_gets_its_table(index):
    bundle = reducer.reduce(
        chain(2, {1: "Sin"}), stage="compilation", toolchain="3.1.0", backend="vmvx"
    ).bundle
    found = versions.bisect(Path(bundle), Options(), None, None, ignore)
    assert (found.first_bad, found.fixed_in) == ("3.0.0", "3.10.0")
    assert list(found.releases.values())[:6] == ["passes", "different", "same", "same", "unusable", "passes"]
    assert "compare/v3.1.0...v3.10.0" in Path(bundle, "issue.md").read_text()
    assert "compare/candidate-20240828.999...iree-3.0.0" in found.table


def test_a_network_fault_keeps_what_was_learnt(index, monkeypatch):
    install, asked = packages.install, []

    def flaky(tool, release, *more):
        asked.append(release)
        if release == "3.0.0" and asked.count(release) == 1:
            raise packages.Unreachable("cannot download")
        return install(tool, release, *more)

    monkeypatch.setattr(packages, "install", flaky)
    path, options = chain(2, {1: "Sin"}), Options(stage="compilation", toolchain="3.1.0", backend="vmvx")
    with pytest.raises(reducer.BadInput, match=r"So far: .*3\.10\.0 passes"):
        versions.bisect(path, options, None, None, ignore)
    assert versions.bisect(path, options, "3.0.0", None, ignore).first_bad is None
    assert asked.count("3.10.0") == 1


def test_the_cache_is_listed_and_cleared(index):
    assert "iree 3.10.0" in cli("cache").stdout
    assert "removed 7 releases" in cli("cache", "clear").stdout
    assert packages.cached() == []


@given(st.integers(0, 40), st.integers(0, 40), st.sets(st.integers(0, 79), max_size=4))
def test_the_edge_is_found_past_unusable_releases(bad, good, unusable):
    truth = {
        str(n): "unusable" if n in unusable else "same" if n < bad else "passes" for n in range(bad + good)
    }
    asked = []
    edge = versions.find_edge(list(truth), lambda release: asked.append(release) or truth[release])
    same, passes = ([release for release in truth if truth[release] == word] for word in ("same", "passes"))
    assert edge == (same[-1] if same else None, passes[0] if passes else None)
    assert len(asked) <= 2 * math.log2(len(truth) + 2) + len(unusable) + 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("--iree-rocm-target-chip=gfx1100", "--iree-hip-target=gfx1100"),
        ("--iree-flow-enable-aggressive-fusion", "--iree-dispatch-creation-enable-aggressive-fusion"),
        ("--iree-unknown=1", "--iree-unknown=1"),
    ],
)
def test_renamed_flags_are_translated(old, new):
    known = Help(frozenset({"--iree-hip-target", "--iree-dispatch-creation-enable-aggressive-fusion"}), ())
    assert str(translated(Flag("compile", (old,)), known)) == new


def test_old_releases_get_the_onnx_and_numpy_of_their_time():
    assert RELEASES.requirements("20240724.964")[::2] == [
        "iree-compiler==20240724.964",
        "onnx==1.16.2",
    ]
    assert RELEASES.requirements("3.10.0")[::2] == ["iree-base-compiler==3.10.0", "onnx==1.17.0"]


def test_a_search_with_other_inputs_does_not_resume():
    path = chain(1, shape=(2000,))
    values = np.zeros(2000, np.float32)
    np.save("x.npy", values)

    def resumes(inputs):
        cache = keys.open_cache(prepare(path, Options(oracle="true").but(inputs=inputs)), "reduce")
        cache.put("probe", Observation())
        return bool(cache.store.resumed)

    assert [resumes({"v0": values}), resumes({"v0": values})] == [False, True]
    values[1000] = 1  # where the repr of an array shows nothing
    assert [resumes({"v0": values}), resumes({"v0": "x.npy"}), resumes({"v0": "x.npy"})] == [
        False,
        False,
        True,
    ]
    np.save("x.npy", values)
    assert not resumes({"v0": "x.npy"})


def test_a_file_that_was_deleted_beside_the_zip_stays_in_it():
    result = reducer.reduce(chain(3, {1: "Sin"}), oracle=fake_compiler(Sin="no sine"))
    folder = Path(result.bundle)
    (folder / "repro.onnxtxt").unlink()
    stored.add_section(folder, result, "Releases", "none")
    assert "repro.onnxtxt" in zipfile.ZipFile(folder / "repro.zip").namelist()
