"""Triage as a nightly job: known failures, what changed, no work twice, and results that can be trusted."""

import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest
from click.testing import CliRunner
from clusters import cluster, hiding
from helpers import ROOT, chain, cli, fake_compiler, kinds, replay, script
from toy import plant_fixture, swapping  # noqa: F401

from reducer import BadInput
from reducer.cli.commands import cli as commands
from reducer.options import Options
from reducer.system import locks
from reducer.workflows.triage import run, tasks
from reducer.workflows.triage.bundles import Bundles
from reducer.workflows.triage.discovery import find_models
from reducer.workflows.triage.pools import InlinePool
from reducer.workflows.triage.state import Journal

LINK = "https://example.com/issues/1"
KNOWN = ("--known", "known.toml")


@pytest.fixture(autouse=True)
def without_worker_processes(monkeypatch):
    """Each costs a second to start. test_triage.py runs them."""
    monkeypatch.setattr(run, "_local_pool", lambda request: InlinePool())


def command(*words, flags=()):
    """Run a command line in this process, and return its exit status and its output."""
    done = CliRunner().invoke(commands, words, obj=flags, standalone_mode=False, catch_exceptions=False)
    return done.return_value, done.stdout


def night(*words, oracle="./compiler.sh {}", flags=()):
    status, output = command("triage", "zoo", "--oracle", oracle, "--json", *words, flags=flags)
    return status, json.loads(output)


def zoo(**models):
    for name, ops in models.items():
        chain(len(ops) + 1, dict(enumerate(ops)), f"zoo/{name}.onnx")


def changes(outcome):
    """What changed, with a bug as its op and a row as its model."""
    lists = {key: value for key, value in outcome["changes"].items() if value and isinstance(value, list)}
    return {
        key: [one["id"].rpartition("-")[0] if "bugs" in key else one.split()[0] for one in listed]
        for key, listed in lists.items()
    }


def cases():
    found = ElementTree.parse("results.xml").iter("testcase")
    return {case.get("name"): case[0].tag if len(case) else "passed" for case in found}


def known():
    tables = tomllib.loads(Path("known.toml").read_text())
    return {name.rpartition("-")[0]: table["models"] for name, table in tables.items() if name != "format"}


def add_link(file="known.toml"):
    text = Path(file).read_text()
    text = re.sub(r"(?s)(\[sin-.*?issues = )\[\]", rf'# ours\n\1["{LINK}"]', text)
    Path(file).write_text(re.sub(r'(?m)^(sin-\w+) = ""', rf'\1 = "{LINK}"', text))


def five_nights(*where):
    def tonight(*words):
        return night(*KNOWN, "--junit", "results.xml", *where, *words)

    zoo(a=["Sin"], b=["Sin", "Cos"], c=["Erf", "Tan"], fine=[])
    Path("zoo/corrupt.onnx").write_bytes(b"\x08junk")
    fake_compiler(Sin="no sine", Erf="no erf", Tan="no tangent")
    status, outcome = tonight("--update-known")
    assert (status, outcome["searches"], changes(outcome)) == (0, 2, {"new_bugs": ["erf", "sin"]})
    assert known() == {"corrupt": ["corrupt"], "erf": ["c"], "sin": ["a", "b"]}
    add_link()

    fake_compiler(Sin="no sine", Erf="no erf", Tan="no tangent")  # a new build, with the same bugs
    status, outcome = tonight()
    assert (status, outcome["searches"], changes(outcome)) == (0, 0, {})
    assert Path("triage/report.md").read_text().startswith("# What changed\n\nNothing changed")
    assert cases() == {**dict.fromkeys(["a", "b", "c", "corrupt"], "skipped"), "fine": "passed"}

    fake_compiler(Cos="no cosine", Sin="no sine", Erf="no erf", Tan="no tangent")  # b failed there already
    status, outcome = tonight()
    assert (status, outcome["searches"], cases()["b"], cases()["a"]) == (1, 1, "failure", "skipped")
    assert changes(outcome) == {"unknown": ["b"], "new_bugs": ["cos"], "regressions": ["b"]}
    for name in ("report.md", "report.html", "summary.md"):
        assert re.search("(?s)What changed.*New bugs.*no cosine", Path("triage", name).read_text())

    fake_compiler(Erf="no erf", Tan="no tangent")
    status, outcome = tonight()
    assert (status, outcome["searches"]) == (0, 0)
    assert changes(outcome) == {"gone_bugs": ["sin"], "fixes": ["a", "b"]}
    assert re.search(f"can be closed\n\n- .*{LINK}", Path("triage/summary.md").read_text())
    assert json.loads(Path("triage/changes.json").read_text())["gone_bugs"][0]["issues"] == [LINK]

    fake_compiler(Tan="no tangent")
    status, outcome = tonight()
    assert (status, outcome["searches"], cases()["c"]) == (1, 1, "failure")
    assert changes(outcome) == {
        "unknown": ["c"],
        "new_bugs": ["tan"],
        "gone_bugs": ["erf", "sin"],
        "regressions": ["c"],
        "moved": ["c"],
    }
    assert replay(outcome["bugs"][0]["bundle"], Path.cwd()).returncode == 1
    assert (tonight("--update-known")[0], known()) == (0, {"corrupt": ["corrupt"], "tan": ["c"]})


