"""Limits, process trees and warm interpreters."""

import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from helpers import script

from reducer.errors import Cancelled
from reducer.system import posix, process
from reducer.system.process import Cancel, Limits, RunContext
from reducer.system.text import pasteable
from reducer.system.warm import WarmPython


def is_gone(pid):
    for _ in range(100):
        if not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize("start", ["sleep 100", "setsid sleep 100"])
def test_a_time_out_ends_the_whole_tree(tmp_path, start):
    outcome = process.run(["sh", "-c", f"{start} & echo $!; wait"], RunContext(tmp_path, Limits(0.5)))
    assert outcome.timed_out and not outcome.growing
    assert is_gone(int(outcome.output))


def test_what_a_tool_leaves_running_ends_with_it(tmp_path):
    outcome = process.run(["sh", "-c", "sleep 100 & echo $!"], RunContext(tmp_path))
    assert outcome.ok
    assert is_gone(int(outcome.output))


def test_the_memory_of_a_grandchild_counts(tmp_path):
    hog = f"{sys.executable} -c \"import time; x = bytearray(b'x') * (300 << 20); time.sleep(60)\"; true"
    assert process.run(["sh", "-c", hog], RunContext(tmp_path, Limits(60, 100 << 20))).out_of_memory


def test_an_error_in_the_middle_of_megabytes_is_kept(tmp_path):
    outcome = process.run(["sh", "-c", "seq 300000; echo 'error: here'; seq 300000"], RunContext(tmp_path))
    assert "error: here" in outcome.output
    assert len(outcome.output) < 100_000


def test_a_cancelled_run_raises(tmp_path):
    with pytest.raises(Cancelled):
        process.run(["sleep", "100"], RunContext(tmp_path, cancel=Cancel(deadline=time.monotonic() + 0.1)))


@pytest.mark.parametrize("fork", [True, False])
def test_a_warm_interpreter_goes_on_after_a_crash_and_a_hang(tmp_path, monkeypatch, fork):
    monkeypatch.setattr(posix, "CAN_FORK", fork)
    python = WarmPython(Path(sys.executable), ["colorsys"])

    def run(code, seconds=30):
        (tmp_path / "job.py").write_text(f"import os, sys, time\n{code}")
        return python.run(["job.py", "word"], RunContext(tmp_path, Limits(seconds), env={"A": "b"}))

    assert run("os.abort()").status == -6
    assert run("time.sleep(100)", 0.3).timed_out
    assert "ZeroDivisionError" in run("1 / 0").output
    outcome = run("print(sys.argv[1], os.environ['A'], 'colorsys' in sys.modules); sys.exit(3)")
    assert (outcome.status, outcome.output) == (3, f"word b {fork}\n")
    python.close()


def test_commands_are_quoted_for_every_shell():
    words = ["tool", "--a=b", "--p=builtin.module(a, b)", "--input=@x.npy", "--l=a,b", "$(boom)"]
    assert pasteable(words) == """tool --a=b "--p=builtin.module(a, b)" --input=@x.npy "--l=a,b" '$(boom)'"""


def test_closing_a_server_does_not_race_with_its_listener():
    server = WarmPython(Path(sys.executable), [])
    real = server._server

    class EndsAtOnce:
        def kill(self):
            real.kill()
            while server._server is not None:
                time.sleep(0.01)

        wait = real.wait

    server._server = EndsAtOnce()
    server.close()
    assert real.returncode is not None


def test_a_script_that_is_still_open_for_writing_is_waited_for(tmp_path):
    tool = script("tool.sh", "echo ran")
    with tool.open("a") as file:
        threading.Timer(0.1, file.close).start()
        assert process.run([tool], RunContext(tmp_path)).output == "ran\n"
