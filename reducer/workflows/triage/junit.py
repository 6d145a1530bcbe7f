"""--junit: a test case for each row."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from reducer.errors import BadInput
from reducer.system import folders, text
from reducer.workflows.triage.record import Record

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Mark(NamedTuple):
    """What a case that does not pass is marked with."""

    tag: Literal["failure", "error", "skipped"]
    message: str


def check_path(path: Path) -> None:
    if path.is_dir() or (path.is_file() and text.decode(path.read_bytes()).lstrip()[:1] not in ("", "<")):
        raise BadInput(f"{path} is not an XML file, and stays as it is; give --junit another path")


def write(path: Path, record: Record, marks: Mapping[tuple[str, str], Mark | None]) -> None:
    """`marks` are by column and model."""
    root = ElementTree.Element("testsuites", name="reduce triage")
    for backend, rows in record.rows.items():
        suite = ElementTree.SubElement(root, "testsuite", name=backend)
        for name, row in rows.items():
            case = ElementTree.SubElement(suite, "testcase", classname=backend, name=name)
            if found := marks[backend, name]:
                details = [row.note, *(f"{bundle}/issue.md" for bundle in row.bundles)]
                ElementTree.SubElement(case, found.tag, message=found.message).text = "\n".join(details)
    for group in (root, *root):
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            group.set(attribute, str(len(group.findall(f".//{tag}"))))
    ElementTree.indent(root)
    content = _NOT_XML.sub("?", ElementTree.tostring(root, "unicode"))
    folders.write_whole(path, f'<?xml version="1.0" encoding="utf-8"?>\n{content}\n')
