"""The files of a bundle other than the reproducer and its script."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reducer.case import Case
from reducer.engine.explain import Fact
from reducer.jobs.job import Job
from reducer.jobs.results import clean
from reducer.oracle.oracle import Verdict
from reducer.report import bundle, issue, markdown, script
from reducer.report.result import Result
from reducer.system import folders, text
from reducer.toolchains.base import Place
from reducer.toolchains.files import write_case

_SHOWN_BYTES = 1 << 20
_EXTRAS = {
    "passing.onnx": "`passing.onnx` is the nearest model that passes with the same commands.",
    "passing.mlir": "`passing.mlir` is the nearest program that passes with the same commands.",
    "mlir_dump": "`mlir_dump/` has the rocMLIR modules, from `MIGRAPHX_MLIR_DUMP`.",
    "onnx_ops": "`onnx_ops/` has the case in the layout of iree-test-suites, ready to be a regression test.",
}


@dataclass(frozen=True)
class Contents:
    job: Job
    case: Case
    folder: Path

    def write_files(self, replayed: Path, files: Mapping[str, bytes]) -> None:
        """The MLIR that the replay imported, and the toolchain's own files."""
        imported = replayed / "repro.mlir"
        if imported.is_file() and imported.stat().st_size:
            shutil.copyfile(imported, self.folder / imported.name)
        for name, content in files.items():
            folders.write_whole(self.folder / name, content)

    def write_passing(self, facts: Sequence[Fact]) -> None:
        programs = (fact.passing.program for fact in facts if fact.passing.flags == self.case.flags)
        passing = next((program for program in programs if program.bytes <= _SHOWN_BYTES), None)
        if passing is not None:
            with folders.scratch() as scratch:
                passing.write(scratch)
                shutil.copyfile(
                    scratch / passing.filename, self.folder / passing.filename.replace("repro", "passing")
                )

    def write_others(self, others: Sequence[Verdict]) -> list[dict[str, str]]:
        toolchain, listed = self.job.toolchain, []
        for number, other in enumerate(sorted(others, key=lambda one: one.case.size), 1):
            assert other.failure is not None
            name, failure = f"others/{number}", other.failure
            (self.folder / name).mkdir(parents=True)
            write_case(toolchain, other.case, self.folder / name)
            commands = [
                f"+ {text.pasteable(one.argv)}"
                for one in toolchain.replay_commands(other.case, failure.stage)
            ]
            log = "\n".join([*commands, failure.log or failure.headline])
            folders.write_whole(self.folder / name / "error.log", clean(self.job, log))
            listed.append(
                {"stage": failure.stage, "signature": clean(self.job, str(failure.signature)), "folder": name}
            )
        return listed

    def write_summary(
        self, result: Result, recipe: script.Recipe, log: str, place: Place, quick: bool = False
    ) -> None:
        job, folder = self.job, self.folder
        log = clean(job, log)
        folders.write_whole(folder / "error.log", log)
        if not job.is_mlir:
            folders.write_whole(folder / "repro.onnxtxt", self.case.program.text())
        exhibits = issue.Exhibits(
            case=self.case,
            backend=job.toolchain.backend,
            opset=job.original.opset,
            log=log,
            variables={name: clean(job, value) for name, value in recipe.all_variables().items()},
            listings=dict(self._listings()),
            extras=[] if quick else list(self._extras(place)),
        )
        result.seconds = round(time.monotonic() - job.started, 2)
        if beside := bundle.write_summary(folder, result, issue.render(result, exhibits), quick):
            bundle.write_summary(
                folder, result, issue.render(result, replace(exhibits, beside_zip=beside)), quick
            )

    def _listings(self) -> Iterator[tuple[str, str]]:
        for name in ("repro.onnxtxt", "repro.mlir", "repro.py"):
            if (self.folder / name).is_file():
                with (self.folder / name).open("rb") as file:
                    yield name, clean(self.job, file.read(_SHOWN_BYTES).decode(errors="replace"))

    def _extras(self, place: Place) -> Iterator[str]:
        for name in self.case.program.rankless_outputs:
            yield (
                f"Shape inference finds no rank for {markdown.code(name)}. "
                "It is declared with no dims, which is how an importer reads that."
            )
        if place.command is not None:
            yield (
                f"`dispatch.mlir` fails alike on its own: {markdown.code(text.pasteable(place.command.argv))}"
            )
        yield from (sentence for name, sentence in _EXTRAS.items() if (self.folder / name).exists())
