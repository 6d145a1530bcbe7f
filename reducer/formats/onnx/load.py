"""Read an ONNX file, or say in one line why it is not one."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

import onnx.parser
from google.protobuf.message import DecodeError
from onnx import ModelProto

from reducer.errors import BadInput, first_line
from reducer.formats.onnx import protos
from reducer.formats.onnx.names import has_unreadable_names, make_readable, make_unique
from reducer.formats.onnx.program import OnnxProgram, Origin
from reducer.formats.onnx.weights import Weights
from reducer.system import text

# The largest public models have some tens of thousands of nodes, nested three or four deep.
MAX_NODES = 500_000
MAX_NESTING = 24
TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")


def load_onnx(path: Path) -> OnnxProgram:
    data = path.read_bytes()
    is_text = path.suffix.lower() in TEXT_SUFFIXES
    model = _parse_text(path, data) if is_text else _parse(path, data)
    identity, size = hashlib.sha256(data), len(data)
    del data
    _check_limits(model, path)
    if has_unreadable_names(model):
        make_readable(model)
    weights = Weights()
    weights.take_from(model, path.parent)
    for file in sorted(weights.files):
        identity.update(repr((file.stat().st_size, file.stat().st_mtime_ns)).encode())
        size += file.stat().st_size
    make_unique(model)
    labels = {protos.node_id(node): node.name or protos.node_id(node) for node in protos.nodes(model)}
    # Only a fresh copy lets go of the memory that the weights took.
    skeleton = ModelProto.FromString(model.SerializeToString())
    source = None if is_text or weights.files else path.absolute()
    return OnnxProgram(skeleton, Origin(identity.hexdigest(), weights), labels, source=source, size=size)


def _parse(path: Path, data: bytes) -> ModelProto:
    try:
        model: ModelProto = ModelProto.FromString(data)
    except DecodeError as error:
        if re.search("depth|recursion", str(error), re.I):
            raise _too_deep(path) from None
        model = ModelProto()
    if not model.HasField("graph") or not model.ir_version:
        cause = "is truncated or damaged" if data[:1] == b"\x08" else "is not an ONNX model"
        raise BadInput(f"{path} {cause}; give a whole .onnx, .onnxtxt or .mlir file")
    if not model.opset_import and model.ir_version >= 3:
        raise BadInput(f"{path} names no opset, so it is probably truncated; copy or export it again")
    return model


def _parse_text(path: Path, data: bytes) -> ModelProto:
    try:
        return onnx.parser.parse_model(text.plain(text.decode(data)))
    except DecodeError:
        raise _too_deep(path) from None
    except (onnx.parser.ParseError, ValueError, IndexError) as error:
        message = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        line = re.search(r"line: (\d+)", message)
        place = f"{path}:{line[1]}" if line else path
        reason = first_line(message.strip().splitlines()[-1])
        raise BadInput(f"{place}: not ONNX text ({reason}); correct it, or give the .onnx file") from None


def _check_limits(model: ModelProto, path: Path) -> None:
    level: list[protos.Scope] = [model.graph, *model.functions]
    count = 0
    for _ in range(MAX_NESTING + 1):
        count += sum(len(scope.node) for scope in level)
        if count > MAX_NODES:
            raise BadInput(
                f"{path} has more than {MAX_NODES:,} nodes; cut it with onnx.utils.extract_model first"
            )
        level = [body for scope in level for node in scope.node for _, body in protos.bodies_of(node)]
        if not level:
            return
    raise _too_deep(path)


def _too_deep(path: Path) -> BadInput:
    return BadInput(f"{path} nests its graphs more than {MAX_NESTING} deep; reduce an inner graph on its own")
