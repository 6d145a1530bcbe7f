"""Render the Jinja templates that lie beside the code that uses them."""

from __future__ import annotations

from functools import cache
from typing import Any

import jinja2

from reducer.system import folders, text


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders.PACKAGE),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "repr": repr,
        "counted": text.counted,
        "human_bytes": text.human_bytes,
        "human_time": text.human_time,
    }
    return environment


def render(name: str, /, **values: Any) -> str:
    """`name` is the template's path inside the package. In an .html.j2 file every value is escaped."""
    return _environment().get_template(name).render(**values)
