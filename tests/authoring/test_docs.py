import re
import shlex
from pathlib import Path

import pytest

from kreg.frameworks.process import has_tensorflow
from kreg.registry.schema import KernelError, KernelTable, LaunchTable, OpError, OpTable

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.skipif(not has_tensorflow(), reason="the tutorial needs TensorFlow")
def test_the_tutorial_ends_with_a_tuned_kernel(kreg_cli, tmp_path):
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL):
        lines = block.splitlines()
        if language == "sh":
            for line in lines:
                kreg_cli(*shlex.split(line, comments=True)[1:], status=int("exits with 1" in line))
        elif language == "toml":
            assert block in (tmp_path / "registry.toml").read_text()
        elif language == "mako":
            (tmp_path / lines[0].removeprefix("## ")).write_text(block)
        else:
            path, old, new = tmp_path / lines[0].removeprefix("--- "), lines[1][1:], lines[2][1:]
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new))
    (row,) = kreg_cli("bench", "Softsign", "--json").json["results"]
    assert (row["kernel"], row["basis"], row["config"].keys()) == ("mine", "tuned", {"WG", "VEC"})


def test_every_key_is_documented():
    text = (DOCS / "registry.md").read_text() + (DOCS / "templates.md").read_text()
    keys = [key for table in (OpTable, KernelTable, LaunchTable) for key in table.__struct_fields__]
    keys += [f"error.{key}" for table in (OpError, KernelError) for key in table.__struct_fields__]
    assert [key for key in keys if f"`{key}`" not in text] == []
