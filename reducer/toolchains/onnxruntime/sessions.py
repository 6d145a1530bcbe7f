"""The Python that creates a session, and the flags that give it provider and session options."""

from __future__ import annotations

import re
from collections.abc import Sequence

from reducer.core import Flag
from reducer.core.harmless import NOT_LISTED, WORDS, Harmless, Installations, is_about_files
from reducer.errors import BadInput
from reducer.stages import FALLBACK
from reducer.system import templates
from reducer.toolchains.onnxruntime import optimisers
from reducer.toolchains.onnxruntime.providers import Provider

PROVIDER_OPTION, SESSION_OPTION = "--provider-option", "--session-option"
PLACEMENT = "placement.json"
LEFT = "Left to the CPU:"
_SWITCH_OR_NUMBER = re.compile(r"(?i)true|false|\d+")
# The options of WebGPU, CUDA and OpenVINO that take one of a few words.
_WITH_WORDS = re.compile(
    r"preferredLayout|validationMode|powerPreference|\w+BufferCacheMode"
    r"|arena_extend_strategy|cudnn_conv_algo_search|device_type|precision"
)
_SMALL = re.compile(r"(?i)true|false|\d{1,4}")  # some options take an address as a number


def is_option(flag: Flag) -> bool:
    """A session option is an entry such as session.use_device_allocator, or an attribute of the options."""
    key, has_value, value = flag.value.partition("=")
    if flag.kind != "compile" or len(flag.words) > 2 or not (key and has_value):
        return False
    is_attribute = re.fullmatch(r"[a-z][a-z_]*", key) and _SWITCH_OR_NUMBER.fullmatch(value)
    return flag.name == PROVIDER_OPTION or (flag.name == SESSION_OPTION and bool("." in key or is_attribute))


def check(flag: Flag) -> None:
    """Raise BadInput for an option that cannot be used."""
    if flag.name in (PROVIDER_OPTION, SESSION_OPTION) and not is_option(flag):
        more = ", with a dot in the key or else true, false or a number" * (flag.name == SESSION_OPTION)
        raise BadInput(f"{flag} is not an option; write {flag.name}=KEY=VALUE{more}")
    if flag.value == "session.disable_cpu_ep_fallback=1":
        raise BadInput(f"{flag} would make an error of each fallback; use --stage {FALLBACK} in its place")


def options_in(flags: Sequence[Flag], name: str) -> dict[str, str]:
    given = (flag.value.partition("=") for flag in flags if flag.name == name and is_option(flag))
    return {key: value for key, _, value in given}


def source(provider: Provider, flags: Sequence[Flag], records: bool, settings: Sequence[str] = ()) -> str:
    """Return the definition of `load`. With `records`, it writes which provider has each node."""
    lines = [*settings, *optimisers.settings(flags)]
    for key, value in options_in(flags, SESSION_OPTION).items():
        if "." in key:
            lines.append(f"options.add_session_config_entry({key!r}, {value!r})")
        else:
            lines.append(f"options.{key} = {int(value) if value.isdecimal() else value.capitalize()}")
    return templates.render(
        "toolchains/onnxruntime/session.py.j2",
        provider=provider,
        plugin=provider.plugin,
        is_default=provider == Provider(),
        provider_options=options_in(flags, PROVIDER_OPTION),
        settings=lines,
        disabled=optimisers.disabled(flags),
        placement=PLACEMENT if records else None,
        left=LEFT,
    )


class SessionHarmless(Harmless):
    """An option may name a library to load, a file to write or an address to call."""

    def objection_to_flag(self, flag: Flag, installations: Installations) -> str | None:
        if flag.name in (optimisers.DISABLE, optimisers.LEVEL):
            return WORDS.objection(flag)
        if not is_option(flag):
            return NOT_LISTED
        key, _, value = flag.value.partition("=")
        words = re.sub(r"\.|(?<=[a-z])(?=[A-Z])", "_", key)
        names_a_place = is_about_files(words) or re.search(r"(?i)lib|folder|prefix", key)
        is_plain = _SMALL.fullmatch(value) and not names_a_place
        is_listed = _WITH_WORDS.fullmatch(key.rpartition(".")[2]) and re.fullmatch(r"[A-Za-z][\w-]*", value)
        return None if is_plain or is_listed else "it may name a file, a library or an address"
