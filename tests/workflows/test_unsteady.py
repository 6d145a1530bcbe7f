"""Flaky failures, hangs, budgets, interrupts and resuming."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import chain, cli, kinds, replay, reproducer, script

import reducer


def test_a_flaky_failure_keeps_its_rate():
    dice = random.Random(3)

    def oracle(proto):
        rate = {2: 0.5, 1: 0.02}.get(len({"Sin", "Cos"} & set(kinds(proto))), 0)
        return dice.random() < rate

    result = reducer.reduce(chain(30, {5: "Sin", 20: "Cos"}), oracle=oracle)
    assert (result.verified, sorted(kinds(reproducer(result)))) == (True, ["Cos", "Sin"])
    assert 0.25 <= result.failure_rate <= 0.75


def test_the_script_repeats_a_flaky_command_and_corruption_may_vary():
    body = f"""grep -aq Sin "$1" || exit 0; echo >>{Path.cwd()}/runs
    case $(($(wc -l <{Path.cwd()}/runs) % 3)) in 0) exit 0 ;; 1) kill -SEGV $$ ;;
    2) echo 'free(): invalid size'; kill -ABRT $$ ;; esac"""
    result = reducer.reduce(chain(6, {2: "Sin"}), oracle=str(script("flaky.sh", body)), jobs=1)
    assert (result.verified, result.after.nodes) == (True, 1)
    assert "memory corruption" in result.signature
    assert [replay(result.bundle).returncode for _ in range(3)] == [1, 1, 1]


@pytest.mark.long
def test_a_candidate_that_was_merely_slow_is_stepped_back_from():
    body = 'grep -aq Sin "$1" || exit 0; grep -aq Cos "$1" && sleep 100; sleep 3.3'
    result = reducer.reduce(
        chain(2, {0: "Sin", 1: "Cos"}, shape=(1,)), oracle=str(script("slow.sh", body)), timeout=4
    )
    assert (result.verified, result.signature, kinds(reproducer(result))) == (
        True,
        "timed out",
        ["Sin", "Cos"],
    )


def slow_job():
    """A job that gets as far as `best` nodes, and then waits in each probe for as long as `gate` exists."""
    Path("gate").touch()
    Path("tmp").mkdir()
    here = Path.cwd()
    body = f"""grep -aq Sin "$1" || exit 0; cksum <"$1" >>{here}/probes
    [ $(wc -c <"$1") -lt 1500 ] && while [ -e {here}/gate ]; do echo $$ >>{here}/waiting; sleep 0.1; done
    echo 'error: no sine'; exit 1"""
    path = chain(300, dict.fromkeys((100, 200, 250), "Sin"))
    return [str(path), "--oracle", str(script("slow.sh", body)), "-o", "out", "-j", "1", "--json"]


def start_and_stop(arguments, number):
    env = {**os.environ, "TMPDIR": str(Path("tmp").absolute())}
    job = subprocess.Popen([sys.executable, "-m", "reducer", *arguments], stdout=subprocess.PIPE, env=env)
    while not Path("waiting").exists():
        assert job.poll() is None
        time.sleep(0.05)
    family = psutil.Process(job.pid).children(recursive=True)
    job.send_signal(number)
    job.communicate()
    for _ in range(200):
        alive = [one for one in family if one.is_running() and one.status() != psutil.STATUS_ZOMBIE]
        if not alive:
            break
        time.sleep(0.05)
    assert (alive, list(Path("tmp").iterdir())) == ([], [])
    return job.returncode


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_writes_the_best_result_and_leaves_nothing(number):
    assert start_and_stop(slow_job(), number) == 130
    result = json.loads(Path("out/result.json").read_text())
    assert (result["status"], result["verified"]) == ("stopped", False)
    assert result["after"]["nodes"] < 300


def test_after_kill_9_the_best_is_on_disk_and_the_job_resumes():
    arguments = slow_job()
    start_and_stop(arguments, signal.SIGKILL)
    assert json.loads(Path("out/result.json").read_text())["status"] == "stopped"
    finished = set(Path("probes").read_text().splitlines()[6:-1])
    Path("probes").unlink()
    Path("gate").unlink()
    done = cli(*arguments)
    assert (done.returncode, json.loads(done.stdout)["after"]["nodes"]) == (0, 1)
    assert "resuming" in done.stderr
    assert finished and finished.isdisjoint(Path("probes").read_text().splitlines())
    assert "resuming" not in cli(*arguments).stderr


def test_a_changed_oracle_does_not_resume():
    arguments = slow_job()
    start_and_stop(arguments, signal.SIGKILL)
    script("slow.sh", 'grep -aq Sin "$1" || exit 0; echo "error: new"; exit 1')
    assert json.loads(cli(*arguments).stdout)["signature"] == "new"


def test_a_budget_ends_the_search_and_then_verifies():
    done = cli(*slow_job(), "--budget", 4)
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], result["verified"]) == (0, "stopped", True)
