"""Many models: tables, grouping, reuse, clusters and the page."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ROOT, SCRIPTS, chain, cli, fake_compiler, model, script

import reducer
from reducer.options import Options
from reducer.system import stamps
from reducer.workflows.triage.earlier import read_record
from reducer.workflows.triage.links import issue_links
from reducer.workflows.triage.rows import Row
from reducer.workflows.triage.run import Request, triage
from reducer.workflows.triage.state import Journal, ToolchainStamps, keys_of
from reducer.workflows.triage.tasks import Survey, Task

HOSTILE = "<img src=x onerror=document.title='owned'>|*"


def zoo():
    for name, length, special in (
        ("sin_a", 6, {2: "Sin"}),
        ("sin_b", 20, {9: "Sin"}),
        ("cos", 5, {1: "Cos"}),
        ("both", 30, {3: "Sin", 8: "Erf"}),
        ("fine", 4, {}),
    ):
        chain(length, special, f"zoo/{name}.onnx")
    Path("zoo/corrupt.onnx").write_bytes(b"\x08junk")
    return Options(
        oracle=fake_compiler(Sin="internal error", Cos="internal error", Erf="no erf"), output="out", jobs=2
    )


def table(path="out/report.json"):
    report = json.loads(Path(path).read_text())
    return {
        name: (row["exit_status"], row["bundle"] and row["bundle"][5:].rpartition("-")[0])
        for name, row in report.items()
    }


EXPECTED = {
    "both": ("compilation", "sin"),
    "corrupt": ("setup", None),
    "cos": ("compilation", "cos"),
    "fine": ("PASS", None),
    "sin_a": ("compilation", "sin"),
    "sin_b": ("compilation", "sin"),
}


def test_one_bundle_for_each_bug_although_two_share_a_message():
    request, progress = Request([Path("zoo")], zoo()), []
    first = triage(request, progress.append)
    assert table() == EXPECTED
    assert "(5 failing, 2 bugs)" in str(progress[-1])
    assert [bug["models"] for bug in first.bugs] == [["both", "sin_a", "sin_b"], ["cos"]]
    assert first.jobs_run == 6 + 2 + 2  # surveys, reductions and confirmations
    assert "- `both`\n- `sin_a`" in Path(first.bugs[0]["bundle"], "issue.md").read_text()
    assert "| Test | Exit Status | Mean Benchmark Time (ms) | Notes |" in Path("out/report.md").read_text()

    links, report = Path("out/issues.toml"), Path("out/report.md")
    links.write_text(re.sub(r'(?m)^(sin-\w+) = ""', r'\1 = "https://example.com/1"', links.read_text()))
    report.write_text(re.sub(r"(\| cos \|.*) \|", r"\1 https://example.com/2 |", report.read_text()))
    for _ in range(2):
        assert triage(request).jobs_run == 1  # only the file that cannot be read
        rows = json.loads(Path("out/report.json").read_text())
        assert (rows["sin_b"]["issues"], rows["cos"]["issues"]) == (
            ["https://example.com/1"],
            ["https://example.com/2"],
        )


def test_keep_going_finds_every_blocker():
    options = zoo()
    triage(Request([Path("zoo")], options.but(keep_going=True), only="both"))
    assert [name[5:8] for name in json.loads(Path("out/report.json").read_text())["both"]["bundles"]] == [
        "sin",
        "erf",
    ]
    result = reducer.reduce("zoo/both.onnx", oracle=options.oracle, keep_going=True)
    assert [(one["signature"], one["folder"]) for one in result.blockers] == [("no erf", "blockers/2")]
    assert result.rest == "with the bugs cut out, the rest of the model passes compilation"


def test_keep_going_ends_with_the_budget():
    result = reducer.reduce("zoo/both.onnx", oracle=zoo().oracle, keep_going=True, budget=0.001)
    assert (result.status, result.blockers) == ("stopped", [])
    assert result.notes[-1].startswith("the budget ended before all blockers were looked for")


def test_a_triage_stopped_by_its_budget_cuts_nothing_and_goes_on():
    options = zoo().but(keep_going=True)
    hurried = Request([Path("zoo")], options.but(budget=0.001), only="both")
    assert [(one.searches, len(one.bugs)) for one in (triage(hurried), triage(hurried))] == [(1, 1)] * 2
    bugs = triage(Request([Path("zoo")], options, only="both")).bugs
    assert [Path(bug["bundle"]).name[:4] for bug in bugs] == ["erf-", "sin-"]


def test_an_earlier_report_may_spell_a_status_in_any_case_but_not_invent_one():
    Path("old.json").write_text('{"a": "pass ", "b": "Compilation"}')

    def read_report(path):
        return read_record(path, Journal(Path(), read_only=True)).rows[""]

    now = {"a": Row(None, "", Survey("compilation")), "b": Row(None, "", Survey())}
    old = read_report(Path("old.json"))
    assert [old[name].direction_to(now[name]) for name in "ab"] == ["back", "fixed"]
    Path("old.json").write_text('{"a": "fine"}')
    with pytest.raises(reducer.BadInput, match="there is no status 'fine'"):
        read_report(Path("old.json"))
    for entry in ({}, {"exit_status": None}):
        Path("old.json").write_text(json.dumps({"a": entry}))
        with pytest.raises(reducer.BadInput, match="'a' has no exit_status"):
            read_report(Path("old.json"))


def test_compare_exits_1_on_a_regression():
    oracle = zoo().oracle
    Path("old.json").write_text(
        json.dumps({"fine": {"exit_status": "import_model", "time_ms": None}, "cos": "PASS"})
    )
    done = cli("triage", "zoo", "--oracle", oracle, "-t", "fine|cos", "--compare", "old.json", "--json")
    changes = json.loads(done.stdout)["changes"]
    assert (done.returncode, changes["regressions"], changes["fixes"]) == (
        1,
        ["cos (command): PASS -> compilation"],
        ["fine (command): import_model -> PASS"],
    )
    assert cli("triage", "zoo", "--oracle", oracle, "-t", "fine|cos", "--compare", "triage").returncode == 0


@pytest.mark.long
def test_a_matrix_on_the_real_compiler_with_options_for_each_model():
    text = "g (float[n,8] x) => (float[n,1,8] y) { t = Abs (x) y = Unsqueeze <axes = [1]> (t) }"
    model(text, "zoo/old/model.onnx", opset=11)
    model(text, "zoo/upgraded.onnx", opset=11)
    Path("models.toml").write_text("[upgraded]\nopset = 17\ndim = { n = 3 }\n")
    request = Request(
        [Path("zoo")],
        Options(output="out", device="local-task"),
        ["llvm-cpu", "metal-spirv"],
        config=Path("models.toml"),
        benchmark=True,
    )
    assert len(triage(request).bugs) == 1
    assert table() == {"old": ("compilation", "unsqueeze"), "upgraded": ("PASS", None)}
    assert json.loads(Path("out/report.json").read_text())["upgraded"]["time_ms"] > 0
    if sys.platform != "darwin":
        assert table("out/report-metal-spirv.json") == {
            "old": ("compilation", "unsqueeze"),
            "upgraded": ("Not run", None),
        }


def test_a_test_folder_of_the_e2e_suite():
    folder = model(
        "g (float[n,6] x, int64[2] s) => (float[?,?] y) { y = Reshape (x, s) }", "test-run/reshape/model.onnx"
    ).parent
    commands = {
        "import_model": (
            "python -m iree.compiler.tools.import_onnx /ci/model.onnx --opset-version=21 "
            "--num-elements-threshold=100 --params-scope=model -o /ci/m.mlir"
        ),
        "compilation": (
            "iree-compile /ci/m.mlir --iree-hal-target-backends=llvm-cpu --iree-llvmcpu-target-cpu=host "
            "-o /ci/c.vmfb"
        ),
        "compiled_inference": "iree-run-module --module='/ci/c.vmfb' --device=local-task --function='g' "
        "--input='2x6xf32=@/ci/input.0.bin' --input='2xi64=@/ci/input.1.bin' --output=@'/ci/output.0.bin'",
    }
    (folder / "commands").mkdir()
    for stage, command in commands.items():
        (folder / f"commands/{stage}.commands.log").write_text(command)
    np.ones((2, 6), np.float32).tofile(folder / "input.0.bin")
    np.array([3, -1]).tofile(folder / "input.1.bin")
    (folder / "compiled_inference.log").write_text("Failed test at stage compiled_inference")
    result = reducer.check(folder)
    assert (result.status, result.stage, result.dims, result.flags.kept) == (
        "fails",
        "compiled_inference",
        {"n": 2},
        [],
    )


def test_a_model_that_kills_its_worker_is_a_row():
    options = zoo().but(oracle=str(script("killer.sh", 'grep -aq Cos "$1" && kill -9 $PPID; exit 0')))
    triage(Request([Path("zoo")], options, only="cos|fine"))
    assert table() == {"cos": ("setup", None), "fine": ("PASS", None)}


def test_a_stored_triage_of_format_1_is_read_whole():
    Path("out").mkdir()
    shutil.copy(ROOT / "tests/stored/triage-1.jsonl", "out/state.jsonl")
    keys = [json.loads(line)["key"] for line in Path("out/state.jsonl").read_text().splitlines()[1:]]
    journal = Journal(Path("out"))
    assert (
        [bool(journal.get(key, Survey if key.startswith("survey") else str)) for key in keys]
        == [True] * len(keys)
        != []
    )


@pytest.mark.long
def test_a_cluster_gives_the_same_table_when_a_worker_is_killed():
    options = zoo()
    compiler = Path("compiler.sh")
    compiler.write_text(
        compiler.read_text().replace("\n", f"\necho $PPID >>{Path.cwd()}/callers; sleep 0.05\n", 1)
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    local = [
        "--host",
        "127.0.0.1",
        "--dashboard-address",
        "127.0.0.1:0",
        "--no-dashboard",
        "--scheduler-file",
        "scheduler.json",
    ]
    worker = [
        SCRIPTS / "dask",
        "worker",
        *local,
        "--no-nanny",
        "--nthreads",
        "1",
        "--resources",
        "memory=4e9",
    ]
    cluster = [
        subprocess.Popen([SCRIPTS / "dask", "scheduler", "--port", "0", *local], **quiet),
        *(subprocess.Popen(worker, **quiet) for _ in range(2)),
    ]

    def kill_a_busy_worker():
        while not Path("callers").exists() or not Path("callers").read_text():
            time.sleep(0.02)
        next(one for one in cluster if one.pid == int(Path("callers").read_text().split()[0])).kill()

    try:
        while not Path("scheduler.json").exists() or not Path("scheduler.json").read_text().endswith("}"):
            assert cluster[0].poll() is None
            time.sleep(0.1)
        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        triage(
            Request([Path("zoo")], options, cluster=json.loads(Path("scheduler.json").read_text())["address"])
        )
        assert sorted(one.poll() is None for one in cluster) == [False, True, True]
    finally:
        for one in cluster:
            one.kill()
            one.wait()
    assert table() == EXPECTED


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
def test_the_page_filters_and_sorts_and_hostile_names_stay_text(tmp_path):
    options = zoo()
    chain(3, {1: "Cos"}, f"zoo/{HOSTILE}.onnx")
    triage(Request([Path("zoo")], options))
    page = Path("out/report.html").read_text()
    assert not re.search(r"<(img|link)|src=\"", page)
    # The page allows only its own script, so a frame around it plays the user.
    Path("out/driver.html").write_text(
        """<pre id="seen"></pre><iframe src="report.html" onload="
        const page = this.contentDocument, filter = page.querySelector('#filter');
        const names = () => [...page.querySelectorAll('#matrix tbody tr:not([hidden])')]
          .map(row => row.cells[0].textContent);
        page.querySelectorAll('th')[1].click(); const sorted = names();
        filter.value = 'SIN_'; filter.dispatchEvent(new Event('input'));
        const drawings = page.querySelectorAll('svg').length;
        seen.textContent = JSON.stringify([page.title, sorted, names(), drawings])"></iframe>"""
    )
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync"
    )
    command = [
        "chromium",
        *flags.split(),
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
    ]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.run(
        [*command, (tmp_path / "out/driver.html").as_uri()],
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    ).stdout
    title, ordered, filtered, drawings = json.loads(
        html.unescape(re.search('<pre id="seen">(.*?)</pre>', dom)[1])
    )
    assert (title, ordered[0], ordered[-1], filtered, drawings) == (
        "Model triage",
        "corrupt",
        "fine",
        ["sin_a", "sin_b"],
        2,
    )
    assert HOSTILE in ordered


