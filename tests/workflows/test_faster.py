"""`reduce fix --faster`. The toy's times are planted, so none of its tests depends on the clock."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from helpers import SCRIPTS, chain, cli, kinds, model
from toy import Toy, plant_fixture, refusing  # noqa: F401

import reducer
from reducer.core import Case, Hint
from reducer.core.commands import Kernel
from reducer.core.repairs import Switch
from reducer.failures.slowdown.builds import Build, NotTimed
from reducer.job import for_timing, prepare
from reducer.options import Options
from reducer.repairs.hot_spots import hot_spots
from reducer.system.process import Cancel
from reducer.toolchains import registry
from reducer.toolchains.iree.diagnostics import LocatedOps


class Timed(Toy):
    """`cost(kind, rows, flags)` gives the milliseconds of an op. A run takes 1 ms more than its ops."""

    cost = None
    offered = ()
    timed = None

    def takes(self, flag):
        return True

    def speedups(self, case):
        return [Switch("compile", word) for word in self.offered]

    def kernels(self, case, context):
        return [Kernel(op.id, time / 1000, Hint(names=(op.id,))) for op, time in self._times(case)]

    def _times(self, case):
        rows, flags = max(len(one) for one in case.inputs.values()), [str(flag) for flag in case.flags]
        return [(op, type(self).cost(op.kind, rows, flags) or 0) for op in case.graph.ops.values()]

    def source_for(self, case):
        if not (self.is_timed and case.inputs):
            return self.source()
        total = 1 + sum(time for _, time in self._times(case))
        report = f'if sys.argv[-1] == "time":\n    print("milliseconds:", {total})\n    sys.exit()\n'
        return report + self.source()

    def run(self, command, context, mode):
        self.timed.extend([self.backend] if command.argv[-1] == "time" else [])
        return super().run(command, context, mode)


@pytest.fixture
def costing(plant, monkeypatch):
    """Returns a function that plants the times, and the flags on offer."""
    entries = registry._entries() | {"toy": SimpleNamespace(load=lambda: Timed)}
    monkeypatch.setattr(registry, "_entries", lambda: entries)
    monkeypatch.setattr(Timed, "timed", [])

    def set_costs(cost, *offered):
        monkeypatch.setattr(Timed, "cost", cost if callable(cost) else lambda kind, *_: cost.get(kind))
        monkeypatch.setattr(Timed, "offered", offered)

    return set_costs


def dense(rows="2", last="Softmax"):
    weights = ", ".join(str(number / 10) for number in range(-6, 6))
    return model(
        f"""g (float[{rows},4] x) => (float[{rows},3] y) <float[4,3] w = {{{weights}}}> {{
          [dense] h = Gemm (x, w)
          [last] y = {last} (h) }}"""
    )


def faster(path, **options):
    return reducer.fix(path, **{"tool": "toy", "faster": True, "no_bundles": True, **options})


def names(fix):
    return [step.get("add") or step["rule"] for step in fix.steps]


def report(fix):
    return Path(fix.folder, "fix.md").read_text()


def test_gains_are_taken_until_the_next_is_small_and_each_is_reported(costing):
    def cost(kind, rows, flags):
        return {"Gemm": 95, "MatMul": 5 if "--tile" in flags else 15, "Softmax": 0.5}.get(kind)

    costing(cost, "--useless", "--tile")
    fix = faster(dense())
    assert (fix.status, names(fix), fix.flags) == ("fixed", ["gemm-as-matmul", "--tile"], ["--tile"])
    assert [(one.before, one.after) for gain in fix.gains for one in gain.times] == [
        (96.5, 16.5),
        (16.5, 6.5),
    ]
    assert kinds(onnx.load(Path(fix.folder, "model.onnx"))) == ["MatMul", "Softmax"]
    assert "For speed: 5.8 times as fast" in report(fix) and "it is 14.8 times as fast" in report(fix)
    assert "little or nothing" in fix.speed.tried["use --useless"]
    assert (fix.speed.hot[0].kind, fix.speed.hot[0].op) == ("Gemm", "dense")  # although that is now a MatMul
    assert fix.gains[0].bytes.keys() == {"model", "memory"}
    assert len(Timed.timed) <= 70


def test_a_model_with_nothing_to_gain_gets_no_step(costing):
    costing({"Gemm": 20, "MatMul": 19}, "--useless", "--opt-level=O3")
    fix = faster(dense())
    assert (fix.status, fix.steps, fix.speed.search) == ("passes", [], "ended")
    assert "no clear gain" in fix.speed.tried["use --opt-level=O3"]
    assert "No change that was tried makes it clearly faster." in report(fix)


def test_a_faster_model_that_is_wrong_is_not_kept(costing, plant):
    costing({"Gemm": 95, "MatMul": 5})
    plant(on_run='if b"MatMul" in content: outputs = [one[:, ::-1] for one in outputs]')
    fix = faster(dense())
    assert (fix.status, fix.steps) == ("passes", [])
    assert "fails at numerics" in fix.speed.tried["write Gemm as MatMul and Add"]


@pytest.mark.long
def test_what_helps_a_part_and_not_the_whole_is_not_kept(costing, monkeypatch):
    costing({"Gemm": 95, "MatMul": 5})
    own = Timed._times

    def with_a_clash(self, case):
        clashes = {"MatMul", "Softmax"} <= {op.kind for op in case.graph.ops.values()}
        return [(op, time + 50 * clashes) for op, time in own(self, case)]

    monkeypatch.setattr(Timed, "_times", with_a_clash)
    fix = faster(dense())
    assert fix.steps == [] and "1.1 times as slow" in fix.speed.tried["write Gemm as MatMul and Add"]


@pytest.mark.long
def test_a_step_that_leaves_one_size_slower_is_kept_only_if_another_size_is_chosen(costing):
    costing(lambda kind, rows, _: {"Gemm": 10 * rows**3, "MatMul": 15}.get(kind))
    fix = faster(dense("batch"))
    outcome = fix.speed.tried["write Gemm as MatMul and Add"]
    assert fix.steps == [] and "1.5 times as slow on generated inputs" in outcome
    assert "times as fast on batch=" in outcome and outcome[18:] in next(fix.speed.sentences())
    assert names(faster("model.onnx", dims={"batch": 3})) == ["gemm-as-matmul"]


@pytest.mark.long
def test_a_step_that_gives_back_some_of_a_gain_at_one_size_says_so(costing):
    def cost(kind, rows, flags):
        plain, tiled = (9, 15) if rows == 1 else (99, 9)
        return {"Gemm": 500, "MatMul": tiled if "--tile" in flags else plain}.get(kind)

    costing(cost, "--tile")
    fix = faster(dense("batch"))
    assert names(fix) == ["gemm-as-matmul", "--tile"]
    assert "For speed: 1.6 times as slow on generated inputs, 10.0 times as fast on" in report(fix)


@pytest.mark.long
def test_a_flag_of_the_users_is_not_overridden_and_may_be_dropped_if_it_is_for_speed(costing):
    def cost(kind, rows, flags):
        return {"Sin": 10 + 80 * ("--tile" in flags) + 80 * ("--mine" in flags)}.get(kind)

    costing(cost, "--tile")
    fix = faster(dense(last="Sin"), flags=["--tile", "--mine"])
    assert (fix.flags, [step["remove"] for step in fix.steps]) == (["--mine"], ["--tile"])


@pytest.mark.long
def test_a_recipe_has_its_steps_for_speed_timed_again(costing):
    costing({"Gemm": 95, "MatMul": 15})
    recipe = Path(faster(dense(), output="first").folder)
    costing({"Gemm": 39, "MatMul": 9})
    again = faster("model.onnx", faster=False, recipe=recipe, output="second")
    assert (names(again), again.gains[0].factor) == (["gemm-as-matmul"], pytest.approx(4))
    costing({"Gemm": 9, "MatMul": 9})
    last = faster("model.onnx", faster=False, recipe=recipe, output="third")
    assert (last.status, last.steps) == ("passes", []) and "is left out" in last.notes[-1]


@pytest.mark.long
def test_a_target_that_cannot_run_is_not_timed_and_the_cpu_does_not_choose_for_it(costing):
    costing({"Gemm": 95, "MatMul": 15})
    recipe = Path(faster(dense(), backend="gpu", output="first").folder)
    Path("no-gpu").touch()
    Timed.timed.clear()
    fix = faster("model.onnx", backend="gpu", output="second")
    assert (fix.status, fix.steps, fix.speed.not_timed) == ("passes", [], "there is no gpu here; install it")
    kept = faster("model.onnx", recipe=recipe, backend="gpu", output="third")
    assert (kept.status, names(kept), kept.gains) == ("fixed", ["gemm-as-matmul"], [None])
    assert Timed.timed == [] and "not timed here" in report(kept)
    with pytest.raises(reducer.BadInput, match="has to time the target"):
        faster("model.onnx", backend="gpu", stage="benchmark")


def test_no_step_for_speed_is_taken_where_the_numbers_cannot_be_checked(costing):
    costing(lambda kind, rows, flags: 5 if flags else 50, "--tile")
    fix = faster(model("g (float[2,4] x) => (float[2,4] y) { a = Exp (x) n = Neg (a) y = Log (n) }"))
    assert (fix.status, fix.steps, Timed.timed) == ("inconclusive", [], [])
    assert "not checked" in fix.speed.not_timed


def test_without_the_option_a_slow_fix_says_so_in_one_line(costing, plant):
    costing({"Gemm": 20, "Exp": 179})
    plant(on_load=refusing("Softmax"))
    fix = faster(dense(), faster=False)
    [line] = fix.speed.sentences()
    assert (names(fix), fix.slowdowns) == (["softmax-as-arithmetic"], [])
    assert "200 ms, against" in line and "Softmax takes 90% of the time, led by the op last." in line


def test_a_fix_within_the_limit_has_no_such_line(costing):
    costing({"Gemm": 20})
    assert list(faster(dense(), faster=False, slower_than="1s").speed.sentences()) == []


@pytest.mark.long
def test_what_stays_slow_gets_a_bundle_and_blocks_only_where_its_stage_is_asked_for(costing):
    costing({"Sin": 400})
    fix = faster(chain(3, {1: "Sin"}), no_bundles=False)
    bundle = Path(fix.folder, fix.slowdowns[0]["bundle"])
    result = json.loads((bundle / "result.json").read_text())
    assert (fix.status, result["verified"], result["stage"]) == ("passes", True, "benchmark")
    assert kinds(onnx.load(bundle / "repro.onnx")) == ["Sin"]
    held = faster("chain.onnx", faster=False, stage="benchmark", output="held")
    assert (held.status, held.blockers[0]["stage"], held.slowdowns) == ("unfixed", "benchmark", [])


@pytest.mark.long
def test_what_stays_slow_gets_a_bundle_where_its_new_form_is_as_slow_on_the_baseline(costing, monkeypatch):
    costing({"Gemm": 95, "MatMul": 30})
    own = Timed._times

    def times(self, case):
        is_good = self.setup.options.toolchain
        return [(op, 2 if is_good and op.kind == "Gemm" else time) for op, time in own(self, case)]

    monkeypatch.setattr(Timed, "_times", times)
    fix = faster(dense(), good_toolchain=sys.prefix, no_bundles=False)
    assert (names(fix), fix.speed.lag.factor) == (["gemm-as-matmul"], 10.33)
    assert kinds(onnx.load(Path(fix.folder, fix.slowdowns[0]["bundle"], "repro.onnx"))) == ["Gemm"]


@pytest.mark.long
def test_a_regression_is_repaired_and_no_more_is_changed(costing, monkeypatch):
    costing(
        lambda kind, rows, flags: {"Gemm": 95, "MatMul": 1 if "--tile" in flags else 9}.get(kind), "--tile"
    )
    own = Timed._times
    monkeypatch.setattr(
        Timed, "_times", lambda self, case: [(None, 9)] if self.setup.options.toolchain else own(self, case)
    )
    fix = faster(dense(), faster=False, good_toolchain=sys.prefix)
    assert (names(fix), fix.steps[0]["avoids"]["stage"], fix.speed.lag) == (
        ["gemm-as-matmul"],
        "benchmark",
        None,
    )


@pytest.mark.long
def test_a_level_of_the_users_is_lowered_if_only_the_whole_model_shows_its_cost(costing, monkeypatch):
    costing({"Sin": 10}, "--opt-level=O3")
    own = Timed._times

    def between_ops(self, case):
        is_slow = len(case.graph.ops) > 1 and any(flag.value in ("O3", "O2") for flag in case.flags)
        return [(op, time + 50 * is_slow) for op, time in own(self, case)]

    monkeypatch.setattr(Timed, "_times", between_ops)
    assert faster(dense(last="Sin"), flags=["--opt-level=O3"]).flags == ["--opt-level=O1"]


@pytest.mark.long
def test_a_budget_ends_the_search_with_the_best_so_far_and_the_next_run_goes_on(costing):
    costing({"Gemm": 95, "MatMul": 15})
    runs = [faster(dense(), budget=0.05)]
    assert (runs[0].stopped, runs[0].steps) == (True, [])
    while runs[-1].stopped and len(runs) < 40:
        runs.append(faster("model.onnx", budget=1))
    assert (runs[-1].status, names(runs[-1]), runs[-1].stopped) == ("fixed", ["gemm-as-matmul"], False)


def stop_at_the_bundle(progress):
    if Timed.timed and progress.activity.startswith("verifying"):
        raise KeyboardInterrupt


def test_a_run_that_goes_on_does_not_time_the_model_again(costing, plant):
    plant(on_load=refusing("HardSwish"))
    costing({})
    path = chain(1, {0: "HardSwish"}, shape=(1,))
    first = reducer.fix(path, tool="toy", progress=stop_at_the_bundle)
    Timed.timed.clear()
    second = reducer.fix(path, tool="toy")
    assert (first.stopped, second.stopped, Timed.timed) == (True, False, [])
    assert second.milliseconds == first.milliseconds and second.milliseconds["target"] == 1


def test_a_run_that_goes_on_times_what_could_not_be_timed_before(costing, plant, monkeypatch):
    plant(on_load=refusing("HardSwish"))
    costing({})

    def without_a_timer(build, inputs):
        Timed.timed.append("tried")
        raise NotTimed("the timer is not installed")

    path = chain(1, {0: "HardSwish"}, shape=(1,))
    with monkeypatch.context() as patch:
        patch.setattr(Build, "seconds_and_memory", without_a_timer)
        first = reducer.fix(path, tool="toy", progress=stop_at_the_bundle)
    assert (first.stopped, first.milliseconds) == (True, {})
    assert reducer.fix(path, tool="toy").milliseconds["target"] == 1


HEAVY = """g (float[64,512] x, float[512,512] w, bool c) => (float[64,512] y) {
  [light] r = Relu (x)
  y = If (c) <then_branch = t () => (float[64,512] a) { [heavy] a = MatMul (r, w) },
              else_branch = e () => (float[64,512] b) { b = Neg (x) }> }"""


@pytest.mark.parametrize("tool", ["iree", "onnxruntime"])
def test_the_real_tools_name_the_op_that_does_the_work(tool):
    job = prepare(model(HEAVY), Options(tool=tool))
    inputs = {"x": np.ones((64, 512), "f"), "w": np.ones((512, 512), "f"), "c": np.array(True)}
    kernels = Build(for_timing(job).toolchain, job.case, job.limits, Cancel()).kernels(inputs)
    hottest = hot_spots(kernels, Case(job.original), job.original.graph)[0]
    assert (hottest.users_kind, hottest.users_name, hottest.is_measured) == ("MatMul", "heavy", True)


def test_a_dispatch_belongs_to_the_first_op_of_a_fused_location():
    """Tied weights put the embedding's line into the location of the head's dispatch."""
    Path("repro.mlir").write_text(
        "".join(f'%0 = torch.operator "onnx.{kind}"\n' for kind in ("Gather", "MatMul"))
    )
    dispatch = 'hal.executable {\n} loc(fused["repro.mlir":2:6, "repro.mlir":1:6])\n'
    assert LocatedOps(Path(), "repro.onnx").main_of(dispatch) == Hint(kind="MatMul")


@pytest.mark.long
def test_the_command_line_on_the_real_compiler():
    """Which steps pay depends on the machine. Whatever is kept has to be right, and to have its figures."""
    random = np.random.default_rng(0)
    path = model(
        """g (uint8[n,768] x) => (int32[n,768] y) <uint8 z = {128}> { [dense] y = MatMulInteger (x, w, z) }"""
    )
    proto = onnx.load(path)
    weights = random.integers(-128, 128, (768, 768), np.int8)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(proto, path)
    done = cli("fix", path, "--faster", "--no-bundles", "--dim", "n=32", "-o", "out")
    fix = json.loads(Path("out/fix.json").read_text())
    assert (done.returncode, fix["speed"]["search"], fix["speed"]["hot"][0]["op"]) == (0, "ended", "dense")
    assert "Speed:" in done.stdout and all("gain" in step for step in fix["steps"])
    for command in fix["commands"]:
        subprocess.run(command, shell=True, cwd="out", check=True, env={"PATH": str(SCRIPTS)})
    wanted = (np.load("out/inputs/input_0.npy").astype(int) - 128) @ weights
    assert np.array_equal(np.load("out/output_0.npy"), wanted)
