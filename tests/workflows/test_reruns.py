"""Many runs on one folder. No verified result and no edit of the user's is lost, and the work ends."""

import contextlib
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from helpers import CASES, SCRIPTS, chain, kinds, model, script
from toy import plant_fixture, swapping  # noqa: F401
from toy import refusing as refusing_kinds

import reducer
from reducer.bundle import manifest
from reducer.bundle.script import WORK_VARIABLE
from reducer.cli import entry
from reducer.diagnose.baseline import run_baseline
from reducer.errors import Cancelled
from reducer.failures.failure import Observation
from reducer.inputs.samples import Sample
from reducer.job import prepare
from reducer.options import Options
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache, Store
from reducer.progress import ignore
from reducer.search import session
from reducer.system.process import Cancel
from reducer.workflows import one_bug
from reducer.workflows.flags import flags
from reducer.workflows.triage import pools

BUGS = {"HardSwish": "no swish", "Softsign": "no sign"}


def net(version):
    """Two exports of one model, with the same name and the same two bugs."""
    return chain(4 + version, {1: "HardSwish", 3: "Softsign"}, f"v{version}/net.onnx")


def compiler(seconds=0):
    """It lists each model that it has compiled to its end, and sends the signal that a test has planned."""
    here = Path.cwd()
    tests = (f'grep -aq {kind} "$1" && echo "error: {words}" && exit 1' for kind, words in BUGS.items())
    body = f"""if read left number <{here}/plan; then
      echo $((left - 1)) $number >{here}/plan
      [ $left = 0 ] && kill -$number -$(cat {here}/pid) && sleep 10
    fi 2>/dev/null
    sleep {seconds}
    [ -n "${WORK_VARIABLE}" ] || cksum <"$1" >>{here}/compiled
    {chr(10).join(tests)}
    exit 0"""
    return f"{script('compiler.sh', body)} {{}}"


def compiled():
    counts = Counter(Path("compiled").read_text().splitlines())
    Path("compiled").unlink()
    return counts


def run(*words, signalled=None):
    """Return a command's exit status and its answer. `signalled` is a count of compiles, and a signal."""
    Path("plan").unlink(missing_ok=True)
    if signalled:
        Path("plan").write_text(f"{signalled[0]} {int(signalled[1])}\n")
    command = [sys.executable, "-m", "reducer", *map(str, words), "--json"]
    job = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)
    Path("pid").write_text(str(job.pid))
    output, errors = job.communicate(timeout=120)
    assert job.returncode in (0, 1, 3, 130, -signal.SIGKILL) and b"Traceback" not in errors, errors.decode()
    return job.returncode, json.loads(output) if output else None


def stored(name):
    return {path.parent: json.loads(path.read_text()) for path in Path().glob(name)}


class Reducing:
    words = ("--keep-going",)

    def command(self, version):
        return ["reduce", f"v{version}/net.onnx", *self.words]

    def is_done(self, answer):
        return answer["rest"].endswith("passes compilation")

    def achieved(self):
        """Return how good the result in each folder is, and whose it is. Each has to be whole."""
        found = {}
        for folder, result in stored("net-repro*/result.json").items():
            if result["verified"]:
                assert len(kinds(onnx.load(folder / "repro.onnx"))) == result["after"]["nodes"]
                assert all((folder / one["folder"] / "repro.zip").is_file() for one in result["blockers"])
                is_whole = result["status"] == "reduced" and (result["rest"] or "").endswith("compilation")
                found[folder, result["before"]["nodes"]] = (-result["after"]["nodes"], is_whole)
        return found


class Fixing:
    def command(self, version):
        return ["fix", f"v{version}/net.onnx"]

    def is_done(self, answer):
        return (answer["status"], answer["stopped"], len(answer["steps"])) == ("fixed", False, 2)

    def achieved(self, pattern="net-fixed*/fix.json"):
        found = {}
        for folder, fix in stored(pattern).items():
            assert all((folder / bundle / "repro.zip").is_file() for bundle in fix["remains"])
            if fix["status"] == "fixed":
                assert BUGS.keys().isdisjoint(kinds(onnx.load(folder / "model.onnx")))
            if fix["steps"]:
                found[folder, fix["before"]["nodes"]] = (fix["status"] == "fixed", len(fix["steps"]))
        return found


