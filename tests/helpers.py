"""Small models, stand-in tools, and ways of running the product as a user does."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from reducer.formats.onnx import protos
from reducer.formats.onnx.load import load_onnx

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "examples" / "cases"
STORED = ROOT / "tests" / "stored"
SCRIPTS = Path(sysconfig.get_path("scripts"))


def model(graph, name="model.onnx", opset=19, domains=""):
    """Write a model from the text of its graph."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}{domains}]>\n{graph}'), path
    )
    return path


def program(graph, **more):
    return load_onnx(model(graph, **more))


def chain(length, special=None, name="chain.onnx", shape=(2, 3)):
    """A line of harmless unary nodes, with `special` kinds at some positions."""
    kinds = [(special or {}).get(index, ("Neg", "Abs", "Relu")[index % 3]) for index in range(length)]
    nodes = [
        helper.make_node(kind, [f"v{index}"], [f"v{index + 1}"], f"node{index}")
        for index, kind in enumerate(kinds)
    ]
    ends = [[helper.make_tensor_value_info(f"v{index}", TensorProto.FLOAT, shape)] for index in (0, length)]
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(
            helper.make_graph(nodes, "chain", *ends),
            ir_version=9,
            opset_imports=[helper.make_opsetid("", 19)],
        ),
        path,
    )
    return path


def kinds(proto):
    return [node.op_type for node in protos.nodes(proto.graph) if node.op_type != "Constant"]


def reproducer(result):
    return onnx.load(Path(result.bundle, "repro.onnx"))


def shapes(entries):
    return [[dim.dim_value or dim.dim_param for dim in entry.type.tensor_type.shape.dim] for entry in entries]


def feeds(proto, first, second):
    """Whether a node of one kind reads a node of another."""
    made = {name for node in protos.nodes(proto) if node.op_type == first for name in node.output}
    return any(node.op_type == second and made.intersection(node.input) for node in protos.nodes(proto))


def script(name, body):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def fake_compiler(**messages):
    """A command that fails on models with a node of some kind. A kind's name is in the file as plain text."""
    lines = (
        f'if grep -aq {kind} "$1"; then echo "error: {message}"; exit 1; fi'
        for kind, message in messages.items()
    )
    return f"{script('compiler.sh', chr(10).join(lines))} {{}}"


def cli(*arguments, **more):
    measuring = [
        "-m",
        "coverage",
        "run",
        "-p",
        f"--rcfile={ROOT}/pyproject.toml",
        f"--data-file={ROOT}/.coverage",
    ]
    prefix = measuring if "coverage" in sys.modules and sys.modules["coverage"].Coverage.current() else []
    command = [sys.executable, *prefix, "-m", "reducer", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **more)


def replay(bundle, *folders):
    """Run repro.sh from elsewhere, with only stock tools."""
    path = os.pathsep.join([*map(str, folders), str(SCRIPTS), os.defpath])
    command = ["sh", Path(bundle, "repro.sh").absolute()]
    return subprocess.run(command, cwd="/", env={"PATH": path}, capture_output=True, text=True, check=False)


def with_entry_points(group, entries, source):
    """Return an environment in which a package with these entry points, and code in `source`,
    is installed."""
    info = Path("site/plugin-1.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    lines = "".join(f"{name} = {target}\n" for name, target in entries.items())
    (info / "entry_points.txt").write_text(f"[{group}]\n{lines}")
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(info.parent.absolute()), str(source)])}
