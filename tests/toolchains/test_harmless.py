"""A stranger gives a tool only what is on its list."""

import json
import random
import re
from pathlib import Path

import pytest
from helpers import CASES, chain, cli
from hypothesis import given
from hypothesis import strategies as st

import reducer
from reducer.core import Flag
from reducer.core.flags import group_words
from reducer.options import Options
from reducer.system.environment import own_environment
from reducer.toolchains import opening, registry
from reducer.toolchains.iree import installation
from reducer.toolchains.iree.help import help_text
from reducer.toolchains.safety import Guard

IREE, MIGRAPHX = Guard(registry.named("iree")), Guard(registry.named("migraphx"))
PLACES = ["/tmp/mark", "../mark", "files/spec.mlir", "a=/tmp/mark", "@files/more", "1;touch mark", "$(mark)"]


def help_of(tool, flag="--help-hidden"):
    return help_text(installation.binary(own_environment(), tool), flag)


def is_taken(guard, *words, kind="compile"):
    return not any(map(guard.objection, group_words(kind, words)))


def test_every_flag_in_the_compilers_help():
    entries = re.findall(
        r"^ +(--?\w[\w-]*)(\S*(?: <\w+>)?).*\n(?: +=([\w-]+))?", help_of("iree-compile"), re.M
    )
    assert len(entries) > 1000
    refused, seeded = [], random.Random(0)
    for name, placeholder, choice in entries:
        for place in seeded.sample(PLACES, 2):
            assert not is_taken(IREE, f"{name}={place}") and not is_taken(IREE, name, place), name
        if re.search("path|file|directory", placeholder):
            assert not is_taken(IREE, f"{name}=1") and not is_taken(IREE, name), name
        if placeholder == "=<string>" and is_taken(IREE, f"{name}=mark"):
            assert re.search("target|device|ukernels|input-type|vscale|resolver", name), name
        typed = {"": "", "=<int>": "=3", "=<uint>": "=3", "=<value>": f"={choice}" if choice else None}
        value = typed.get(placeholder)
        if value is not None and name.startswith("--") and not is_taken(IREE, name + value):
            refused.append(name)
    assert [
        name for name in refused if not re.search("view|ptxas|linker-artifacts|print-changed", name)
    ] == []


def test_every_flag_in_the_runtimes_help():
    entries = re.findall(r"^(?:# )?(--\w+)=(.*)", help_of("iree-run-module", "--help"), re.M)
    assert len(entries) > 30
    for name, default in entries:
        assert not any(is_taken(IREE, f"{name}={place}", kind="run") for place in PLACES), name
        assert default not in ("true", "false") or is_taken(IREE, f"{name}=true", kind="run"), name


def test_every_option_of_every_pass():
    name, seen = "", 0
    for indent, word in re.findall(r"^( {6}| {8})--([\w-]+)", help_of("iree-opt"), re.M):
        if len(indent) == 6:
            name = word
        else:
            seen += 1
            assert IREE.objection_to_pipeline(f"util.func({name}{{{word}=/tmp/mark}})"), (name, word)
    assert seen > 100


@pytest.mark.parametrize(
    "pipeline",
    [
        "transform-interpreter",
        "iree-transform-dialect-interpreter",
        "builtin.module(cse,iree-preprocessing-transform-interpreter{transform-spec-path=mark})",
        "iree-codegen-materialize-tuning-specs{tuning-spec-path=mark}",
        "inline{default-pipeline=transform-interpreter}",
        "iree-util-fixed-point-iterator{pipeline={cse,iree-util-dump-module}}",
        "canonicalize{top-down=true}{x}",
        "cse),transform-interpreter,builtin.module(cse",
        "a-pass-of-tomorrow",
        "a(" * 2000 + "cse" + ")" * 2000,
    ],
    ids=lambda pipeline: pipeline[:40],
)
def test_passes_that_are_refused(pipeline):
    assert not is_taken(IREE, f"--iree-preprocessing-pass-pipeline={pipeline}")


def test_the_compilers_own_pipeline_is_taken_as_a_crash_reproducer_has_it():
    pipeline = (
        "builtin.module(inline{default-pipeline=canonicalize max-iterations=4 },"
        "iree-util-fixed-point-iterator{max-iterations=10 pipeline=util.func(canonicalize{ "
        "max-num-rewrites=-1 region-simplify=normal top-down=true},cse),iree-util-ipo}, "
        "torch-onnx-to-torch-backend-pipeline{backend-legal-ops=aten.flatten.using_ints,aten.unflatten.int})"
    )
    assert IREE.objection_to_pipeline(pipeline) is None