def test_five_nights():
    five_nights()


@pytest.mark.long
def test_five_nights_on_workers_that_cannot_see_the_working_folder(monkeypatch):
    if (prefix := hiding(Path.cwd())) is None:
        pytest.skip("needs unshare, to hide a folder")
    with cluster() as dask:
        dask.add_worker(threads=2, prefix=prefix, IREE_WORKERS_OWN="1")
        five_nights("--cluster", dask.address)

        monkeypatch.setenv("IREE_BUG", "Erf")
        Path("bugs.txt").write_text("Sin\n")
        body = """grep -aq -e "$IREE_BUG" -f "${2#*=}" "$1" && echo error: no && exit 1
        [ -z "$IREE_WORKERS_OWN" ]"""
        script("compiler.sh", body)
        words = "--cluster", dask.address, "--passes", "delete-nodes", "-o", "other", "-t", "a|c$|fine"
        _, outcome = night(*words, flags=["--list=bugs.txt"])
        assert outcome["statuses"] == {"command": {"compilation": 2, "PASS": 1}}

        zoo(swish=["HardSwish"])
        fake_compiler(HardSwish="no swish")
        words = "--cluster", dask.address, "-o", "other", "-t", "swish", "--fix"
        [fixed] = night(*words)[1]["repairs"]
        [stopped] = night(*words, "--anonymous", "--budget", "0.001")[1]["repairs"]
        assert (fixed["status"], stopped["folder"]) == ("fixed", f"{fixed['folder']}/best-so-far")
        assert replay(Path("other", fixed["folder"], "bugs/1"), Path.cwd()).returncode == 1


@pytest.mark.long
def test_a_cluster_refuses_another_compiler_blames_only_the_killer_and_reports_a_lost_scheduler(monkeypatch):
    zoo(a=["Sin"], **{f"fine{number}": [] for number in range(4)})
    with cluster() as dask:
        ours, theirs = (
            script(f"{name}/cc", f"# {name}\ngrep -aq Sin $1 && kill -9 $PPID; sleep .2") for name in "xy"
        )
        monkeypatch.setenv("PATH", f"{ours.parent}{os.pathsep}{os.environ['PATH']}")
        for _ in range(4):
            dask.add_worker(threads=2)
        dask.wait_for(4)
        with (
            monkeypatch.context() as patch,
            pytest.raises(BadInput, match=r"no worker .* its cc is the file"),
        ):
            patch.setenv("PATH", f"{theirs.parent}{os.pathsep}{os.environ['PATH']}")
            night("--cluster", dask.address, oracle="cc")
        _, outcome = night("--cluster", dask.address, oracle="cc")
        assert outcome["statuses"] == {"command": {"setup": 1, "PASS": 4}}
        assert json.loads(Path("triage/report.json").read_text())["a"]["exit_status"] == "setup"
        script(ours, f"kill -9 {dask.scheduler.pid}")
        with pytest.raises(BadInput, match=r"scheduler at .* was lost; start it again"):
            night("--cluster", dask.address, oracle="cc")


