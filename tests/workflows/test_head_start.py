"""The weightless model is reduced while the original runs, and counts only if the two fail alike."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import SCRIPTS, kinds, model, reproducer, script

import reducer
from reducer.workflows import head_start, saving


def reduce_heavy(with_weights, **more):
    """The compiler fails on Sin. With the weights, it waits for a replay of repro.sh, then does as told."""
    proto = onnx.load(model("g (float[1500] x) => (float[1500] y) { t = MatMul (x, w) y = Sin (t) }"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1500, 1500), np.float32), "w"))
    onnx.save(proto, "heavy.onnx")
    script(
        "bin/iree-compile",
        f"""if [ -f "$1" ] && [ "$(wc -c <"$1")" -gt 1000000 ]; then
            until [ -e {Path.cwd()}/replayed ]; do sleep 0.1; done
            {with_weights}
        fi
        [ -z "$REPRO_DIR" ] || touch {Path.cwd()}/replayed
        grep -qs onnx.Sin "$1" && echo "error: planted" && exit 1
        exec {SCRIPTS}/iree-compile "$@" """,
    )
    options = {"toolchain": "bin", "backend": "vmvx", "jobs": 2, "timeout": 60, "no_pass_test": True}
    return reducer.reduce("heavy.onnx", stage="compilation", **options, **more)


def test_the_result_is_verified_before_the_original_ends():
    result = reduce_heavy(":")
    assert (result.verified, result.signature, kinds(reproducer(result))) == (True, "planted", ["Sin"])


def test_a_model_of_many_nodes_gets_a_head_start_if_it_fails_at_once(monkeypatch):
    monkeypatch.setattr(head_start, "_BYTES_PER_NODE", 1 << 30)
    monkeypatch.setattr(head_start, "_BYTES_PER_SECOND", 200_000)
    result = reduce_heavy(":")
    assert (result.verified, result.signature, kinds(reproducer(result))) == (True, "planted", ["Sin"])


def test_nothing_is_left_or_announced_when_the_original_passes(monkeypatch):
    monkeypatch.setattr(saving, "_EARLY_SECONDS", 0)
    notes = []
    result = reduce_heavy("exit 0", progress=lambda progress: notes.append(progress.note or ""))
    assert not any("verified bundle" in note for note in notes)
    assert (result.status, result.bundle, list(Path().glob("heavy-repro*"))) == ("passes", None, [])


@pytest.mark.long
def test_another_failure_of_the_original_is_the_one_reduced():
    result = reduce_heavy('echo "error: too heavy"; exit 1')
    assert (result.verified, result.signature, kinds(reproducer(result))) == (True, "too heavy", ["MatMul"])
