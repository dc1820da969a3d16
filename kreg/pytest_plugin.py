"""Lets pytest collect a registry's generated tests. Every pytest run loads this, so it imports nothing until used."""

from pathlib import Path

import pytest

_OPTIONS = {
    "op": "Test this op (a name or glob), not the file's own entries. Can be repeated.",
    "model": "Take cases from this model or pack.",
    "device": "Part of a platform or device name.",
    "precision": "fp32, tf32, fp16, bf16, mixed or half.",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kreg")
    for name, text in _OPTIONS.items():
        group.addoption(f"--kreg-{name}", action="append" if name == "op" else "store", help=text)
    parser.addini("kreg_registries", "Registry files to collect without their being named.", type="paths")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".toml":
        return None
    if not parent.session.isinitpath(file_path) and file_path not in parent.config.getini("kreg_registries"):
        return None
    from kreg.authoring.pytest_items import collector_for

    return collector_for(file_path, parent)