def test_the_known_file_alone_recognises_a_bug_that_is_reduced_differently_and_keeps_what_was_left_out():
    zoo(a=["Sin"], c=["Erf", "Tan"])
    fake_compiler(Sin="internal error", Erf="internal error")
    night(*KNOWN, "--update-known", "--skip-passes", "shrink-dims", "-o", "1")
    add_link()
    status, outcome = night(*KNOWN, "--update-known", "-t", "a", "-o", "2")
    [bug] = outcome["bugs"]
    assert (status, changes(outcome), bug["issues"], known()) == (0, {}, [LINK], {"erf": ["c"], "sin": ["a"]})
    assert f"# ours\n[{Path(bug['bundle']).name}]" in Path("known.toml").read_text()
    assert f"already has an issue:\n  {LINK}" in command("issue", bug["bundle"])[1]

    Path("zoo/a.onnx").unlink()
    fake_compiler(Sin="internal error", Tan="internal error")
    status, outcome = night(*KNOWN, "-o", "3")
    found = changes(outcome)
    assert (status, found["new_bugs"], found["gone_bugs"], found["unseen_bugs"]) == (
        1,
        ["tan"],
        ["erf"],
        ["sin"],
    )
    assert found["missing"] == ["a"]


def test_compare_carries_bugs_and_links_to_a_new_folder_and_a_hidden_bug_is_not_gone():
    zoo(a=["Sin"], c=["Erf", "Tan"], twins=["Sin", "Cos"])
    fake_compiler(Sin="internal error", Cos="internal error", Erf="no erf")
    night("-o", "old")
    add_link("old/issues.toml")
    before = {file: file.read_bytes() for file in Path("old").rglob("*") if file.is_file()}
    zoo(fine=[])
    fake_compiler(Sin="internal error", Cos="internal error", Tan="no tangent", Erf="no erf")
    status, outcome = night("--compare", "old", "-o", "new")
    assert (status, outcome["searches"], len(outcome["changes"]["regressions"])) == (1, 1, 1)
    assert changes(outcome) == {
        "new_bugs": ["tan"],
        "unseen_bugs": ["erf"],
        "regressions": ["c"],
        "added": ["fine"],
    }
    [sine] = Path("new/bugs").glob("sin-*")
    assert json.loads(command("issue", str(sine / "repro.zip"), "--json")[1])["issues"] == [LINK]
    assert before == {file: file.read_bytes() for file in Path("old").rglob("*") if file.is_file()}


def test_a_model_that_is_nothing_but_its_bug_is_searched_once():
    chain(1, {0: "Sin"}, "zoo/a.onnx")
    chain(1, {0: "Sin"}, "zoo/b.onnx", shape=(5,))
    fake_compiler(Sin="no sine")
    first = night("-o", "old")[1]
    assert (first["searches"], len(first["bugs"])) == (2, 1)

    fake_compiler(Sin="no sine", Tan="no tangent")  # a new build, with the same bug
    status, outcome = night("--compare", "old", "-o", "new")
    assert (status, outcome["searches"], changes(outcome)) == (0, 0, {})

    chain(1, {0: "Sin"}, "zoo/c.onnx", shape=(9,))  # no run has shown that its bug is the same
    assert night("--compare", "old", "-o", "newer")[1]["searches"] == 1


def test_a_stopped_run_does_not_become_what_the_next_is_compared_with(monkeypatch):
    zoo(a=["Sin"], b=[])
    script("compiler.sh", "exit 0")
    night()
    fake_compiler(Sin="no sine")

    def interrupt(task):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(Exception, match=r"^$"):
        patch.setattr(tasks, "reduce", interrupt)
        night("--compare", "triage")
    assert night("--compare", "triage")[0] == 1


