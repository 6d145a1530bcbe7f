"""report.html: one file that loads nothing. All text is escaped, and only the page's own script may run."""

from __future__ import annotations

import base64
import hashlib
from pathlib import Path

from reducer.bundle import drawing
from reducer.bundle.remains import warning
from reducer.system import templates

_ASSETS = Path(__file__).with_name("templates")


def render(template: str, **values: object) -> str:
    """Render a template that extends page.html.j2."""
    style, script = ((_ASSETS / f"page.{kind}").read_text(encoding="utf-8") for kind in ("css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return templates.render(
        template, style=style, script=script, digest=digest, layout=drawing.layout, warning=warning, **values
    )