class Triaging(Fixing):
    def command(self, version):
        return ["triage", f"v{version}", "--fix", "--known", "known.toml", "--update-known"]

    def is_done(self, answer):
        [bug], [repair] = answer["bugs"], answer["repairs"]
        return (bug["stopped"], repair["status"], repair["stopped"]) == (False, "fixed", False)

    def achieved(self):
        bundles = stored("triage/bugs/*/result.json").items()
        verified = {
            (folder, 0): (result["status"],) for folder, result in bundles if result["status"] == "reduced"
        }
        return verified | super().achieved("triage/fixes/*/fix.json")


def edit_something(draw, mark):
    """Write a line into one of the files that users edit, and return whether there was one."""
    names = ("issue.md", "fix.md", "known.toml", "issues.toml")
    files = sorted(path for name in names for path in Path().rglob(name) if "/." not in f"/{path}")
    if files:
        with draw.choice(files).open("a") as file:
            file.write(f"\n# {mark}\n")
    return bool(files)


def marks_on_disk():
    files = (
        path for suffix in ("md", "toml") for path in Path().rglob(f"*.{suffix}") if "/." not in f"/{path}"
    )
    return {line[2:] for path in files for line in path.read_text().splitlines() if line.startswith("# mine")}


def play(workflow, seed, runs):
    draw, oracle, best, marks = random.Random(seed), ("--oracle", compiler(0.02), "-j", "1"), {}, set()
    net(1), net(2)
    endings = ["finished", "stopped", signal.SIGINT, signal.SIGKILL]
    for number, ending in enumerate(
        draw.sample(endings * 3, runs) if runs > 4 else draw.sample(endings, runs)
    ):
        words = [*workflow.command(draw.choice([1, 1, 2])), *oracle]
        if ending == "stopped":
            run(*words, "--budget", draw.choice([0.001, 0.5, 1, 2]))
        else:
            run(*words, signalled=None if ending == "finished" else (draw.randrange(40), ending))
        now = workflow.achieved()
        assert all(key in now and now[key] >= rank for key, rank in best.items()), (ending, best, now)
        assert marks <= marks_on_disk()
        best = now
        if edit_something(draw, f"mine {number}"):
            marks.add(f"mine {number}")
    answers = (run(*workflow.command(1), *oracle, "--budget", 3)[1] for _ in range(20))
    assert any(map(workflow.is_done, answers))
    assert best.keys() <= workflow.achieved().keys() and marks <= marks_on_disk()


WORKFLOWS = pytest.mark.parametrize(
    "workflow", [Reducing(), Fixing(), Triaging()], ids=["reduce", "fix", "triage"]
)


@pytest.mark.long
@WORKFLOWS
def test_a_short_sequence_of_runs(workflow):
    play(workflow, 0, 4)


@pytest.mark.long
@WORKFLOWS
@pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("RERUN_SEEDS", "1"))))
def test_a_long_sequence_of_runs(workflow, seed):
    play(workflow, seed, 10)


def series(start):
    """Return the results of runs with next to no budget, up to the first that has finished."""
    results = [start(budget=0.001)]
    while getattr(results[-1], "stopped", False) or "budget" in getattr(results[-1], "rest", ""):
        assert len(results) < 80
        results.append(start(budget=0.001))
    return results


@pytest.mark.long
@pytest.mark.parametrize("workflow", ["reduce", "fix"])
def test_a_series_of_budgeted_runs_ends_as_one_run_does_and_compiles_nothing_twice(workflow):
    options = {"oracle": compiler(), "jobs": 1, "keep_going": workflow == "reduce"}
    path = chain(2, {0: "HardSwish", 1: "Softsign"}, shape=(1,))
    whole = getattr(reducer, workflow)(path, **options, output="whole")
    once = compiled()
    *stopped, last = series(lambda budget: getattr(reducer, workflow)(path, **options, budget=budget))
    assert len(stopped) >= 3
    assert (last.status, last.blockers, getattr(last, "steps", None)) == (
        whole.status,
        whole.blockers,
        getattr(whole, "steps", None),
    )
    assert {model: count for model, count in compiled().items() if count > max(once[model], 1)} == {}
    assert list(Path(".cache/probes").iterdir()) == [] == list(Path().rglob(manifest.WORK))