def test_columns_are_compared_by_name():
    zoo(a=["Sin"])
    script("compiler.sh", 'if [ "$2" = --fast ] && grep -aq Sin "$1"; then echo error: no; exit 1; fi')
    plain, fast = ("--flag-set", "plain="), ("--flag-set", "fast=--fast")
    night(*plain, *fast)
    for order in ((*fast, *plain), (*plain, *fast)):
        status, outcome = night(*order, "--compare", "triage")
        assert (status, changes(outcome)) == (0, {})


@pytest.mark.parametrize("oracle", ["cc {}", "env cc", "./wrapper.sh"])
def test_a_replaced_compiler_on_the_path_is_run_again(monkeypatch, oracle):
    zoo(a=[])
    script("wrapper.sh", 'exec cc "$@"')
    monkeypatch.setenv("PATH", f"{script('bin/cc', 'exit 0').parent}{os.pathsep}{os.environ['PATH']}")
    assert [night(oracle=oracle)[1]["jobs_run"] for _ in range(2)] == [1, 0]
    script("bin/cc", "echo error: broken; exit 1")
    assert night(oracle=oracle)[1]["statuses"] == {"command": {"setup": 1}}


def test_a_slowdown_is_measured_again(monkeypatch):
    zoo(disturbed=[], slow=[])
    script("compiler.sh", "exit 0")
    Path("old.json").write_text(
        json.dumps({n: {"exit_status": "PASS", "time_ms": 5} for n in ("disturbed", "slow")})
    )
    times = {"disturbed": iter([50.0, 5.0]), "slow": iter([50.0, 40.0, 45.0, 60.0])}
    monkeypatch.setattr(tasks, "benchmark", lambda task: next(times[task.name]))
    status, outcome = night("--compare", "old.json", "--slower-than", "2x", "--junit", "results.xml")
    assert (status, outcome["changes"]["slowdowns"]) == (1, ["slow (command): 5 ms -> 40 ms, 8.0 times"])
    assert cases() == {"disturbed": "passed", "slow": "failure"}
    night("--benchmark", "--slower-than", "2x")
    assert json.loads(Path("triage/report.json").read_text())["disturbed"]["time_ms"] == 5


def test_deleted_files_come_back_and_a_bundle_with_names_is_not_reused_for_anonymous():
    zoo(secret=["Sin"])
    fake_compiler(Sin="no sine")
    bundle = Path(night()[1]["bugs"][0]["bundle"])
    names = zipfile.ZipFile(bundle / "repro.zip").namelist()
    for deleted, searches in ((["repro.onnx", "issue.md"], 0), (["repro.onnx", "repro.zip"], 1)):
        for name in deleted:
            (bundle / name).unlink()
        assert (night()[1]["searches"], zipfile.ZipFile(bundle / "repro.zip").namelist()) == (searches, names)
    for words in (["--anonymous"], [], ["--anonymous"]):
        night(*words)
        zipped = zipfile.ZipFile(bundle / "repro.zip")
        has_names = any(re.search(b"secret|node0", zipped.read(name)) for name in zipped.namelist())
        assert has_names == (not words)


def test_fix_is_a_column_and_hostile_names_stay_text():
    name = "<b>&\x01|"
    zoo(**{name: ["Sin"]}, fine=[])
    script("compiler.sh", 'if [ "$2" = --fast ] && grep -aq Sin "$1"; then echo error: no; exit 1; fi')
    outcomes = [night("--fix", "--junit", "results.xml", flags=["--fast"])[1] for _ in range(2)]
    rows = json.loads(Path("triage/report.json").read_text())
    fix = rows[name]["fix"]
    assert (fix["status"], rows["fine"]["fix"], outcomes[1]["jobs_run"]) == ("fixed", None, 0)
    assert outcomes[1]["repairs"] == [{"model": name, "column": "command", **fix}]
    assert json.loads(Path("triage", fix["folder"], "fix.json").read_text())["flags"] == []
    assert f"| [fixed]({fix['folder']}/fix.md) |" in Path("triage/report.md").read_text()
    page = Path("triage/report.html").read_text()
    assert f'<a href="{fix["folder"]}/fix.md">fixed</a>' in page and "<b>&\x01" not in page
    assert cases() == {"<b>&?|": "failure", "fine": "passed"}


