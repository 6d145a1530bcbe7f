"""From options to an opened toolchain: find or install its environment, and gather its flags."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from reducer.core.format import Format
from reducer.core.releases import Releases
from reducer.core.toolchain import Setup, Toolchain
from reducer.errors import BadInput
from reducer.options import Options
from reducer.system import packages
from reducer.system.environment import Environment, environment_at, own_environment
from reducer.toolchains import flag_sources, registry
from reducer.toolchains.command.toolchain import CommandOracle, FunctionOracle

_RELEASE = re.compile(r"v?\d+(\.\d+)+\w*")
_EXACTLY = "=="


def as_release(version: str) -> str:
    """Return the --toolchain for a release, in a form that no folder of that name can stand in for."""
    if not _RELEASE.fullmatch(version):
        raise BadInput(f"{version!r} is not a release number; name a release that fails with --toolchain")
    return _EXACTLY + version


def tool_for(options: Options) -> type[Toolchain]:
    if options.oracle is None:
        return registry.named(options.tool)
    return CommandOracle if isinstance(options.oracle, str) else FunctionOracle


def open_toolchain(
    options: Options, format: Format, from_other_release: bool = False, base: Path = Path()
) -> Toolchain:
    """`base` is the folder from which relative paths in flags count."""
    tool = tool_for(options)
    if tool.formats is not None and format.name not in tool.formats:
        raise BadInput(
            f"{tool.name} does not read {format.name}; give it an {tool.formats[0]} model, or use --oracle"
        )
    flags = flag_sources.gather(options, tool.variable_prefixes, base)
    return tool.open(Setup(find_environment(options), options, format, tuple(flags), from_other_release))


def find_environment(options: Options) -> Environment:
    """Return the environment that --toolchain names. A release is installed if it is not in the cache."""
    spec, tool = options.toolchain, registry.named(options.tool)
    if spec is None:
        return own_environment()
    root = Path(spec).expanduser().absolute()
    if root.is_dir() and not spec.startswith(_EXACTLY):
        return environment_at(root, spec)
    spec = spec.removeprefix(_EXACTLY)
    if not _RELEASE.fullmatch(spec):
        raise BadInput(
            f"--toolchain {spec}: no such folder; give a virtual environment, a build folder or a release "
            "number"
        )
    release = spec.removeprefix("v")
    root = packages.install(tool.name, release, releases_of(tool).requirements(release), options.find_links)
    return environment_at(root, f"{tool.name} {spec}")


def releases_of(tool: type[Toolchain]) -> Releases:
    if tool.releases is None:
        raise BadInput(
            f"{tool.name} has no releases on a package index; give --toolchain the folder that holds it"
        )
    return tool.releases


def available_releases(tool: type[Toolchain], find_links: Sequence[str]) -> list[str]:
    """Return the releases on the package index, oldest first."""
    releases = releases_of(tool)
    found = {version for name in releases.packages for version in packages.versions_of(name, find_links)}
    if not found:
        raise packages.Unreachable(
            f"the package index lists no {tool.name} releases; check the network and pip's index-url"
        )
    return sorted(found, key=releases.order)
