"""Test results as JUnit XML, which most CI systems display."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from kreg.core.errors import KregError

_OUTCOMES = {"fail": "failure", "skip": "skipped", "crash": "error", "timeout": "error", "build-error": "error"}
_COUNTED_TAGS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
# Compiler logs hold escape codes, for which XML has no spelling.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_junit(path: Path, rows: Iterable[Mapping[str, Any]], device: str = "") -> None:
    """`rows` are the results of `kreg test --json`. Each device is a suite; a row's own `device` goes first."""
    by_device = defaultdict(list)
    for row in rows:
        by_device[row.get("device") or device].append(row)
    root = ElementTree.Element("testsuites", name="kreg")
    for name, group in by_device.items():
        suite = ElementTree.SubElement(root, "testsuite", name=_clean(name or "kreg"))
        suite.extend([_test_case(row) for row in group])
        _count(suite, "tests", "failures", "errors", "skipped")
    _count(root, "tests", "failures", "errors")  # Jenkins's schema has no `skipped` here
    ElementTree.indent(root)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
    except OSError as error:
        raise KregError(f"{path}: cannot be written: {error.strerror}") from None


def _test_case(row: Mapping[str, Any]) -> ElementTree.Element:
    owner = ".".join(filter(None, (row["op"], row["kernel"])))
    case = ElementTree.Element("testcase", classname=_clean(owner), name=_clean(row["case"] or "entry"))
    if row["status"] != "pass":
        message = _clean(row["message"])
        outcome = ElementTree.SubElement(case, _OUTCOMES[row["status"]], message=message.partition("\n")[0])
        if row["status"] != "skip":
            outcome.set("type", row["status"])
            outcome.text = message + (f"\nreproduce: {_clean(row['reproduce'])}" if row.get("reproduce") else "")
    return case


def _count(element: ElementTree.Element, *attributes: str) -> None:
    for attribute in attributes:
        element.set(attribute, str(len(element.findall(f".//{_COUNTED_TAGS[attribute]}"))))


def _clean(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)
