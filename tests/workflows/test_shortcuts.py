"""What a long job does to be of use sooner."""

import json
import time
from pathlib import Path

import pytest
from helpers import SCRIPTS, chain, cli, fake_compiler, kinds, model, reproducer, script

import reducer
from reducer.failures import timeouts
from reducer.inputs.provider import InputProvider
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
    assert [(one["verified"], 1 < one["after"]["nodes"] <= 10) for one in early[-1:]] == [(True, True)]
    assert (result.verified, kinds(reproducer(result))) == (True, ["Sin", "Cos"])
    assert json.loads(Path("out/result.json").read_text())["probes"] > early[-1]["probes"]
    assert result.timings["first_bundle"] == early[-1]["timings"]["first_bundle"]


def test_a_bundle_of_over_ten_nodes_is_not_timed_as_the_first():
    result = reducer.reduce(chain(12), oracle=lambda proto: len(kinds(proto)) == 12, passes=["strip-names"])
    assert (result.verified, "first_bundle" in result.timings) == (True, False)


def meeting_compiler(runs):
    """Its first runs wait for each other, and note it if they were alone."""
    here = Path.cwd()
    Path("started").mkdir()
    return script(
        "compiler.sh",
        f"""touch {here}/started/$$
        for try in $(seq 20); do [ "$(ls {here}/started | wc -l)" -lt {runs} ] && sleep 0.2; done
        [ "$(ls {here}/started | wc -l)" -ge {runs} ] || touch {here}/alone
        if grep -aq Sin "$1"; then echo "error: no sine"; exit 1; fi""",
    )


def test_with_jobs_the_original_its_repeat_and_the_control_run_side_by_side():
    done = cli(chain(3, {1: "Sin"}), "--oracle", meeting_compiler(3), "-j", 4, "--json")
    result = json.loads(done.stdout)
    assert (result["after"]["nodes"], Path("alone").exists()) == (1, False)
    assert 0 < result["timings"]["first_bundle"] <= result["seconds"] + 0.1


def test_a_command_that_cannot_run_beside_itself_does_not_fail_a_sound_model():
    lock = Path("lock").absolute()
    compiler = script("compiler.sh", f"mkdir {lock} || exit 1\nsleep 0.3\nrmdir {lock}")
    assert reducer.reduce(chain(3), oracle=str(compiler)).status == "passes"


def test_a_candidate_that_hangs_gets_far_less_time_than_the_original_took(monkeypatch):
    monkeypatch.setattr(timeouts, "_SLACK", 0.2)
    compiler = script(
        "compiler.sh",
        f"""grep -aq Sin "$1" || exit 0
        if grep -aq node9 "$1"; then sleep 2; fi
        if ! grep -aq Cos "$1"; then touch {Path.cwd()}/hung; sleep 4; exit 0; fi
        echo "error: bad pair"; exit 1""",
    )
    path = chain(10, {0: "Sin", 1: "Cos"})
    result = reducer.reduce(path, oracle=str(compiler), jobs=1, passes=["delete-nodes"])
    assert kinds(reproducer(result)) == ["Sin", "Cos"]
    assert Path("hung").exists() and result.statistics["delete-nodes"]["invalid"] >= 1


def test_a_candidate_on_which_the_reference_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(timeouts, "_SLACK", 0.2)
    validate, given_up = InputProvider.validate, []

    def hanging(self, case, parent, cancel):
        if case.program.nodes == 1 and parent.ran and not given_up:
            ends = time.monotonic() + 60
            while time.monotonic() < ends and not cancel.is_set():
                time.sleep(0.01)
            given_up.append(cancel.is_set())
            cancel.check()
        return validate(self, case, parent, cancel)

    monkeypatch.setattr(InputProvider, "validate", hanging)
    result = reducer.reduce(
        chain(3, {1: "Sin"}), oracle=fake_compiler(Sin="no sine"), jobs=1, passes=["delete-nodes"]
    )
    assert (result.verified, given_up) == (True, [True])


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