def test_a_typed_link_joins_a_multi_line_array_and_comments_stay():
    Path("issues.toml").write_text('# mine\n"sin-1" = [\n  "https://example.com/1",  # first\n]\n')
    Path("report.md").write_text("| m | [t](bugs/sin-1/issue.md) https://example.com/2 |\n")
    wanted = {"sin-1": ["https://example.com/1", "https://example.com/2"], "cos-2": []}
    assert issue_links(Path(), ["sin-1", "cos-2"]) == issue_links(Path(), []) == wanted
    assert "# first" in Path("issues.toml").read_text()


def test_a_job_is_redone_when_its_external_data_or_our_version_changes(monkeypatch):
    proto = onnx.load(model("g (float[600] x) => (float[600] y) { y = Add (x, w) }", "zoo/m.onnx"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(600, np.float32), "w"))
    onnx.save(proto, "zoo/m.onnx", save_as_external_data=True, location="any name")
    request = Request([Path("zoo")], Options(oracle=fake_compiler(Sin="no"), output="out"))
    assert [triage(request).jobs_run for _ in range(2)] == [1, 0]
    np.ones(600, np.float32).tofile("zoo/any name")
    assert [triage(request).jobs_run for _ in range(2)] == [1, 0]
    monkeypatch.setattr(stamps, "own_version", lambda: "9.9")
    assert triage(request).jobs_run == 1


