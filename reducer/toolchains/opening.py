"""From options to an opened toolchain: find or install its environment, and gather its flags."""

from __future__ import annotations

import re
from pathlib import Path

from reducer.core.format import Format
from reducer.core.releases import Releases
from reducer.core.toolchain import Setup, Toolchain
from reducer.errors import BadInput
from reducer.options import DECLARED, DEFAULTS, Options
from reducer.stages import COMPILATION, IMPORT, PREPROCESSING
from reducer.system import packages
from reducer.system.environment import Environment, environment_at, own_environment
from reducer.toolchains import flag_sources, registry
from reducer.toolchains.command.toolchain import CommandOracle, FunctionOracle

_RELEASE = re.compile(r"v?\d+(\.\d+)+\w*")
_EXACTLY = "=="
_FOR_RUNS = (
    "device run_flags run_prefix expected expected_sets rtol atol reduce_rounding reference_backend "
    "slower_than"
).split()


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


def notes_of(toolchain: Toolchain) -> list[str]:
    """Return what a toolchain has assumed, and a warning for each given option that has no effect."""
    options = toolchain.setup.options
    reasons = dict.fromkeys(
        toolchain.ignored_options, "with --oracle" if options.oracle else f"on {toolchain.name}"
    )
    if options.stage in (IMPORT, PREPROCESSING, COMPILATION):
        reasons = dict.fromkeys(_FOR_RUNS, f"at --stage {options.stage}") | reasons
    warnings = (
        f"{DECLARED[name.removesuffix('_sets')].names[0]} has no effect {reason}"
        for name, reason in reasons.items()
        if getattr(options, name) not in (getattr(DEFAULTS, name), "")
    )
    return [*dict.fromkeys(warnings), *toolchain.notes]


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
    releases = releases_of(options)
    label = tool.name if releases == tool.releases else releases.packages[0]
    root = packages.install(label, release, releases.requirements(release), options.find_links)
    return environment_at(root, f"{label} {spec}")


def releases_of(options: Options) -> Releases:
    tool = registry.named(options.tool)
    if (releases := tool.releases_for(options)) is None:
        raise BadInput(
            f"{tool.name} has no releases on a package index; give --toolchain the folder that holds it"
        )
    return releases


def available_releases(options: Options) -> list[str]:
    """Return the releases on the package index, oldest first."""
    releases, find_links = releases_of(options), options.find_links
    found = {version for name in releases.packages for version in packages.versions_of(name, find_links)}
    if not found:
        raise packages.Unreachable(
            f"the package index lists no {options.tool or registry.DEFAULT} releases; "
            "check the network and pip's index-url"
        )
    return sorted(found, key=releases.order)
