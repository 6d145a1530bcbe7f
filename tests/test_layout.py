"""Knowledge of a tool, a format or a kind of failure stays in its own folder, and so do runs of a tool."""

import ast
import re
from collections import Counter

import onnx
import pytest
from helpers import ROOT

from reducer.failures.kinds import KINDS

TOOLS = {"iree": r"iree", "onnxruntime": r"onnx ?runtime|\bort_", "migraphx": r"migraphx"}
FORMATS = r"onnx(?!-reduce)|mlir"
# The registries name what they list, and --help tells users what there is.
LISTS = (
    "reducer/formats/registry.py",
    "reducer/toolchains/registry.py",
    "reducer/options.py",
    "reducer/cli/",
)
# A format uses these as libraries: its reference, and its parser.
LIBRARIES = {
    "reducer/formats/onnx/": "onnxruntime",
    "reducer/formats/mlir/": "iree",
    "reducer/formats/torch/": "iree",
    "reducer/toolchains/onnxruntime/": "migraphx",  # one of its providers
}
OPS = {schema.name for schema in onnx.defs.get_all_schemas()}
SOURCES = [path for package in ("reducer", "strategies") for path in sorted((ROOT / package).rglob("*.py"))]


def code_of(path):
    """The identifiers and the strings of a file, without its comments and docstrings."""
    tree = ast.parse(path.read_text())
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    names, strings = [], []
    for node in ast.walk(tree):
        names += (getattr(node, field, None) for field in ("id", "attr", "name", "module", "arg"))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in docstrings:
            strings.append(node.value)
    return [name for name in names if isinstance(name, str)], strings


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_is_named_only_in_its_folder(tool):
    found = []
    for path in SOURCES:
        name = path.relative_to(ROOT).as_posix()
        allowed = (f"reducer/toolchains/{tool}/", *(f for f, library in LIBRARIES.items() if library == tool))
        names, strings = code_of(path)
        words = names if name.startswith(LISTS) else names + strings
        found += [
            (name, w) for w in words if re.search(TOOLS[tool], w, re.I) and not name.startswith(allowed)
        ]
    assert found == []


def test_a_format_and_its_ops_are_named_only_by_formats_and_by_the_tools_that_read_them():
    found = []
    for path in SOURCES:
        name = path.relative_to(ROOT).as_posix()
        if name.startswith(("reducer/formats/", "reducer/toolchains/script.py")) or re.match(
            f"reducer/toolchains/({'|'.join(TOOLS)})/", name
        ):
            continue
        names, strings = code_of(path)
        words = names if name.startswith(LISTS) else names + strings
        found += [(name, word) for word in words if re.search(FORMATS, word, re.I)]
        found += [(name, text) for text in strings if text.split() and OPS.issuperset(text.split())]
    assert found == []


def nodes_in(paths, kind):
    for path in paths:
        name = path.relative_to(ROOT).as_posix()
        yield from ((name, node) for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind))


def test_only_the_baseline_the_oracle_the_bench_and_the_replay_run_the_tool():
    users = (
        "reducer/diagnose/",
        "reducer/oracle/",
        "reducer/experiments/bench.py",
        "reducer/bundle/replay.py",
    )
    # They make their runs through these.
    means = (
        "reducer/core/toolchain.py",
        "reducer/failures/",
        "reducer/toolchains/",
        "reducer/formats/",
        "reducer/system/",
        "reducer/inputs/compiled_reference.py",
    )
    runs = r"\.(trials|observe|look_for)$|(toolchain|process)\.run$"
    calls = ((name, ast.unparse(call.func)) for name, call in nodes_in(SOURCES, ast.Call))
    found = {(name, call) for name, call in calls if re.search(runs, call) and not name.startswith(means)}
    assert all(any(name.startswith(user) for name, _ in found) for user in users)
    assert [(name, call) for name, call in found if not name.startswith(users)] == []


def test_a_kind_of_failure_is_named_only_in_its_folder():
    classes = {kind.__name__ for kind in KINDS}
    imports = [
        (name, alias.name)
        for name, node in nodes_in(SOURCES, ast.ImportFrom)
        if (node.module or "").startswith("reducer.failures") and not name.startswith("reducer/failures/")
        for alias in node.names
    ]
    assert imports and [(name, imported) for name, imported in imports if imported in classes] == []


def test_each_class_has_a_name_of_its_own():
    paths = [*SOURCES, *(ROOT / "rewrites").rglob("*.py")]
    names = Counter(node.name for _, node in nodes_in(paths, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
