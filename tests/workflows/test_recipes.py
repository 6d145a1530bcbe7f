"""A recipe brings its tool, target, flags and variables. Each option replaces only its own part of that."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
from helpers import SCRIPTS, chain, cli, fake_compiler, script
from hypothesis import given
from hypothesis import strategies as st
from toy import plant_fixture, refusing  # noqa: F401

import reducer
from reducer.core.flags import group_words
from reducer.options import Options
from reducer.toolchains.flag_sources import as_flag_file, read_flag_file
from reducer.workflows.fix.recipe import read_recipe, with_recipe

ROCM, CHIP, O3 = "--iree-hal-target-backends=rocm", "--iree-rocm-target=gfx1100", "--iree-opt-level=O3"
FOR_IREE = {"flags": [ROCM, CHIP, O3], "env": {"IREE_A": "1"}, "rtol": 0.1}
O2, OTHER_CHIP, HIP = "--iree-opt-level=O2", "--iree-hip-target=gfx942", "--iree-hal-target-device=hip"


def merged(stored=FOR_IREE, versions=("iree-base-compiler",), **given):
    recipe = {"steps": [], "options": stored, "versions": dict.fromkeys(versions, "1")}
    Path("recipe.json").write_text(json.dumps(recipe))
    return with_recipe(Options().but(**given), read_recipe(Path("recipe.json")), trusted=True)


@pytest.mark.parametrize(
    ("given", "flags", "changes"),
    [
        ({}, [ROCM, CHIP, O3], []),
        ({"backend": "rocm"}, [ROCM, CHIP, O3], []),
        ({"backend": "hip", "target": "gfx1100", "tool": "iree"}, [ROCM, CHIP, O3], []),
        ({"flags": [O3]}, [ROCM, CHIP, O3], []),
        ({"target": "gfx942"}, [ROCM, O3], [f"the recipe's {CHIP} gives way to --target gfx942"]),
        ({"flags": [O2]}, [ROCM, CHIP, O2], [f"the recipe's {O3} gives way to {O2}"]),
        ({"flags": ["--more"]}, [ROCM, CHIP, O3, "--more"], ["--more is added to the recipe"]),
        ({"flags": [OTHER_CHIP]}, [ROCM, O3, OTHER_CHIP], [CHIP, OTHER_CHIP]),
        ({"flags": [HIP]}, [CHIP, O3, HIP], [ROCM, HIP]),
        ({"backend": "cuda"}, [O3], [f"{ROCM} gives way to the backend cuda", CHIP]),
        ({"flagfile": "my.flags"}, [ROCM, CHIP], [f"{O3} gives way to {O2}"]),
        ({"from_log": "my.log"}, [ROCM, CHIP], [f"{O3} gives way to {O2}"]),
        ({"opset": 21}, [ROCM, CHIP, O3], ["--opset 21 is added"]),
    ],
)
def test_an_option_replaces_only_its_own_key_and_each_change_is_shown(given, flags, changes):
    Path("my.flags").write_text(O2)
    Path("my.log").write_text(f"iree-compile m.mlir {O2}\n")
    options, told = merged(**given)
    assert (list(options.flags), options.env, options.rtol) == (flags, {"IREE_A": "1"}, 0.1)
    assert len(told) == len(changes) and all(words in line for words, line in zip(changes, told, strict=True))


def test_variables_and_tolerances_are_replaced_one_by_one():
    options, told = merged({"env": {"A": "1", "B": "1"}, "rtol": 0.1, "atol": 0.1}, env={"B": "2"}, rtol=0.5)
    assert (options.env, options.rtol, options.atol) == ({"A": "1", "B": "2"}, 0.5, 0.1)
    assert told == ["the recipe's --rtol 0.1 gives way to --rtol 0.5", "the recipe's B=1 gives way to B=2"]


def test_another_tool_goes_without_the_recipes_flags_and_says_so():
    options, [told] = merged(tool="onnxruntime")
    assert (options.tool, options.flags, options.env, options.rtol) == ("onnxruntime", (), {}, 0.1)
    assert "is for iree and this run for onnxruntime" in told and O3 in told and "IREE_A=1" in told


def test_the_target_of_another_tool_is_replaced_by_its_own_flags_alone():
    stored = {"tool": "migraphx", "flags": ["--ref", "--fp16"]}
    assert merged(stored, backend="rocm")[0].flags == ("--ref", "--fp16")
    assert merged(stored, flags=["--gpu"])[0].flags == ("--fp16", "--gpu")


def test_a_backend_that_no_flag_names_is_in_the_recipe_too(plant):
    plant("npu", on_load=refusing("Neg"))
    reducer.fix(chain(1), tool="toy", backend="npu", output="first")
    assert reducer.fix(chain(1), recipe="first", output="second").status == "unfixed"


def test_a_step_that_the_recipes_flags_need_is_not_called_needless():
    compiler = script(
        "cc.sh", 'case "$*" in *-O3*) grep -aq HardSwish "$1" && echo error: no && exit 1;; esac; true'
    )
    path = chain(2, {0: "HardSwish"})
    reducer.fix(path, oracle=str(compiler), flags=["-O3"], output="first")
    done = cli("fix", path, "--recipe", "first", "--trust", "--oracle", compiler, "--json", "--", "-g")
    result = json.loads(done.stdout)
    assert (len(result["steps"]), result["unneeded"], result["flags"]) == (1, [], ["-O3", "-g"])
    assert "-g is added to the recipe" in done.stderr


def test_a_recipe_that_was_made_with_an_oracle_needs_one():
    reducer.fix(chain(1), oracle=fake_compiler(Sin="no"), output="first")
    assert "needs one as a recipe" in Path("first/fix.md").read_text()
    with pytest.raises(reducer.BadInput, match="made with --oracle, and needs one"):
        reducer.fix(chain(1), recipe="first")
    with pytest.raises(reducer.BadInput, match="made with --oracle, and needs one"):
        merged({}, versions=[])  # as a recipe without that key has it


def test_an_unknown_rule_is_refused():
    Path("recipe.json").write_text(json.dumps({"steps": [{"kind": "rewrite", "rule": "of-a-later-release"}]}))
    with pytest.raises(reducer.BadInput, match="the rule 'of-a-later-release'"):
        reducer.fix(chain(1), oracle="true", recipe="recipe.json")


VALUES = st.text("ab '\"\\#,(){}$", min_size=1).filter(
    lambda value: value == value.strip() and value[0] == "a"
)


@given(st.lists(st.tuples(st.booleans(), VALUES), max_size=3))
def test_a_flag_file_reads_back_here_and_by_the_rules_of_a_compiler(flags):
    words = [word for is_pair, value in flags for word in (["--x", value] if is_pair else [f"--x={value}"])]
    Path("a.flags").write_text(as_flag_file(group_words("compile", words)))
    assert read_flag_file(Path("a.flags")) == shlex.split(Path("a.flags").read_text()) == words


@pytest.mark.long
def test_the_stock_commands_work_with_a_space_in_a_flag():
    flag = (
        "--iree-preprocessing-pass-pipeline=builtin.module(canonicalize{top-down=true max-iterations=3}, cse)"
    )
    result = reducer.fix(chain(1), flags=[flag])
    commands = [
        *result.commands,
        "iree-compile model.mlir @compile.flags -o again.vmfb",
        "cmp model.vmfb again.vmfb",
    ]
    env = {"PATH": f"{SCRIPTS}:/usr/bin:/bin"}
    subprocess.run(["sh", "-ec", "\n".join(commands)], cwd=result.folder, env=env, check=True)
    assert read_flag_file(Path(result.folder, "compile.flags"))[-1] == flag
