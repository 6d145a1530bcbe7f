"""The cases of examples/cases/cases.toml, as command lines."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "examples" / "cases"


@dataclass(frozen=True)
class Case:
    name: str
    settings: dict
    models: Path

    @property
    def full_size(self) -> bool:
        return "model" in self.settings

    @property
    def model(self) -> Path:
        if self.full_size:
            return self.models / self.settings["model"]
        return FOLDER / f"{self.name}.{self.settings.get('format', 'onnx')}"

    @property
    def release(self) -> str | None:
        return self.settings.get(self.settings.get("tool", "iree"))

    @property
    def compile_only(self) -> bool:
        """An IREE import or compile failure: the kind that a one-line check script gives Polygraphy."""
        is_plain = not self.settings.keys() & {"tool", "format"}
        return is_plain and self.settings["stage"] in ("import_model", "compilation")

    @property
    def flags(self) -> list[str]:
        file = self.settings.get("flagfile")
        return [*((FOLDER / file).read_text().splitlines() if file else ()), *self.settings.get("flags", ())]

    def arguments(self) -> list[str]:
        settings = self.settings
        words = [
            f"--{key.replace('_', '-')}={settings[key]}"
            for key in ("tool", "stage", "backend", "target", "opset", "timeout", "reference_backend")
            if key in settings
        ]
        if "good" in settings:
            words.append(f"--good-toolchain={settings['good']}")
        if "data" in settings:
            words.append(f"--input={FOLDER / settings['data']}")
        if self.release:
            words.append(f"--toolchain={self.release}")
        words += (f"--dim={name}={size}" for name, size in settings.get("dims", {}).items())
        words += (f"--input={name}={json.dumps(value)}" for name, value in settings.get("inputs", {}).items())
        return [*words, "--", *self.flags]


def load_cases(models: Path, names: list[str]) -> list[Case]:
    table = tomllib.loads((FOLDER / "cases.toml").read_text())
    return [Case(name, table[name], models.resolve()) for name in names or table]
