"""The inputs and expected outputs that a model comes with: from the options, or from beside its file."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reducer.core import Array, Graph, Program, can_generate
from reducer.errors import BadInput
from reducer.formats.tensor_files import Boundary
from reducer.job import Job
from reducer.options import Options
from reducer.progress import Reporter

_Sources = tuple[str, dict[str, Any]]  # a sample's name, and where each of its tensors is


@dataclass(frozen=True)
class Sample:
    name: str = ""
    inputs: Mapping[str, Array] = field(default_factory=dict)
    expected: Mapping[str, Array] = field(default_factory=dict)
    source: Program | None = None  # that gave `expected`, where they are the original's for a repair of it
    generated: frozenset[str] = frozenset()  # those of `inputs` that hold nothing of the user's
    is_added: bool = False  # by us, to those that the user has asked for
    has_failed: bool = False  # on another toolchain, so it is known that it can

    @property
    def given(self) -> frozenset[str]:
        return frozenset(self.inputs) - self.generated

    @property
    def label(self) -> str:
        return self.name or ("the given inputs" if self.inputs else "generated inputs")


def _sets_in(folder: Path) -> list[Path]:
    sets = (path for path in folder.glob("test_data_set_*") if re.search(r"_\d+$", path.name))
    return sorted(filter(Path.is_dir, sets), key=lambda path: int(path.name.rpartition("_")[2]))


def sample_files(folder: Path) -> list[Path]:
    """Return the files of the sets in a model's folder, for cache keys."""
    return [file for one_set in _sets_in(folder) for file in sorted(one_set.iterdir())]


def samples_of(job: Job) -> list[Sample]:
    """Return the samples to run: at least one, which may be empty."""
    options, graph = job.options, job.case.graph
    beside = [] if options.inputs or options.input_sets or job.model is None else _sets_in(job.model.parent)
    with_outputs = job.model is not None and _owns_outputs(job.model)
    if beside and (options.expected or options.expected_sets):
        return _read(options, graph, beside, with_outputs)
    samples: list[Sample] = []
    for folder in beside:
        try:
            samples += _read(options, graph, [folder], with_outputs)
        except BadInput as error:
            job.reporter.note(f"{folder.name} beside the model is not used: {str(error).rpartition('; ')[0]}")
    if samples:
        job.reporter.note(f"using {', '.join(sample.name for sample in samples)} from beside the model")
        return samples
    if not (
        options.inputs or options.input_sets or options.dims or options.expected or options.expected_sets
    ):
        return [Sample(inputs=job.case.program.examples)]
    return _read(options, graph, options.input_sets, with_outputs=not options.inputs)


def given_inputs(job: Job) -> Mapping[str, Array]:
    """Return the first sample's inputs, where they only help to show that candidates are legal."""
    has_any = job.options.inputs or job.options.input_sets or (job.model and _sets_in(job.model.parent))
    if (has_any or job.case.program.examples) and all(map(can_generate, job.case.graph.inputs)):
        with contextlib.suppress(BadInput):
            return samples_of(replace(job, reporter=Reporter()))[0].inputs
    return {}


def _owns_outputs(model: Path) -> bool:
    """A quantised variant in the same folder takes the same inputs, but has other outputs."""
    return model.stem == "model" or len(list(model.parent.glob(f"*{model.suffix}"))) == 1


def _read(options: Options, graph: Graph, sets: Sequence[Path | str], with_outputs: bool) -> list[Sample]:
    inputs, outputs = Boundary.inputs(graph), Boundary.outputs(graph)
    given = _grouped(inputs, sets, options.inputs)
    if options.expected or options.expected_sets:
        wanted = [sources for _, sources in _grouped(outputs, options.expected_sets, options.expected)]
        if len(wanted) != len(given):
            raise BadInput(
                f"there are {len(given)} samples of inputs and {len(wanted)} of outputs; "
                "give one --expected for each --input"
            )
        if missing := [
            value.name for value in graph.inputs if any(value.name not in one for _, one in given)
        ]:
            raise BadInput(f"--expected needs the inputs that it is for; add --input {missing[0]}=FILE")
    else:
        whole = with_outputs and len(sets) == len(given)
        wanted = [
            outputs.sources_in(Path(name))
            if whole
            and os.path.isdir(name)
            and outputs.files_in(Path(name))
            and len(sources) == len(graph.inputs)
            else {}
            for name, sources in given
        ]
    return [
        Sample(Path(name).name[:80], inputs.read(sources, options.dims), outputs.read(expected, options.dims))
        for (name, sources), expected in zip(given, wanted, strict=True)
    ]


def _grouped(side: Boundary, sets: Sequence[Path | str], named: Mapping[str, Any]) -> list[_Sources]:
    """Files that give different tensors make one sample. One that gives a tensor again starts the next."""
    groups: list[_Sources] = [("", {})]
    fresh: set[str] = set()
    for path in sets:
        name, is_named, value = str(path).partition("=")
        sources = (
            side.by_name({name: value})
            if is_named and not os.path.exists(path)
            else side.sources_in(Path(path))
        )
        sample = str(path), groups[-1][1] | sources
        if fresh.isdisjoint(sources):
            groups[-1] = sample
            fresh.update(sources)
        else:
            groups.append(sample)
            fresh = set(sources)
    return [(name, sources | side.by_name(named)) for name, sources in groups]