def test_a_model_with_a_random_op_gets_the_same_draw_when_it_resumes(plant):
    plant(on_load=swapping("Sin", "Cos"))
    path = model("g (float[2] x) => (float[2] y) { r = RandomNormalLike (x)  y = Sin (r) }")
    first, second = (run_baseline(prepare(path, Options(tool="toy")), Cancel()) for _ in range(2))
    assert (first.failure.stage, first.case.digest) == ("numerics", second.case.digest)


@pytest.mark.long
def test_a_check_of_several_compiles_stops_between_them(plant):
    Path("no-npu").touch()  # so each check compiles for it, and then compiles and runs for the CPU
    log = f'open("{Path.cwd()}/compiled", "a").write(f"BACKEND {{hash(tuple(content))}}\\n")'
    for backend in ("npu", "cpu"):
        plant(backend, on_load=f"{refusing_kinds('HardSwish')}\n    {log.replace('BACKEND', backend)}")
    path, options = chain(1, {0: "HardSwish"}, shape=(1,)), {"tool": "toy", "backend": "npu", "jobs": 1}
    assert reducer.fix(path, **options, output="whole").status == "fixed"
    once, backends = compiled(), []

    def start(budget):
        Path("compiled").touch()
        before = Path("compiled").read_text()
        result = reducer.fix(path, **options, budget=budget)
        backends.append({line[:3] for line in Path("compiled").read_text().removeprefix(before).splitlines()})
        return result

    assert series(start)[-1].status == "fixed" and compiled().keys() == once.keys()
    assert {"npu"} in backends and {"cpu"} in backends and {"npu", "cpu"} not in backends


@pytest.mark.parametrize("jobs", [1, 2])
def test_with_random_ops_each_of_the_two_programs_is_compiled_once(jobs):
    path = model("g (float[2] x) => (float[2] y) { r = RandomNormalLike (x)  y = Add (r, x) }")
    count = f'case "$*" in repro.mlir*) md5sum repro.onnx >> {Path.cwd()}/compiled;; esac'
    script("bin/iree-compile", f'{count}\nexec {SCRIPTS}/iree-compile "$@"')
    samples = [Sample(inputs={"x": np.float32([n, 5])}) for n in (1, 2)]
    job = prepare(path, Options(toolchain="bin", jobs=jobs))
    assert not run_baseline(job, Cancel(), Cache(), controls=False, samples=samples).failure
    assert list(Counter(Path("compiled").read_text().splitlines()).values()) == [1, 1]


def test_with_random_ops_the_first_compile_is_done_with_before_the_next_starts(plant):
    path = model("g (float[2] x) => (float[2] y) { r = RandomNormalLike (x)  y = Add (r, x) }")
    samples, cache = [Sample(inputs={"x": np.float32([n, 5])}) for n in (1, 2)], Cache()
    assert not run_baseline(prepare(path, Options(tool="toy")), Cancel(), cache, samples=samples).failure
    compares = ["'numerics'" in key for key in cache.store.known]
    assert compares == sorted(compares) and sum(compares) >= 2


def test_a_spent_budget_stops_the_next_compile_and_not_the_runs_of_the_last(plant):
    job, cache = prepare(chain(1), Options(tool="toy", budget=0.001)), Cache()
    in_time = Budget(job, cache, Cancel()).for_each_compile(0)
    assert run_baseline(job, in_time, cache).stages["numerics"] == "passes"
    with pytest.raises(Cancelled):
        run_baseline(job, in_time, cache)


def test_the_search_for_workarounds_keeps_the_budget_and_goes_on():
    options = {"oracle": compiler(), "workarounds": True, "budget": 0.001, "jobs": 1}
    results = (reducer.reduce(chain(1, {0: "HardSwish"}, shape=(1,)), **options) for _ in range(40))
    first = next(results)
    assert first.workarounds == [] and "before all workarounds" in first.notes[-1]
    assert any(result.workarounds for result in results)


