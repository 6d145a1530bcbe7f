"""Read an ONNX file, or say in one line why it is not one."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto

from reducer.errors import BadInput, first_line
from reducer.formats import origins
from reducer.formats.onnx import protos
from reducer.formats.onnx.names import has_unreadable_names, make_readable, make_unique
from reducer.formats.onnx.program import OnnxProgram, Origin
from reducer.formats.onnx.storage import Storage, has_shadows
from reducer.formats.onnx.weights import Weights
from reducer.system import text

# The largest public models have some tens of thousands of nodes, nested three or four deep.
MAX_NODES = 500_000
MAX_NESTING = 24
_PACKED = "it is compressed; unpack it, and give the model inside"
_OTHER_KINDS = {
    rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd": _PACKED,
    rb"PK\x03\x04": "it is a zip archive; unpack it, or for a bundle use `reduce verify`",
    rb"(?s:.{4})ORTM": "it is in ONNX Runtime's .ort format; give the .onnx file that it was converted from",
}


def load_onnx(path: Path) -> OnnxProgram:
    data = path.read_bytes()
    parse = _PARSERS.get(path.suffix.lower(), _parse)
    is_text, model = parse is not _parse, parse(path, data)
    identity, size = hashlib.sha256(data), len(data)
    del data
    _check_limits(model, path)
    if has_raw_bytes := has_unreadable_names(model):
        make_readable(model)
    shadows = has_shadows(model.graph)
    namesakes, weights = make_unique(model), Weights()
    external = weights.take_from(model, _data_folder(model, path))
    storage = Storage(namesakes, shadows, has_raw_bytes, tuple(external))
    for file in sorted(weights.files):
        identity.update(repr((file.stat().st_size, file.stat().st_mtime_ns)).encode())
        size += file.stat().st_size
    labels = {protos.node_id(node): _label(node) for node in protos.nodes(model)}
    # Only a fresh copy lets go of the memory that the weights took.
    skeleton = ModelProto.FromString(model.SerializeToString())
    source = None if is_text or weights.files else path.absolute()
    return OnnxProgram(
        skeleton, Origin(identity.hexdigest(), weights, storage), labels, source=source, size=size
    )


def _label(node: NodeProto) -> str:
    """Return the user's line, if PyTorch's exporter has noted it, or else the node's name."""
    notes = {entry.key: entry.value for entry in node.metadata_props}
    scopes = re.findall(r"'([^']*)'", notes.get("pkg.torch.onnx.name_scopes", ""))[:-1]  # the last is the op
    frames = origins.frames_in(notes.get("pkg.torch.onnx.stack_trace", ""))
    return origins.users_line(scopes[-1] if scopes else "", frames) or node.name or protos.node_id(node)


def _parse(path: Path, data: bytes) -> ModelProto:
    try:
        model: ModelProto = ModelProto.FromString(data)
    except DecodeError as error:
        if re.search("depth|recursion", str(error), re.I):
            raise _too_deep(path) from None
        model = ModelProto()
    if not model.HasField("graph") or not model.ir_version:
        if known := [words for start, words in _OTHER_KINDS.items() if re.match(start, data[:8])]:
            raise BadInput(f"{path} is not an ONNX model: {known[0]}")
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


def _parse_proto_text(path: Path, data: bytes) -> ModelProto:
    form = "json" if path.suffix.lower().endswith("json") else "textproto"
    try:
        model = onnx.load_model_from_string(text.decode(data), form)
    except (json_format.ParseError, text_format.ParseError, RecursionError, TypeError) as error:
        raise BadInput(
            f"{path} is not an ONNX model in {form} ({first_line(error, 120)}); correct it"
        ) from None
    return _parse(path, model.SerializeToString())


_PARSERS = {
    **dict.fromkeys((".onnxtxt", ".onnxtext"), _parse_text),
    **dict.fromkeys((".textproto", ".prototxt", ".pbtxt", ".txtpb", ".json", ".onnxjson"), _parse_proto_text),
}


def _data_folder(model: ModelProto, path: Path) -> Path:
    """Return the model's folder, or that of the file which it links to if the external data is only there."""
    entries = (entry for tensor in protos.all_tensors(model) for entry in tensor.external_data)
    location = next((entry.value for entry in entries if entry.key == "location"), "")
    is_missing = path.is_symlink() and not os.path.exists(path.parent / location)
    return path.resolve().parent if is_missing else path.parent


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
