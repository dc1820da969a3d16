import re
from pathlib import Path

import click
import pytest

from kreg.cases.tables import shipped_tables
from kreg.cli import COMMANDS, cli

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_names_every_command_and_flag(name):
    text, command = (DOCS / "commands.md").read_text(), cli.get_command(click.Context(cli), name)
    parts = [command, *getattr(command, "commands", {}).values()]
    flags = {flag for part in parts for option in part.params for flag in option.opts if flag.startswith("-")}
    assert f"kreg {name}" in text
    assert flags - set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text)) == set()


def test_the_manual_names_every_shipped_table():
    text = (DOCS / "shapes.md").read_text()
    assert [name for name in shipped_tables() if f"`{name}`" not in text] == []