@pytest.mark.parametrize("file", sorted(CASES.glob("*.flags")), ids=lambda file: file.name)
def test_the_flags_of_the_examples_are_taken(file):
    assert [line for line in file.read_text().splitlines() if not is_taken(IREE, line)] == []


@given(
    st.lists(st.sampled_from(["--iree-opt-data-tiling", "--iree-opt-level", "O2", "--mlir-timing=true"])),
    st.data(),
)
def test_a_file_of_flags_is_refused_wherever_it_stands(words, data):
    words.insert(data.draw(st.integers(0, len(words))), "@files/more")
    assert not is_taken(IREE, *words)


def test_migraphx_by_name():
    assert is_taken(MIGRAPHX, "--fp16", "--batch", "4", "--input-dim", "@x:0", "1", "3", "--fill1", "mask")
    for words in (
        ["--compiled-model", "files/x"],
        ["-c", "x"],
        ["--fp16", "x.py"],
        ["--fill0", "/etc/hosts"],
    ):
        assert not is_taken(MIGRAPHX, *words), words
    taken = ["GPU_OPTIMIZE=2", "DISABLE_MLIR=1", "MLIR_USE_SPECIFIC_OPS=~dot,fused"]
    refused = ["GPU_OPTIMIZE=3;mark", "DISABLE_PASSES=$(mark)", "MLIR_DUMP=1", "OF_TOMORROW=mark"]
    objections = [MIGRAPHX.objection(Flag("env", (f"MIGRAPHX_{one}",))) for one in taken + refused]
    assert list(map(bool, objections)) == [False] * len(taken) + [True] * len(refused)


@pytest.mark.parametrize(
    ("word", "is_harmless"),
    [
        ("--provider-option=enableGraphCapture=1", True),
        ("--provider-option=preferredLayout=NCHW", True),
        ("--session-option=session.disable_prepacking=1", True),
        ("--session-option=enable_mem_pattern=false", True),
        ("--provider-option=backend_path=libevil.so", False),
        ("--provider-option=trt_extra_plugin_lib_paths=1", False),
        ("--provider-option=dawnProcTable=140737488355328", False),
        ("--provider-option=anything=evil", False),
        ("--session-option=ep.context_file_path=0", False),
        ("--session-option=x=1;import os", False),
    ],
)
def test_an_option_of_a_session_may_be_a_switch_or_a_small_number(word, is_harmless):
    objection = Guard(registry.named("onnxruntime")).objection(Flag("compile", (word,)))
    assert (objection is None) == is_harmless


def test_a_provider_names_no_package():
    def package(provider):
        return opening.releases_of(Options(tool="onnxruntime", provider=provider)).packages[0]

    assert [package("mark"), package("CUDAExecutionProvider")] == ["onnxruntime", "onnxruntime-gpu"]


def test_a_flag_that_is_dropped_from_a_log_can_be_added_back():
    Path("log").write_text(f"$ iree-compile m.mlir --iree-hal-dump-executable-sources-to={Path.cwd()}/mark\n")
    check = ["check", chain(1), "--from-log", "log", "--stage", "compilation"]
    done = cli(*check)
    assert (
        "(it takes free text, which may name a file or a command; to use it, give it after --)" in done.stderr
    )
    assert not Path("mark").exists()
    assert cli(*check, "--", f"--iree-hal-dump-executable-sources-to={Path.cwd()}/mark").returncode == 0
    assert Path("mark").exists()


@pytest.mark.parametrize(
    "recipe",
    [
        {"steps": [], "options": {"flags": ["--iree-codegen-tuning-spec-path=mark"]}},
        {"steps": [{"kind": "flag", "flag_kind": "compile", "add": "--iree-opt-data-tiling @mark"}]},
        {"steps": [{"kind": "flag", "flag_kind": "env", "add": "IREE_LLVM_EMBEDDED_LINKER_PATH=mark"}]},
    ],
)
def test_a_recipe_is_held_to_the_same_list(recipe):
    Path("fix.json").write_text(json.dumps(recipe))
    with pytest.raises(reducer.BadInput, match="add --trust"):
        reducer.fix(chain(1), recipe="fix.json")
