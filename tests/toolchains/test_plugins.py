"""Toolchains that other packages add."""

import json
import os
import tomllib
from pathlib import Path

import onnx
from helpers import CASES, ROOT, chain, cli, fake_compiler, kinds, replay

PLUGIN = ROOT / "examples" / "openvino-plugin"


def with_entry_points(entries):
    """Return an environment in which a package with these toolchains is installed."""
    info = Path("site/plugin-1.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    lines = "".join(f"{name} = {target}\n" for name, target in entries.items())
    (info / "entry_points.txt").write_text(f"[reducer.toolchains]\n{lines}")
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(info.parent.absolute()), str(PLUGIN)])}


def test_the_openvino_plugin_reduces_a_real_bug():
    project = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]
    env = with_entry_points(project["entry-points"]["reducer.toolchains"])
    done = cli(CASES / "openvino_reduce_axes.onnx", "--tool", "openvino", "-o", "out", "--json", env=env)
    result = json.loads(done.stdout)
    assert (result["verified"], result["stage"]) == (True, "numerics")
    assert (kinds(onnx.load("out/repro.onnx")), result["repository"]) == (
        ["ReduceL1"],
        "openvinotoolkit/openvino",
    )
    assert "### Device used for inference\n\nCPU" in Path("out/issue.md").read_text()
    assert (replay("out").returncode, cli("verify", "out", env=env).returncode) == (1, 1)
    assert "install its plugin" in cli("verify", "out").stderr


def test_a_broken_plugin_troubles_only_those_who_ask_for_it():
    env = with_entry_points({"broken": "no_such_module:Tool"})
    done = cli("check", chain(1), "--tool", "broken", env=env)
    assert (done.returncode, "cannot be loaded" in done.stderr) == (2, True)
    assert cli("check", chain(1), "--oracle", fake_compiler(Sin="no"), env=env).returncode == 0