@pytest.mark.parametrize(
    ("words", "content", "message"),
    [
        (["--update-known"], None, "add --known FILE"),
        (KNOWN, None, "add --update-known to write it"),
        (KNOWN, "[a", "not valid TOML"),
        (KNOWN, "format = 2", "upgrade onnx-reduce"),
        (KNOWN, '[a]\nstage = "compilation"\nissue = "x"', "unknown field `issue`"),
        (KNOWN, '[a]\nstage = "compile it"', "there is no status"),
        (["--junit", "known.toml"], "format = 1", "is not an XML file"),
    ],
)
def test_a_mistake_is_refused_before_the_work(words, content, message):
    zoo(a=[])
    script("compiler.sh", "exit 0")
    if content:
        Path("known.toml").write_text(content)
    with pytest.raises(BadInput, match=message):
        night(*words)
    assert not Path("triage").exists()


def test_the_commands_of_the_example_workflow():
    workflow = (ROOT / "examples/nightly.yml").read_text()
    triage, summary = re.findall(r"run: (?!python -m pip)(.*)", workflow)

    def posted(*words):
        status = cli(*shlex.split(triage)[1:], "--oracle", "./compiler.sh", *words).returncode
        Path("step.md").unlink(missing_ok=True)
        subprocess.run(
            ["sh", "-ec", summary], env={**os.environ, "GITHUB_STEP_SUMMARY": "step.md"}, check=True
        )
        return status, Path("step.md").read_text()

    zoo(fine=[])
    Path("zoo/corrupt.onnx").write_bytes(b"\x08junk")
    Path("known.toml").write_text("format = 1\n")
    script("compiler.sh", "exit 0")
    status, text = posted()
    assert status == 1 and "Failures that are not known: 1 row" in text
    assert cases() == {"corrupt": "failure", "fine": "passed"}
    assert posted("--no-such-option") == (2, "The triage did not start. See the log.\n")

    first_on_node_24 = {"checkout": 5, "setup-python": 6, "cache": 5, "upload-artifact": 6}
    actions = re.findall(r"uses: actions/([\w-]+).*@v(\d+)", workflow)
    assert len(actions) == 5 and all(int(major) >= first_on_node_24[name] for name, major in actions)


def test_a_run_that_ends_in_bad_input_takes_back_the_last_summary():
    zoo(a=[])
    script("compiler.sh", "exit 0")
    night(*KNOWN, "--update-known")
    Path("known.toml").write_text("[a")
    with pytest.raises(BadInput):
        night(*KNOWN)
    assert re.fullmatch(
        r"\*\*This run did not finish: .*not valid TOML.*\n", Path("triage/summary.md").read_text()
    )
    assert not Path("triage/changes.json").exists()


def test_jobs_with_other_caches_take_turns_on_a_gpu():
    code = "import sys; from reducer.system import locks; locks.gpu_turn(sys.argv[1]).acquire(timeout=0)"
    with tempfile.TemporaryDirectory() as other:
        env = {**os.environ, "REDUCE_CACHE": other, "TMPDIR": other, "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-c", code, "a-test-device"]
        with locks.gpu_turn("a-test-device"):
            assert b"Timeout" in subprocess.run(command, env=env, capture_output=True, check=False).stderr
        subprocess.run(command, env=env, check=True)


def with_a_known_sine():
    """The bug takes a Sin in a model without Erf, so `b` passes although it has one."""
    zoo(a=["Sin"], b=["Sin", "Erf"])
    script("compiler.sh", 'grep -aq Sin "$1" && ! grep -aq Erf "$1" && echo error: no && exit 1; exit 0')
    assert night(*KNOWN, "--update-known")[1]["statuses"] == {"command": {"compilation": 1, "PASS": 1}}


