"""The search for a pass, on a made-up pipeline whose fault is known."""

import contextlib
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reducer.core.commands import Attachment, Place
from reducer.core.pipeline import PassRun, Pipeline
from reducer.errors import Cancelled
from reducer.experiments.bench import Trial
from reducer.explain import whereabouts
from reducer.explain.pass_search import PassSearch, bisect
from reducer.failures.mismatch.kind import Mismatch
from reducer.failures.signature import Signature
from reducer.numerics.figures import Difference
from reducer.oracle.oracle import Answer

RIGHT, BROKEN = "right", "broken"
PHASES = {
    "input": ["import", "clean"],
    "middle": ["fuse", "group", "clean", "allocate", "pack"],
    "codegen": ["tile", "emit"],
}
ORDER = [(phase, name) for phase, names in PHASES.items() for name in names]


def wrong(number="5.0"):
    difference = Difference("values", "y", "differs", samples=(("[0]", "1.0", number),))
    return Mismatch("numerics", Signature("numerics", ("wrong values",)), "differs", difference=difference)


@dataclass
class Fake(Pipeline):
    """A way to compile is its result: right, broken, or a wrong number."""

    omitted: dict = field(default_factory=dict)  # by pass; without any other it is as wrong as before
    fault: str = "allocate"
    unreadable: tuple = ()  # the good release cannot go on after these passes
    misread: tuple = ()  # and after these it gives other wrong numbers
    unreplayed: tuple = ()
    too_fine: tuple = ()
    has_test: bool = True
    phases = tuple(PHASES)
    backend_phases = ("codegen",)

    def runs_in(self, phase):
        kinds = {"group": {"brings": frozenset({"a.group"})}, "allocate": {"ends": frozenset({"a.group"})}}
        return [PassRun(phase, name, at, **kinds.get(name, {})) for at, name in enumerate(PHASES[phase])]

    def coarsen(self, phase):
        was_too_fine, self.too_fine = phase in self.too_fine, ()
        return was_too_fine

    def without(self, phase, runs):
        return BROKEN if phase in (*self.unreplayed, *self.too_fine) else "5.0"

    def without_any(self, phase, name):
        return self.omitted.get(name, "5.0")

    def handed_to(self, other, after):
        return "5.0" if other is self else self._after(after and (after, PHASES[after][-1]))

    def handed_within(self, other, phase, after):
        start = ORDER.index((phase, PHASES[phase][0]))
        return self._after((phase, after.name) if after else ORDER[start - 1] if start else None)

    def _after(self, last):
        done = [name for _, name in ORDER[: ORDER.index(last) + 1]] if last else [None]
        if done[-1] in (*self.unreadable, *self.misread):
            return BROKEN if done[-1] in self.unreadable else "7.0"
        return "5.0" if self.fault in done else RIGHT

    def test_of(self, run, other=None):
        return Attachment({"test": b""}, run.name) if self.has_test else None


@dataclass
class FakeBench:
    most: float = float("inf")
    probes: int = 0

    def run(self, change, case):
        self.probes += 1
        if self.probes > self.most:
            raise Cancelled
        if change.toolchain in (RIGHT, BROKEN):
            return Trial(change, answer=Answer.PASSES if change.toolchain == RIGHT else Answer.DIFFERENT)
        return Trial(change, answer=Answer.SAME, failure=wrong(change.toolchain))

    def run_all(self, changes, case):
        return (self.run(change, case) for change in changes)


@pytest.fixture(autouse=True)
def without_a_job(monkeypatch):
    monkeypatch.setattr(whereabouts, "_is_clean", lambda job, test: True)


def located(pipeline, with_good=False, bench=None, known=None):
    job = SimpleNamespace(toolchain=SimpleNamespace(stages=("import_model",)))
    report = whereabouts._Report(job, PassSearch(bench or FakeBench(), None, pipeline, wrong()), True)
    if with_good:
        report.hand_over(replace(pipeline), "the good one")
    with contextlib.suppress(Cancelled):
        if not report.is_settled:
            report.leave_out(with_good)
    return report.added_to(known or Place(), True)


def test_a_pass_that_cures_is_named_with_one_probe_for_each_pass_and_phase():
    bench = FakeBench()
    place, test = located(Fake({"fuse": RIGHT, "allocate": BROKEN}), bench=bench)
    assert (place.phase, place.compiler_pass, place.summary) == ("middle", "fuse", "right without fuse")
    assert "do not show that it is at fault" in test.description
    assert any("`allocate`" in line and "clears none" in line for line in place.evidence)
    assert bench.probes <= len(ORDER) + len(PHASES) + 3


