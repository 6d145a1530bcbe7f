"""Find the execution provider that --provider names: one of the build's own, or a plugin."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import msgspec

from reducer.errors import BadInput, first_line
from reducer.options import Options
from reducer.system import folders, process
from reducer.system.environment import Environment, own_environment
from reducer.system.process import Limits, RunContext

_SUFFIX = "ExecutionProvider"
_LIBRARY = re.compile(r"(?i).*\.(so(\.\d+)*|dll|dylib)")
# By a part of the provider's plain name. Where a plugin's package names its project, that comes first.
_PROJECTS = {
    "webgpu": "microsoft/onnxruntime",
    "openvino": "onnxruntime/onnxruntime-ep-openvino",
    "nvtensorrtrtx": "NVIDIA/TensorRT-RTX-EP-ABI",
    "qnn": "onnxruntime/onnxruntime-qnn",
    **dict.fromkeys(("amdgpu", "migraphx"), "onnxruntime/onnxruntime-ep-amdgpu"),
}
# The driver whose GPUs a provider shares with other tools.
_DRIVERS = {
    **dict.fromkeys(("cuda", "tensorrt", "nvtensorrtrtx"), "cuda"),
    **dict.fromkeys(("amdgpu", "migraphx", "rocm"), "hip"),
    "webgpu": "vulkan",
}
_PROBE = """
import importlib, importlib.metadata, json, os, sys
import onnxruntime as ort

module, library = sys.argv[1:]
names, links = [], []
if module:
    plugin = importlib.import_module(module)
    library = plugin.get_library_path()
    names = [plugin.get_ep_name()] if hasattr(plugin, "get_ep_name") else plugin.get_ep_names()
    for package in importlib.metadata.packages_distributions().get(module, []):
        about = importlib.metadata.metadata(package)
        links += about.get_all("Project-URL", []) + about.get_all("Home-page", [])
registration = names[0] if names else os.path.basename(library).split(".")[0]
known = len(ort.get_ep_devices())
ort.register_execution_provider_library(registration, library)
devices = [(one.ep_name, one.device.type.name) for one in ort.get_ep_devices()[known:]]
with open("found.json", "w") as file:
    json.dump(dict(library=str(library), registration=registration, devices=devices, links=links), file)
"""


@dataclass(frozen=True)
class Plugin:
    registration: str  # the name under which its library is registered
    library: str
    module: str  # of its package. Without one, the script is given the library's path
    device: int  # among those that it offers
    project: str | None  # on GitHub


@dataclass(frozen=True)
class Provider:
    name: str = f"CPU{_SUFFIX}"
    plugin: Plugin | None = None
    is_on_cpu: bool = True  # as a plugin may be too, which then needs no turn on a GPU

    @property
    def backend(self) -> str:
        return self.name.removesuffix(_SUFFIX)

    @property
    def driver(self) -> str:
        return _DRIVERS.get(plain_name(self.name), plain_name(self.name))


class _Registered(msgspec.Struct):
    library: str
    registration: str
    devices: list[tuple[str, str]]  # each with its provider's name, and CPU, GPU or NPU
    links: list[str]


def plain_name(name: str) -> str:
    """Return one spelling for webgpu, WebGpuExecutionProvider and onnxruntime-ep-webgpu."""
    bare = re.sub(r"^onnxruntime[-_](ep[-_])?|executionprovider$", "", Path(name).name.lower())
    return re.sub(r"[-_]", "", bare)


def find(options: Options, environment: Environment, own: Sequence[str], env: Mapping[str, str]) -> Provider:
    """`own` are the providers of the build. One of those comes before a plugin, unless a package is named."""
    given = options.provider or Provider.name
    if _LIBRARY.fullmatch(given):
        library = Path(given).expanduser().absolute()
        if not library.is_file():
            raise BadInput(f"--provider {given} is not a file; give the path of the plugin's library")
        return _plugin(options, "", _registered(environment, "", str(library), env))
    wanted = plain_name(given)
    for name in own if not given.lower().startswith("onnxruntime") else ():
        if plain_name(name) == wanted:
            return Provider(name, is_on_cpu=name == Provider.name)
    if module := _modules(environment).get(wanted):
        return _plugin(options, module, _registered(environment, module, "", env))
    if module := _modules(own_environment()).get(wanted):  # another release borrows the installed plugin
        ours = _registered(own_environment(), module, "", env)
        theirs = _registered(environment, "", ours.library, env)
        return _plugin(options, "", msgspec.structs.replace(theirs, links=ours.links))
    installed = [*(name.removesuffix(_SUFFIX) for name in own), *_modules(environment)]
    raise BadInput(
        f"provider {given} is not installed; use one of {', '.join(installed)}, install its package, "
        "or give the path of its library"
    )


@cache
def _modules(environment: Environment) -> dict[str, str]:
    """Return the installed plugins' modules. Nothing else is ever imported, whatever name a bundle has."""
    listing = "import pkgutil; print(*(module.name for module in pkgutil.iter_modules()))"
    names = process.ask([environment.require("python"), "-c", listing]).output.split()
    return {plain_name(name): name for name in names if re.fullmatch(r"onnxruntime_(ep_\w+|qnn)", name)}


def _registered(environment: Environment, module: str, library: str, env: Mapping[str, str]) -> _Registered:
    return _probe(environment.require("python"), module, library, tuple(env.items()))


@cache
def _probe(python: Path, module: str, library: str, env: tuple[tuple[str, str], ...]) -> _Registered:
    with folders.scratch() as folder:
        context = RunContext(folder, Limits(120), env=dict(env))
        outcome = process.run([python, "-c", _PROBE, module, library], context)
        if not (folder / "found.json").is_file():
            reason = first_line(outcome.output.strip().rpartition("\n")[2]) or f"status {outcome.status}"
            raise BadInput(
                f"{module or library} cannot be loaded as a plugin provider ({reason}); "
                "check that it is one, and that it suits this ONNX Runtime"
            )
        return msgspec.json.decode((folder / "found.json").read_bytes(), type=_Registered)


def _plugin(options: Options, module: str, found: _Registered) -> Provider:
    """A package may offer no device here. Its script then says so, as it would on another machine."""
    names = [name for name, _ in found.devices]
    if not (names or module):
        raise BadInput(f"{found.library} finds no device on this machine; install its driver")
    name = found.registration if found.registration in names or not names else names[0]
    kinds = [kind for its, kind in found.devices if its == name]
    device = _device(options.device, name, kinds) if kinds else 0
    links = sorted(found.links, key=lambda link: "/issues" not in link)
    projects = re.findall(r"github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?(?:/|\s|$)", " ".join(links))
    projects += (project for word, project in _PROJECTS.items() if word in plain_name(name))
    project = next(iter(projects), None)
    provider = Provider(name, Plugin(found.registration, found.library, module, device, project))
    return replace(provider, is_on_cpu=kinds[device : device + 1] == ["CPU"])


def _device(wanted: str | None, name: str, kinds: Sequence[str]) -> int:
    """Without --device, the first that is not a CPU."""
    if wanted is None:
        return next((number for number, kind in enumerate(kinds) if kind != "CPU"), 0)
    for number, kind in enumerate(kinds):
        if wanted.upper() in (str(number), kind):
            return number
    offered = ", ".join(f"{number} ({kind.lower()})" for number, kind in enumerate(kinds))
    raise BadInput(f"{name} has no device {wanted}; use one of {offered}")
