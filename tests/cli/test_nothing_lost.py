"""The user's files, links and jobs survive reruns, other runs, closed pipes and full disks."""

import errno
import gzip
import json
import shutil
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from helpers import chain, cli, fake_compiler, kinds, script
from onnx import helper

import reducer
from reducer.system import process, text
from reducer.system.process import RunContext
from reducer.toolchains.pasted_logs import parse_log

REDUCE = [sys.executable, "-m", "reducer"]


def sine():
    return [str(chain(4, {1: "Sin"})), "--oracle", fake_compiler(Sin="no sine"), "-o", "out"]


def test_a_rerun_keeps_the_users_files_in_every_folder_and_their_edited_issue():
    cli(*sine())
    mine = [Path("out", folder, "mine.txt") for folder in ("files", "inputs", "expected", "others")]
    for path in (*mine, Path("out/issue.md")):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert cli(*sine()).returncode == 0
    assert [path.read_text() for path in (*mine, Path("out/issue.edited.md"))] == ["mine"] * 5
    assert not any("mine" in name or "edited" in name for name in zipfile.ZipFile("out/repro.zip").namelist())


def test_two_runs_at_once_do_not_replace_each_others_bundle():
    oracle = fake_compiler(Sin="no sine")
    models = [chain(length, {1: "Sin"}, f"{length}/m.onnx") for length in (4, 5)]
    jobs = [
        subprocess.Popen([*REDUCE, path, "--oracle", oracle], stdout=subprocess.DEVNULL) for path in models
    ]
    assert [job.wait() for job in jobs] == [0, 0]
    results = (json.loads(path.read_text()) for path in Path().glob("m-repro*/result.json"))
    assert sorted(result["before"]["nodes"] for result in results) == [4, 5]


def test_a_link_stays_with_a_bug_that_is_now_reduced_differently():
    chain(6, {1: "Sin"}, "zoo/a.onnx")
    command = ["triage", "zoo", "--oracle", fake_compiler(Sin="no sine")]
    cli(*command, "--skip-passes", "shrink-dims")
    links = Path("triage/issues.toml")
    links.write_text(links.read_text().replace('""', '"https://example.org/7"'))
    cli(*command)
    assert json.loads(Path("triage/report.json").read_text())["a"]["issues"] == ["https://example.org/7"]
    assert len(list(Path("triage/bugs").iterdir())) == 2


def test_closed_streams_do_not_stop_the_job():
    job = subprocess.Popen([*REDUCE, *sine(), "-v"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    job.stdout.close()
    job.stderr.close()
    assert job.wait() == 0 and json.loads(Path("out/result.json").read_text())["verified"]
    assert subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "sh", *REDUCE, *sine()], check=False).returncode == 0


def test_an_interrupt_during_start_up_prints_no_traceback():
    Path("click.py").write_text("raise KeyboardInterrupt")
    done = cli("--help")
    assert (done.returncode, done.stderr) == (130, "reduce: interrupted\n")


def test_a_full_disk_is_named_by_the_folder_that_is_full(monkeypatch):
    def full(source, target):
        raise OSError(errno.ENOSPC, "No space left on device", str(source))

    monkeypatch.setattr(shutil, "copy", full)
    with pytest.raises(OSError, match="No space left on device: 'out'"):
        reducer.reduce(chain(2, {1: "Sin"}), oracle=fake_compiler(Sin="no sine"), output="out")


def test_a_tool_that_fills_the_scratch_disk_has_no_bug_and_nothing_is_cached():
    done = cli(chain(2, {1: "Sin"}), "--oracle", fake_compiler(Sin="cannot write: No space left on device"))
    assert (done.returncode, list(Path(".cache").glob("probes/*"))) == (2, [])


def test_a_child_in_a_session_of_its_own_ends_with_its_tool(tmp_path):
    process.run([script("daemon.sh", "setsid sleep 100 & echo $! >pid; sleep 0.02")], RunContext(tmp_path))
    pid = int(Path("pid").read_text())
    _, alive = psutil.wait_procs([psutil.Process(pid)] if psutil.pid_exists(pid) else [], 2)
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in alive)


def test_one_huge_line_of_output_is_never_in_memory(tmp_path):
    tracemalloc.start()
    output = process.run(
        ["sh", "-c", "head -c 50000000 /dev/zero | tr '\\0' x; echo; echo end"], RunContext(tmp_path)
    ).output
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert output.endswith("x\nend\n") and peak < 10**7


def test_a_logs_long_runs_are_cut_before_it_is_parsed():
    assert len(text.bounded(" " * 200_000 + "x" * 200_000)) < 10_000
    log = parse_log(" " * 200_000 + "\niree-compile m.mlir --mlir-timing\n")
    assert list(map(str, log.flags)) == ["--mlir-timing"]


def test_a_wide_graph_is_reduced_in_few_probes():
    nodes = [helper.make_node("Sin" if n == 700 else "Neg", ["x"], [f"v{n}"]) for n in range(2000)]
    nodes.append(helper.make_node("Sum", [f"v{n}" for n in range(2000)], ["y"]))
    ends = ([helper.make_tensor_value_info(name, 1, [2])] for name in "xy")
    graph = helper.make_graph(nodes, "g", *ends)
    onnx.save(
        helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)]), "wide.onnx"
    )
    result = reducer.reduce("wide.onnx", oracle=lambda proto: {"Sin", "Sum"} <= set(kinds(proto)))
    assert result.after.nodes == 2 and result.probes <= 40


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("m.onnx.gz", gzip.compress(b"x"), "compressed"),
        ("m.zip", b"PK\x03\x04" + bytes(30), "zip archive"),
        ("m.ort", b"\x14\0\0\0ORTM" + bytes(30), "converted from"),
        ("m.json", b'{"hidden_size": 3}', "not an ONNX model in json"),
    ],
    ids=["gz", "zip", "ort", "json"],
)
def test_other_kinds_of_file_are_named(name, content, words):
    Path(name).write_bytes(content)
    with pytest.raises(reducer.BadInput, match=words):
        reducer.check(name, oracle=lambda proto: True)


@pytest.mark.parametrize("name", ["m.textproto", "m.json"])
def test_onnxs_text_forms_are_read(name):
    onnx.save(onnx.load(chain(3, {1: "Sin"})), name)
    assert reducer.reduce(name, oracle=lambda proto: "Sin" in kinds(proto)).after.nodes == 1


def test_external_data_is_found_beside_a_links_target():
    proto = onnx.load(chain(1, name="store/m.onnx"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "w"))
    onnx.save(proto, "store/m.onnx", save_as_external_data=True, size_threshold=0, location="m.data")
    Path("link.onnx").symlink_to("store/m.onnx")
    assert (
        reducer.check("link.onnx", oracle=lambda proto: len(proto.graph.initializer) == 1).status == "fails"
    )


def test_a_job_needs_no_cache(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("REDUCE_CACHE", "file/cache")
    assert cli(*sine()).returncode == 0
