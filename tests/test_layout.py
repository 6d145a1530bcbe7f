"""Knowledge of a tool or a format stays in its own folder."""

import ast
import re

import onnx
import pytest
from helpers import ROOT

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