def test_a_bisection_of_flags_keeps_the_budget_and_goes_on():
    oracle = script("cc.sh", '[ "$2" = --bad ] && echo error: no && exit 1; exit 0')
    options = Options(oracle=str(oracle), flags=("--bad",), budget=0.001)
    results = [flags(chain(1), options, ignore) for _ in range(4)]
    assert [result.status for result in results] == ["stopped", "stopped", "stopped", "reduced"]
    assert results[-1].workarounds == ["drop --bad"]


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def interrupt_at(activity):
    def watch(progress):
        if progress.activity.startswith(activity):
            raise KeyboardInterrupt

    return watch


def refusing(proto):
    return next((words for kind, words in BUGS.items() if kind in kinds(proto)), None)


@pytest.mark.parametrize(
    ("worse", "status"),
    [
        ({"budget": 0.001}, "unfixed"),
        ({"progress": interrupt_at("trying")}, "unfixed"),
        ({"progress": interrupt_at("verifying")}, "fixed"),
        ({"oracle": lambda proto: refusing(proto) or "Neg" in kinds(proto)}, "partial"),
    ],
    ids=["budget", "interrupt", "unreported", "finished"],
)
def test_a_worse_fix_never_replaces_a_better_one(worse, status):
    assert reducer.fix(net(1), oracle=refusing).status == "fixed"
    before = files_in("net-fixed")
    result = reducer.fix(net(1), **{"oracle": refusing} | worse)
    assert (result.status, result.folder) == (status, "net-fixed/best-so-far")
    assert before.items() <= files_in("net-fixed").items()
    reducer.fix(net(1), oracle=refusing)
    assert files_in("net-fixed").keys() == before.keys()


@pytest.mark.parametrize("worse", [{"budget": 0.001}, {"progress": interrupt_at("verifying")}])
def test_a_stopped_bundle_never_replaces_a_finished_one_or_its_blockers(worse):
    reducer.reduce(net(1), oracle=refusing, keep_going=True)
    before = files_in("net-repro")
    assert reducer.reduce(net(1), oracle=refusing, keep_going=True, **worse).bundle == "net-repro/best-so-far"
    assert before.items() <= files_in("net-repro").items()
    assert len(reducer.reduce(net(1), oracle=refusing, keep_going=True).blockers) == 1
    assert files_in("net-repro").keys() == before.keys()
    reducer.reduce(net(1), oracle=refusing)
    assert not Path("net-repro/blockers").exists()


def test_a_stopped_bundle_never_replaces_a_smaller_one():
    options = {"oracle": refusing, "budget": 0.001}
    small = reducer.reduce(net(1), **options)
    assert (small.verified, small.status) == (True, "stopped")
    larger = reducer.reduce(net(1), **options, skip_passes="strip-names")
    assert larger.verified and larger.after.bytes > small.after.bytes
    assert larger.bundle == "net-repro/best-so-far"


def test_an_interrupt_among_the_blockers_leaves_the_finished_bundle_as_it_is():
    reducer.reduce(net(1), oracle=refusing, keep_going=True)
    before = files_in("net-repro")

    def oracle(proto):
        if "Softsign" in kinds(proto) and is_verified():
            raise KeyboardInterrupt
        return refusing(proto)

    def is_verified():
        return any(result["verified"] for result in stored("net-repro/*/result.json").values())

    assert reducer.reduce(net(1), oracle=oracle, keep_going=True).interrupted
    assert before.items() <= files_in("net-repro").items()


def test_a_stopped_fix_does_not_replace_a_finished_one_that_is_second_best():
    reducer.fix(net(1), oracle=lambda proto: False)
    second = reducer.fix(net(1), oracle=lambda proto: "Neg" in kinds(proto))
    before = files_in(second.folder)
    assert reducer.fix(net(1), oracle=refusing, budget=0.001).folder == f"{second.folder}/best-so-far"
    assert before.items() <= files_in(second.folder).items()