@pytest.mark.parametrize(
    ("without_it", "named"), [(BROKEN, "group, allocate"), ("7.0", "group, allocate"), ("5.0", "group")]
)
def test_the_pass_that_lowers_what_a_cure_brings_in_is_a_suspect_until_it_is_cleared(without_it, named):
    place, test = located(Fake({"group": RIGHT, "allocate": without_it}))
    assert (place.compiler_pass, test.description.split()[-1]) == (named, "group")


def test_many_cures_name_no_pass():
    place, test = located(Fake(dict.fromkeys(["import", "fuse", "pack", "tile"], RIGHT)))
    assert (place.compiler_pass, place.phase, test) == (None, None, None)
    assert "too many to point at one" in place.evidence[0]


def test_a_phase_that_does_not_fail_when_it_is_replayed_accuses_none_of_its_passes():
    place, _ = located(Fake({"fuse": RIGHT}, unreplayed=("middle",)))
    assert place.compiler_pass is None and any("one by one: `middle`" in line for line in place.evidence)


def test_a_phase_is_searched_in_coarser_steps_if_the_finest_do_not_fail():
    assert located(Fake({"tile": RIGHT}, too_fine=("codegen",))).place.compiler_pass == "tile"


def test_what_the_time_did_not_allow_is_said():
    place, _ = located(Fake(), bench=FakeBench(most=7))
    assert any("the time ended: `middle` and `codegen`" in line for line in place.evidence)


@pytest.mark.parametrize("fault", sorted({name for _, name in ORDER} - {"clean"}))
def test_a_good_release_finds_any_pass_in_a_few_probes(fault):
    bench = FakeBench()
    place, test = located(Fake(fault=fault), with_good=True, bench=bench)
    assert (place.compiler_pass, place.summary, test.description) == (
        fault,
        f"first wrong after {fault}",
        fault,
    )
    assert bench.probes <= 11


@pytest.mark.parametrize("obstacle", ["unreadable", "misread"])
def test_ir_that_the_good_release_cannot_take_is_not_taken_for_wrong(obstacle):
    place, test = located(Fake(**{obstacle: ("clean",)}, fault="pack"), with_good=True)
    assert (place.compiler_pass, test.description) == ("pack", "pack")
    place, test = located(Fake(**{obstacle: ("allocate",)}, fault="pack"), with_good=True)
    assert (place.compiler_pass, test) == ("allocate, pack", None)


def test_a_long_stretch_that_cannot_be_told_gives_the_phase_and_the_reason():
    place, _ = located(Fake(unreadable=("fuse", "group", "allocate"), fault="pack"), with_good=True)
    assert (place.phase, place.compiler_pass) == ("middle", "allocate, pack")
    unreadable = Fake(unreadable=("fuse", "group", "allocate"), fault="pack")
    unreadable.handed_within = lambda other, phase, after: BROKEN
    place, _ = located(unreadable, with_good=True)
    assert place.compiler_pass is None and "No closer points could be told" in place.evidence[0]


def test_a_pass_that_both_releases_run_alike_is_not_accused():
    place, _ = located(Fake(has_test=False), with_good=True)
    assert place.compiler_pass is None and "they differ beside it" in place.evidence[0]


def test_a_later_pass_that_cures_takes_the_blame_from_the_lowering():
    lone = Place(lowering_of="Sin")
    assert located(Fake(), known=lone).place.phase == "input"
    assert located(Fake({"tile": RIGHT}), known=lone).place.lowering_of is None


@given(st.integers(1, 60), st.data())
def test_bisection_ends_on_both_sides_of_the_edge(count, data):
    edge = data.draw(st.integers(0, count))
    unknown = data.draw(st.sets(st.integers(0, count - 1), max_size=8))
    asked = []

    def is_wrong(point):
        asked.append(point)
        return None if point in unknown else point >= edge

    told = [point for point in range(count) if point not in unknown]
    before, after = [one for one in told if one < edge], [one for one in told if one >= edge]
    assert bisect(range(count), is_wrong) == (max(before, default=None), min(after, default=None))
    assert len(asked) == len(set(asked)) <= count.bit_length() + 2 * len(unknown) + 1
