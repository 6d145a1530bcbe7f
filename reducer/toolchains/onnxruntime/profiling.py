"""Read ONNX Runtime's own profile of a session whose nodes are named by their ids."""

from __future__ import annotations

from pathlib import Path

import msgspec

from reducer.core import Graph, Hint
from reducer.core.commands import Kernel

SETTING = "options.enable_profiling = True"
ENDING = "\nrun(model, inputs)\nmodel.end_profiling()\n"  # the script's own run has warmed it up
_SUFFIX = "_kernel_time"


class _Event(msgspec.Struct):
    name: str
    ts: int  # its start and its length, in microseconds
    dur: int


def kernels_in(folder: Path, graph: Graph) -> list[Kernel]:
    """Return the nodes of the last run. One that an optimiser has made begins with the name of another."""
    file = next(folder.glob("onnxruntime_profile*.json"), None)
    try:
        events = msgspec.json.decode(file.read_bytes(), type=list[_Event]) if file else []
    except msgspec.DecodeError:  # the run has failed
        return []
    start = max((event.ts for event in events if event.name == "model_run"), default=0)
    times: dict[str, float] = {}
    for event in (event for event in events if event.ts >= start and event.name.endswith(_SUFFIX)):
        name = event.name.removesuffix(_SUFFIX)
        times[name] = times.get(name, 0) + event.dur / 1e6
    found = []
    for name, seconds in times.items():
        op = next((graph.ops[name[:end]] for end in range(len(name), 0, -1) if name[:end] in graph.ops), None)
        if not (op and op.bodies):  # the time of a branch or a loop is that of its nodes
            found.append(Kernel(name, seconds, Hint(names=(op.id,)) if op else None))
    return sorted(found, key=lambda kernel: -(kernel.seconds or 0))