@pytest.mark.parametrize("folders", [("triage",) * 4, ("1", "2", "3", "4")], ids=["kept", "compared"])
def test_a_model_that_stops_passing_is_red_until_it_is_accepted(folders):
    with_a_known_sine()
    fake_compiler(Sin="no")
    last, seen = "triage", []
    for folder, words in zip(folders, ([], ["-t", "a"], [], []), strict=True):
        compare = ["--compare", last] if folder != last else []
        status, outcome = night(*KNOWN, "--junit", "results.xml", "-o", folder, *compare, *words)
        seen.append((status, changes(outcome).get("unknown"), cases().get("b")))
        last = folder
    assert seen == [(1, ["b"], "failure"), (0, None, None), (1, ["b"], "failure"), (1, ["b"], "failure")]
    night(*KNOWN, "--update-known", "-o", "on-a-laptop")
    assert night(*KNOWN, "-o", last)[0] == 0


def test_a_known_bug_is_green_in_a_new_model_and_red_where_nothing_shows_it_to_be_new():
    with_a_known_sine()
    zoo(new=["Cos", "Sin"])
    assert [night(*KNOWN)[0] for _ in range(2)] == [0, 0]
    assert [night(*KNOWN, "-o", "fresh")[0] for _ in range(2)] == [1, 1]


def test_another_known_bug_at_the_same_stage_is_red_unless_the_models_own_is_gone():
    zoo(a=["Sin"], b=["Erf", "Sin"])
    fake_compiler(Erf="no erf", Sin="no sine")
    night(*KNOWN, "--update-known")
    shutil.copytree("triage", "other")
    fake_compiler(Sin="no sine", Erf="no erf")
    assert [night(*KNOWN)[0] for _ in range(2)] == [1, 1]
    fake_compiler(Sin="no sine")
    assert [night(*KNOWN, "-o", "other")[0] for _ in range(2)] == [0, 0]


def test_a_new_bug_with_a_known_bugs_words_and_one_of_its_ops_gets_a_reproducer():
    def failing_with(other):
        """Both bugs need a Sin: the old one with a dim of 7, and the new one with an Erf."""
        condition = f"""grep -aq Sin "$1" && grep -aq -e "$(printf '\\010\\007')" -e {other} "$1\""""
        script("compiler.sh", f"{condition} && echo error: no && exit 1; exit 0")

    chain(1, {0: "Sin"}, "zoo/a.onnx", shape=(7,))
    chain(3, {0: "Sin", 2: "Erf"}, "zoo/b.onnx")
    failing_with("Nothing")
    assert night(*KNOWN, "--update-known")[1]["statuses"] == {"command": {"compilation": 1, "PASS": 1}}
    failing_with("Erf")
    status, outcome = night(*KNOWN)
    [bug] = outcome["changes"]["new_bugs"]
    assert (status, bug["models"]) == (1, ["b"])
    assert sorted(kinds(onnx.load(Path("triage", bug["bundle"], "repro.onnx")))) == ["Erf", "Sin"]


def test_a_known_bug_that_spreads_to_many_models_takes_one_search():
    zoo(c=["Sin", "Erf", "Cos"], d=["Cos", "Erf", "Sin"])
    script("compiler.sh", 'grep -aq Sin "$1" && ! grep -aq Erf "$1" && echo error: no && exit 1; exit 0')
    zoo(a=["Sin"])
    night(*KNOWN, "--update-known")
    fake_compiler(Sin="no")
    status, outcome = night(*KNOWN)
    assert (status, outcome["searches"], changes(outcome)["unknown"]) == (1, 1, ["c", "d"])


@pytest.mark.long
def test_a_run_of_fewer_stages_does_not_lower_what_a_model_is_held_to(plant):
    def status(*words):
        return command("triage", "zoo", "--tool", "toy", *KNOWN, *words)[0]

    zoo(a=["Sin"], b=["Erf"])
    plant(on_load=swapping("Sin", "Cos"))
    assert (status("--update-known"), status("--stage", "compiled_inference")) == (0, 0)
    zoo(b=["Erf", "Sin"])
    assert status() == 1


def test_a_stopped_search_does_not_replace_the_finished_bundle_of_its_bug():
    zoo(a=["Sin"])
    fake_compiler(Sin="no sine")
    home = Path(night()[1]["bugs"][0]["bundle"])
    bundles = Bundles(Journal(Path("triage")), None)
    stopped = dataclasses.replace(bundles.results[home.name], status="stopped")
    assert bundles.store(home.name, stopped, {"result.json": b"{}"}, Options()).status == "reduced"
    assert (home / "repro.onnx").is_file()


