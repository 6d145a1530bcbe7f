"""What a long job does to be of use sooner."""

import json
from pathlib import Path

import pytest
from helpers import SCRIPTS, chain, kinds, model, reproducer, script

import reducer
from reducer.workflows import saving


def test_a_first_verified_bundle_comes_while_the_search_goes_on(monkeypatch):
    monkeypatch.setattr(saving, "_EARLY_SECONDS", 0)
    early = []

    def watch(progress):
        if "a first verified bundle" in (progress.note or ""):
            early.append(json.loads(Path("out/result.json").read_text()))

    def oracle(proto):
        return {"Sin", "Cos"} <= set(kinds(proto))

    result = reducer.reduce(chain(64, {20: "Sin", 44: "Cos"}), oracle=oracle, output="out", progress=watch)
    assert [(one["verified"], 1 < one["after"]["nodes"] <= 16) for one in early] == [(True, True)]
    assert (result.verified, kinds(reproducer(result))) == (True, ["Sin", "Cos"])
    assert json.loads(Path("out/result.json").read_text())["probes"] > early[0]["probes"]


@pytest.mark.parametrize("options", [{}, {"skip_passes": "lower-ranks"}])
@pytest.mark.long
def test_the_first_wrong_value_is_tried_first(options):
    script(
        "bin/iree-compile",
        f'[ -f "$1" ] && sed -i s/onnx.Sin/onnx.Cos/ "$1"\nexec {SCRIPTS}/iree-compile "$@"',
    )
    nodes = " ".join(f"v{at + 1} = {'Sin' if at == 11 else 'Neg'} (v{at})" for at in range(28))
    path = model(f"g (float[2] v0) => (float[2] v28) {{ {nodes} }}")
    result = reducer.reduce(path, stage="numerics", toolchain="bin", backend="vmvx", **options)
    assert (result.verified, kinds(reproducer(result))) == (True, ["Sin"])
    first = result.statistics["keep-suspects"]
    assert (first["nodes_removed"], first["accepted"]) == (27, 1)
