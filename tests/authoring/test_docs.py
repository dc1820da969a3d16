import re
import shlex
from pathlib import Path

import pytest

from kreg.frameworks.process import has_tensorflow
from kreg.registry.schema import KernelError, KernelTable, LaunchTable, OpError, OpTable

DOCS = Path(__file__).parents[2] / "docs"


FROM_TENSORFLOW, OWN_OP = (DOCS / "tutorial.md").read_text().split("## An op of your own")


def follow(tutorial, kreg_cli, tmp_path):
    for language, block in re.findall(r"```(\w+)\n(.*?)```", tutorial, re.DOTALL):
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


@pytest.mark.slow
def test_the_tutorial_adds_an_op_that_tensorflow_lacks(kreg_cli, tmp_path):
    follow(OWN_OP, kreg_cli, tmp_path)
    assert '"SwiGlu"' in (tmp_path / "kreg-report.html").read_text()


@pytest.mark.skipif(not has_tensorflow(), reason="the tutorial needs TensorFlow")
def test_the_tutorial_ends_with_a_tuned_kernel(kreg_cli, tmp_path):
    follow(FROM_TENSORFLOW, kreg_cli, tmp_path)
    (row,) = kreg_cli("bench", "Softsign", "--json").json["results"]
    assert (row["kernel"], row["basis"], row["config"].keys()) == ("mine", "tuned", {"WG", "VEC"})


def library_examples():
    """Each registry in the guide, with the file that follows it."""
    blocks = re.findall(r"```toml\n(.*?)```\s+```\w+\n#+ (\S+)\n(.*?)```", (DOCS / "library.md").read_text(), re.DOTALL)
    return [pytest.param(entry, {name: source}, id=name) for entry, name, source in blocks]


@pytest.mark.parametrize(("entry", "files"), library_examples())
def test_the_librarys_examples_pass(own, passes, entry, files):
    registry = own(entry, files)
    for op in re.search(r'\[kernel\."?([\w ]+)', entry)[1].split():
        passes(registry, op, most=2)


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_every_key_is_documented():
    text = (DOCS / "registry.md").read_text() + (DOCS / "templates.md").read_text()
    keys = [key for table in (OpTable, KernelTable, LaunchTable) for key in table.__struct_fields__]
    keys += [f"error.{key}" for table in (OpError, KernelError) for key in table.__struct_fields__]
    assert [key for key in keys if f"`{key}`" not in text] == []