def test_another_models_fix_is_never_replaced():
    folders = [reducer.fix(net(version), oracle=lambda proto: False).folder for version in (1, 2, 1)]
    assert folders == ["net-fixed", "net-fixed-2", "net-fixed"]
    with pytest.raises(reducer.BadInput, match="net-fixed holds the fix of another model"):
        reducer.fix(net(2), oracle=lambda proto: False, output="net-fixed")


def test_a_bundle_of_the_users_own_among_the_bugs_stays():
    reducer.reduce(net(2), oracle=refusing, output="out/bugs/1")
    before = files_in("out")
    assert list(reducer.fix(net(1), oracle=refusing, output="out").remains) == ["bugs/2", "bugs/3"]
    assert before.items() <= files_in("out").items()


def test_a_fix_with_other_steps_is_kept_beside_its_successor():
    reducer.fix(net(1), oracle=refusing)
    before = {path.relative_to("net-fixed"): content for path, content in files_in("net-fixed").items()}
    assert [reducer.fix(net(1), oracle=lambda proto: False).kept for _ in range(2)] == ["earlier/1", None]
    kept = files_in("net-fixed/earlier/1")
    assert {path.relative_to("net-fixed/earlier/1"): content for path, content in kept.items()} == before


def test_a_rerun_with_a_copy_of_the_recipe_keeps_the_bundles():
    reducer.fix(net(1), oracle=refusing)
    before = files_in("net-fixed/bugs")
    result = reducer.fix(net(1), oracle=refusing, recipe=shutil.copy("net-fixed/fix.json", "copy.json"))
    assert list(result.remains) == ["bugs/1", "bugs/2"] and files_in("net-fixed/bugs") == before


@pytest.mark.long
def test_a_series_of_budgeted_runs_gets_to_the_test_of_one_pass():
    for _ in range(40):
        result = reducer.reduce(CASES / "loop_scan_output.onnx", stage="compilation", budget=3, jobs=1)
        if not list(Path(".cache/probes").iterdir()):
            break
    assert (result.status, result.pass_test, result.bundle) == (
        "reduced",
        "pass_test.mlir",
        "loop_scan_output-repro",
    )


def test_a_kill_at_any_point_of_a_replacement_leaves_the_old_files_or_the_new(monkeypatch):
    def write(**contents):
        with manifest.staging(Path("out")) as new:
            for name, content in contents.items():
                (new / name).write_text(content)

    write(a="old", b="old", edited="old")
    Path("out/edited").write_text("mine")
    moments, replace = [], Path.replace

    def snapshot(path, target):
        moments.append(shutil.copytree("out", Path(f"killed-{len(moments)}")))
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", snapshot)
        write(a="new", c="new", edited="new")
    seen = []
    for folder in moments:
        manifest.complete(folder)
        seen.append({path.name: path.read_text() for path in folder.glob("[!.]*")})
    old, new = (
        {"a": "old", "b": "old", "edited": "mine"},
        {"a": "new", "c": "new", "edited": "new", "edited.edited": "mine"},
    )
    assert seen == [old] + [new] * (len(seen) - 1) and len(seen) > 4


def test_a_fix_that_its_budget_stops_verifies_nothing():
    reducer.check(net(1), oracle=compiler())
    of_the_original = compiled()
    result = reducer.fix(net(1), oracle=compiler(), budget=0.001)
    assert (result.stopped, result.remains, compiled()) == (True, {}, of_the_original)


def test_a_fix_verifies_no_search_that_stopped_just_before_the_budget(monkeypatch):
    monkeypatch.setattr(session, "_SECONDS_PER_NODE", 1000)
    result = reducer.fix(net(1), oracle=refusing, budget=1000)
    assert (result.stopped, result.remains) == (True, {})


@pytest.mark.parametrize("workflow", [reducer.reduce, reducer.fix])
def test_what_a_broken_environment_showed_is_not_cached(workflow):
    oracle = str(script("cc.sh", f"[ -e {Path.cwd()}/licence ] || {{ echo error: no licence; exit 1; }}"))
    with pytest.raises(reducer.BadInput, match="trivial model"):
        workflow(net(1), oracle=oracle)
    Path("licence").touch()
    assert workflow(net(1), oracle=oracle).status == "passes"