def test_a_model_joins_a_bug_only_if_cutting_its_pattern_moves_the_failure():
    """The Sin in `both` is harmless there, so its failure with the same words has another cause."""

    def oracle(proto):
        found = [node.op_type for node in proto.graph.node]
        return ("Cos" in found or ("Sin" in found and len(found) < 4)) and "internal error"

    chain(2, {0: "Sin"}, "zoo/sin.onnx")
    chain(9, {1: "Sin", 5: "Cos"}, "zoo/both.onnx")
    seen = []
    triage(
        Request(
            [Path("zoo")], Options(oracle=oracle, output="out", passes=("keep-suspects", "delete-nodes"))
        ),
        lambda progress: seen.append((progress.activity, Path("out/report.md").exists())),
    )
    rows = json.loads(Path("out/report.json").read_text())
    assert any(line.startswith("reduced") and "both" in line for line, _ in seen) and rows["both"]["bundle"]
    assert "1 failing" in seen[0][0] and seen[1][1]


def test_keys_list_a_folder_once_and_change_with_its_samples_alone(monkeypatch):
    paths = [Path(f"{folder}/{number}.onnx") for folder in "ab" for number in range(20)]
    for path in paths:
        chain(2, {}, str(path))
    work = [Task(path.stem, "llvm-cpu", path, Options()) for path in paths]
    before = keys_of(work, ToolchainStamps())
    Path("a/test_data_set_0").mkdir()
    np.save("a/test_data_set_0/input_0.npy", np.ones(2))
    listed, glob = [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda folder, pattern: listed.append(folder) or glob(folder, pattern))
    after = keys_of(work, ToolchainStamps())
    assert [old != new for old, new in zip(before, after, strict=True)] == [True] * 20 + [False] * 20
    assert (listed.count(Path("a")), listed.count(Path("b"))) == (1, 1)


def test_two_bugs_with_one_message_get_two_titles():
    for dtype in ("float16", "double"):
        model(f"g ({dtype}[2] x) => ({dtype}[2] y) {{ y = Sin (x) }}", f"pair/{dtype}.onnx")
    options = Options().but(
        oracle=fake_compiler(Sin="no sine"), skip_passes="retype-to-float32", output="out"
    )
    bugs = triage(Request([Path("pair")], options)).bugs
    assert len({bug["title"] for bug in bugs}) == len(bugs) == 2
    for bug in bugs:
        assert Path(bug["bundle"], "issue.md").read_text().replace("\\", "").startswith(f"# {bug['title']}\n")
