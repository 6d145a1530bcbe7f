"""IREE is offered only the switches that change what it makes of the case."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
from helpers import chain, model

from reducer.core import Flag
from reducer.core.commands import Command
from reducer.job import prepare
from reducer.options import Options
from reducer.stages import COMPILATION, IMPORT
from reducer.system import folders
from reducer.system.environment import own_environment
from reducer.system.process import Cancel, Cancelled, Outcome, RunContext
from reducer.toolchains import registry
from reducer.toolchains.iree import installation, switches
from reducer.toolchains.iree.help import Help, read_help
from reducer.toolchains.safety import Guard

CONST_EVAL, SERIAL = "--iree-opt-const-eval=false", "--iree-stream-partitioning-favor=debug"
PEELING, TILING = "--iree-llvmcpu-disable-vector-peeling=true", "--iree-opt-data-tiling=false"


def installed_help():
    return read_help(installation.binary(own_environment(), "iree-compile"), "--help-hidden")


def job_for(path, *flags):
    return prepare(path, Options(backend="llvm-cpu", target="x86-64-v3", flags=flags))


def offered(job, stage=COMPILATION):
    with folders.scratch() as folder:
        job.toolchain.write(job.case, folder)
        context = RunContext(folder, env=job.toolchain.variables(job.case))
        return {one.word: one.avoids for one in job.toolchain.switches(job.case, stage, context)}


def offered_by(behave, help=None, backend="llvm-cpu", most=None, **context):
    """With a stand-in for the compiler: `behave` gives its output for some flags, or else how it fails."""

    def run(command):
        Path("compared", "1.input.mlir").write_text("read")
        result = behave(command.argv)
        if isinstance(result, Outcome):
            return result
        Path("out").write_text(repr(result))
        return Outcome(0)

    command, context = (
        Command(COMPILATION, ("iree-compile", "in", "-o", "out")),
        RunContext(Path(), **context),
    )
    found = switches.for_compiler(help or installed_help(), backend, command, run, context)
    return [one.word for one in islice(found, most)]


def heeds(*words):
    return lambda argv: sorted(set(words) & set(argv))


def count_runs(job, monkeypatch):
    runs, run = [], job.toolchain.run
    monkeypatch.setattr(job.toolchain, "run", lambda one, **rest: runs.append(one.stage) or run(one, **rest))
    return runs


@pytest.mark.long
def test_what_the_installed_compiler_does_to_a_program():
    graph = """g (float[4] x, float[4] y) => (float[4] a, float[4] b) <float[4] c = {1, 2, 3, 4}> {
        root = Sqrt(c) a = Add(x, root) b = Sin(y) }"""
    job = job_for(model(graph, opset=17))
    found = offered(job)
    assert list(found)[:2] == [CONST_EVAL, SERIAL] and found[CONST_EVAL] == "constant evaluation"
    assert not [word for word in found if "fus" in word or "data-tiling" in word]


def test_a_program_that_cannot_be_read_gets_no_switch(monkeypatch):
    graph = "g (float[4] x) => (float[4] y) { y = custom.Unknown(x) }"
    job = job_for(model(graph, domains=', "custom" : 1'))
    runs = count_runs(job, monkeypatch)
    assert not offered(job) and runs.count(COMPILATION) <= 7


def test_only_what_changes_the_output_is_offered_and_no_output_is_asked_for_twice():
    seen = []
    found = offered_by(lambda argv: seen.append(argv) or heeds(TILING, PEELING)(argv))
    assert found == [TILING, PEELING]
    assert len(seen) == len(set(seen)) < len(offered_by(sorted))


def test_a_failed_compile_is_compared_by_its_errors_and_not_by_its_command_line():
    def crash(argv):
        return Outcome(1, f"Program arguments: {argv}\nin:1:1: error: too large by {PEELING in argv}")

    assert offered_by(crash) == [PEELING]


def test_a_failed_compile_is_compared_by_its_intermediate_code():
    def crash(argv):
        Path("compared", f"2.{TILING in argv}.mlir").write_text(str(TILING in argv))
        return Outcome(-11)

    assert offered_by(crash) == [TILING]


def test_the_first_switch_is_offered_before_the_others_are_compared():
    seen = []
    assert len(offered_by(lambda argv: seen.append(argv) or argv, most=1)) == 1 and len(seen) <= 12


def test_a_finished_module_that_differs_from_run_to_run_is_not_compared():
    def compile(argv):
        return PEELING in argv if any(word.startswith("--compile-to=") for word in argv) else argv

    assert offered_by(compile) == [PEELING]


def test_a_hang_is_waited_for_once_and_rules_out_no_switch_behind_it():
    hangs = []

    def slow_to_generate_code(argv):
        if "--compile-to=stream" in argv:
            return heeds(CONST_EVAL)(argv)
        hangs.append(argv)
        return Outcome(-9, timed_out=True)

    found = offered_by(slow_to_generate_code)
    assert (found[0], PEELING in found, TILING in found, len(hangs)) == (CONST_EVAL, True, False, 1)


def test_a_spent_budget_starts_no_compile():
    class SpentBudget(Cancel):
        def check_before_compile(self):
            raise Cancelled

    with pytest.raises(Cancelled):
        offered_by(sorted, cancel=SpentBudget())


def test_the_parts_of_the_compiler_take_turns():
    first = offered_by(sorted)[:5]
    assert sorted(word.split("-")[3] for word in first) == ["dispatch", "hal", "llvmcpu", "opt", "stream"]
    assert "--iree-dispatch-creation-enable-aggressive-fusion=false" in first


@pytest.mark.parametrize("backend", ["llvm-cpu", "rocm", "vmvx"])
def test_every_switch_is_harmless_and_keeps_precision_and_checks(backend):
    guard, words = Guard(registry.named("iree")), offered_by(sorted, backend=backend)
    assert len(words) > 15 and not [word for word in words if guard.objection(Flag("compile", (word,)))]
    risky = "precision demote reassociat rounding fast assert fail-on limit experimental".split()
    assert not [word for word in words if any(part in word for part in risky)]


def test_a_flag_is_offered_only_where_the_release_has_it_and_under_its_newer_name():
    old, new = "--iree-hip-specialize-dispatches", "--iree-rocm-specialize-dispatches"
    for names in ([old], [old, new]):
        help = Help(frozenset(names), switches=frozenset(names))
        assert offered_by(sorted, help, "rocm") == [f"{names[-1]}=false"]


def test_the_importers_checker_can_be_skipped():
    job = job_for(chain(1))
    assert offered(job, IMPORT) == {"--large-model": "the importer's ONNX checker"}
    upgraded = replace(job.case, flags=(job.toolchain.upgrade_flag(21),))
    assert not offered(replace(job, case=upgraded), IMPORT)
    assert not switches.for_importer(Help(frozenset(["--no-verify"])), ())
