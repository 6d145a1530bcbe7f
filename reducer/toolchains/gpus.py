"""Run a tool on a GPU: in its turn, and with a check of the GPU's health after a fault."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from reducer.core.commands import Command, Mode
from reducer.core.messages import GPU_FAULT
from reducer.core.toolchain import Toolchain
from reducer.errors import BadInput
from reducer.stages import INFERENCE
from reducer.system import locks
from reducer.system.process import Limits, Outcome, RunContext

Launch = Callable[[Command, RunContext, Mode], Outcome]  # runs a command without waiting for its turn

# Each driver's lock, and the variables that hide GPUs from it, innermost first. In a group, the first that is
# set counts.
_DRIVERS: Mapping[str, tuple[str, list[tuple[str, ...]]]] = {
    "hip": ("hip", [("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), ("ROCR_VISIBLE_DEVICES",)]),
    "amdgpu": ("hip", [("ROCR_VISIBLE_DEVICES",)]),
    "cuda": ("cuda", [("CUDA_VISIBLE_DEVICES",)]),
}


def machine_name(device: str, env: Mapping[str, str]) -> str:
    """Return a name that every process has for a device such as hip://1, whichever GPUs it can see."""
    driver, _, place = device.lower().partition("://")
    driver, layers = _DRIVERS.get(driver, (driver, []))
    place = place or "0"
    for names in layers:
        visible = next((env[name].lower().split(",") for name in names if env.get(name)), [])
        if place.isdecimal() and int(place) < len(visible):
            place = visible[int(place)].strip()
    return driver if place == "0" else f"{driver}://{place}"


@contextlib.contextmanager
def turn(devices: Sequence[str], command: Command, context: RunContext) -> Iterator[None]:
    """Wait for all the devices. Each process takes them in the same order, so no two wait for each other."""
    in_prefix = dict(word.split("=", 1) for word in command.prefix if re.match(r"\w+=", word))
    env = {**context.env, **command.env, **in_prefix}
    with contextlib.ExitStack() as stack:
        for name in sorted({machine_name(device, env) for device in devices}):
            stack.enter_context(locks.gpu_turn(name))
        yield


def require_health(device: str, outcome: Outcome, runs_trivial_program: Callable[[], bool]) -> None:
    """After a fault that leaves a GPU broken, every later probe would fail, whatever it held."""
    if (outcome.timed_out or GPU_FAULT.search(outcome.output)) and not runs_trivial_program():
        raise BadInput(
            f"device {device} no longer runs a trivial program after a fault; "
            "reset it and run the same command to resume"
        )


def run_on(
    device: str, toolchain: Toolchain, launch: Launch, command: Command, context: RunContext, mode: Mode
) -> Outcome:
    """Run a command of a tool that compiles and runs a program in one process."""

    def runs_trivial_program() -> bool:
        for case in toolchain.setup.format.doublings(toolchain.environment)[:1]:
            case = replace(case, flags=toolchain.flags)
            with toolchain.in_scratch(case, Limits(), context.cancel) as scratch:
                return launch(toolchain.replay_commands(case, INFERENCE)[-1], scratch, Mode()).ok
        return True

    with turn([device], command, context):
        outcome = launch(command, context, mode)
        require_health(device, outcome, runs_trivial_program)
    return outcome