def test_a_model_that_has_not_shrunk_is_not_verified_far_past_the_budget(monkeypatch):
    assert reducer.reduce(net(1), oracle=refusing, budget=0.001, output="quick").verified
    monkeypatch.setattr(one_bug, "_CLOSING_SECONDS", 0)
    result = reducer.reduce(net(1), oracle=refusing, budget=1e-9)
    assert (result.status, result.verified) == ("stopped", False) and "had shrunk" in result.notes[-1]


def test_the_budget_leaves_room_for_new_work_and_starts_none_that_is_too_long(monkeypatch):
    job, now = prepare(net(1), Options(oracle=refusing, budget=100)), [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: job.started + now[0])

    def allows(budget, at, seconds=0):
        now[0] = at
        with contextlib.suppress(Cancelled):
            return bool(budget.for_one_piece(seconds))
        return False

    first = Cache(Store(Path("cache")))
    budget = Budget(job, first, Cancel())
    assert allows(budget, 500, 500)  # it has done nothing yet
    first.put("a", Observation())
    assert [allows(budget, 60, 30), allows(budget, 60, 50), allows(budget, 101)] == [True, False, False]
    assert not budget.is_set()  # what is under way may still end
    assert not allows(budget, 106) and budget.is_set()

    resumed = Cache(Store(Path("cache")))
    budget = Budget(job, resumed, Cancel())
    assert allows(budget, 90, 30)
    now[0] = 120
    resumed.put("b", Observation(seconds=30))
    assert [allows(budget, 139), allows(budget, 141)] == [True, False]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_triage_and_all_its_workers(number):
    for length in range(4, 10):
        chain(length, {1: "HardSwish"}, f"zoo/{length}.onnx")
    assert run("triage", "zoo", "--oracle", compiler(0.1), "-j", 3, signalled=(20, number)) == (130, None)
    here = str(Path.cwd())
    others = [
        one for one in psutil.process_iter(["cwd"]) if one.info["cwd"] == here and one.pid != os.getpid()
    ]
    _, alive = psutil.wait_procs(others, 5)
    assert [one for one in alive if one.status() != psutil.STATUS_ZOMBIE] == []


def test_a_pool_that_is_closed_under_its_jobs_shuts_each_worker_down_in_one_thread(monkeypatch):
    """Two threads at that close the same files twice."""
    stopping, overlaps, stop, pool = set(), [], pools._Worker.stop, pools.LocalPool(2)

    def watched_stop(worker):
        overlaps.append(worker in stopping)
        stopping.add(worker)
        time.sleep(0.2)
        status = stop(worker)
        time.sleep(0.2)
        stopping.discard(worker)
        return status

    monkeypatch.setattr(pools._Worker, "stop", watched_stop)
    pool.run(time.sleep, [100, 100])
    while len(pool._workers) < 2:
        time.sleep(0.05)
    pool.close()
    assert overlaps and not any(overlaps)
    assert multiprocessing.active_children() == []


def processes():
    return (one.info for one in psutil.process_iter(["ppid", "cmdline"]))


def test_an_interrupt_while_a_triages_workers_start_prints_one_line():
    command = [sys.executable, "-m", "reducer", "triage", net(1), "--oracle", compiler(1)]
    job = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while not any(one["ppid"] == job.pid and "spawn_main" in str(one["cmdline"]) for one in processes()):
        assert job.poll() is None
    time.sleep(0.15)
    os.killpg(job.pid, signal.SIGINT)
    assert (job.communicate()[1].strip(), job.returncode) == ("reduce: interrupted", 130)


def test_a_signal_counts_again_if_the_first_was_lost(monkeypatch):
    monkeypatch.setattr(entry, "_interrupted", [time.monotonic()])
    entry._interrupt(signal.SIGTERM, None)
    entry._interrupted[0] -= 60
    with pytest.raises(KeyboardInterrupt):
        entry._interrupt(signal.SIGTERM, None)
