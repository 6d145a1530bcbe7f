"""What follows from structural edits."""

from helpers import program

from reducer.core import edits
from reducer.core.rewrite_plan import plan_rewrite

LINE = "g (float[2] x) => (float[2] y) { a = Sin (x) b = Neg (a) c = Abs (b) y = Cos (c) }"


def plan(*changes, can_supply=lambda value: True):
    found = plan_rewrite(program(LINE).graph, changes, can_supply, lambda value: True)
    return sorted(found.ops), found.supplied, found.results["main"]


def test_a_deleted_ops_result_is_supplied_and_its_operand_exposed():
    assert plan(edits.Delete("b")) == (["a", "c", "y"], ["b"], ["y", "a"])


def test_an_op_stays_if_its_result_cannot_be_supplied():
    assert plan(edits.Delete("b"), can_supply=lambda value: False) == (["a", "b", "c", "y"], [], ["y"])


def test_rewires_chain_and_the_ops_between_go():
    assert plan(edits.Rewire("c", "b"), edits.Rewire("b", "a")) == (["a", "y"], [], ["y"])


def test_keeping_the_middle_makes_its_ends_the_input_and_the_output():
    assert plan(edits.Keep(frozenset({"b", "c"}))) == (["b", "c"], ["a"], ["c"])