def test_an_entry_from_before_a_model_passed_does_not_excuse_a_bug_that_only_resembles_it():
    zoo(b=["Sin", "Erf"])
    fake_compiler(Sin="no")
    night(*KNOWN, "--update-known", "-o", "long-ago")
    script("compiler.sh", "exit 0")
    assert night(*KNOWN)[0] == 0
    script("compiler.sh", 'grep -aq Sin "$1" && grep -aq Erf "$1" && echo error: no && exit 1; exit 0')
    for status, outcome in (night(*KNOWN), night(*KNOWN)):
        assert (status, changes(outcome)["new_bugs"]) == (1, ["sin-erf"])
    night(*KNOWN, "--update-known", "-o", "on-a-laptop")
    assert night(*KNOWN)[0] == 0


def test_a_model_that_can_no_longer_be_run_stays_open_under_known(plant):
    zoo(a=[])

    def status(*words):
        return command("triage", "zoo", "--tool", "toy", *KNOWN, *words)[0]

    assert status("--update-known") == 0
    Path("no-cpu").touch()
    zoo(a=["Cos"])
    assert [status(), status()] == [3, 3]
    assert "No longer checked" in Path("triage/summary.md").read_text()
    assert [status("--update-known"), status()] == [0, 0]


def test_an_edit_of_the_known_file_during_the_run_is_kept(monkeypatch):
    zoo(a=["Sin"])
    fake_compiler(Sin="no sine", Erf="no erf")
    night(*KNOWN, "--update-known")
    zoo(c=["Erf"])
    reduce = tasks.reduce
    monkeypatch.setattr(tasks, "reduce", lambda task: add_link() or reduce(task))
    night(*KNOWN, "--update-known")
    assert known() == {"erf": ["c"], "sin": ["a"]}
    assert "# ours\n[sin-" in Path("known.toml").read_text() and LINK in Path("known.toml").read_text()


def test_models_behind_links_are_found_and_a_link_that_leads_nowhere_is_named():
    zoo(a=[])
    chain(2, {}, "store/team/b.onnx")
    for link, target in {
        "zoo/team": "../store/team",
        "store/team/back": "../../zoo",
        "zoo/nas": "gone",
    }.items():
        Path(link).symlink_to(target)
    notes = []
    assert list(find_models([Path("zoo")], Path("triage"), notes.append)) == ["a", "team/b"]
    assert notes == ["zoo/nas is a link that leads nowhere, so any models behind it are left out"]


def test_a_stopped_fix_goes_on_and_a_changed_model_gets_another_folder():
    zoo(a=["HardSwish"])
    fake_compiler(HardSwish="no swish")
    [stopped], [again] = (night("--fix", "--budget", "0.001")[1]["repairs"] for _ in range(2))
    assert (stopped["status"], stopped["stopped"]) == ("unfixed", True)
    assert "(stopped early)" in Path("triage/report.md").read_text()
    assert "resuming" in Path("triage", again["folder"], "fix.md").read_text()
    [first] = night("--fix")[1]["repairs"]
    zoo(a=["Cos", "HardSwish"])
    [second] = night("--fix")[1]["repairs"]
    assert (first["status"], second["status"]) == ("fixed", "fixed") and first["folder"] != second["folder"]


def test_what_the_user_adds_below_the_list_of_models_stays_when_that_list_changes():
    zoo(a=["Sin"], b=["Sin", "Cos"])
    fake_compiler(Sin="no sine")
    issue = Path(night()[1]["bugs"][0]["bundle"], "issue.md")
    issue.write_text(issue.read_text() + "- and our next release\n\nThis is urgent.\n")
    Path("zoo/b.onnx").rename("zoo/c.onnx")
    for _ in range(2):
        night()
        assert issue.read_text().endswith("\n\n- `a`\n- `c`\n\n- and our next release\n\nThis is urgent.\n")
