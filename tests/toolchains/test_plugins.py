"""Toolchains that other packages add."""

import json
import tomllib
from pathlib import Path

import onnx
import pytest
from helpers import CASES, ROOT, chain, cli, fake_compiler, kinds, replay, with_entry_points

GROUP = "reducer.toolchains"
PLUGIN = ROOT / "examples" / "openvino-plugin"


@pytest.mark.long
def test_the_openvino_plugin_reduces_a_real_bug():
    project = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]
    env = with_entry_points(GROUP, project["entry-points"][GROUP], PLUGIN)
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
    env = with_entry_points(GROUP, {"broken": "no_such_module:Tool"}, PLUGIN)
    done = cli("check", chain(1), "--tool", "broken", env=env)
    assert (done.returncode, "cannot be loaded" in done.stderr) == (2, True)
    assert cli("check", chain(1), "--oracle", fake_compiler(Sin="no"), env=env).returncode == 0
