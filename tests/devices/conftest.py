import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

# Takes ssh's arguments, and runs the command on this machine.
LOCAL_SSH = """#!/bin/sh
printf '%s\\n' "$@" > "$0.arguments"
for last; do :; done
exec sh -c "$last"
"""


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture(scope="session")
def script():
    return write_script


@pytest.fixture(scope="session")
def fast_runtime():
    """Settings that show Intel's runtime, where the cpu extra has it, to the system's loader. It builds fastest."""
    library = Path(sys.prefix, "lib/libintelocl.so")
    return {"OCL_ICD_VENDORS": str(library)} if library.exists() else {}


@dataclass
class Board:
    """A stand-in for a machine that ssh reaches."""

    home: Path
    ssh: Path

    def agents(self):
        """The ids of its agents' processes."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if (process / "exe").readlink().is_relative_to(self.home):
                    found.append(int(process.name))
            except OSError:
                continue
        return found


@pytest.fixture(scope="session")
def piped_board(tmp_path_factory, fast_runtime):
    home = tmp_path_factory.mktemp("board")
    settings = "".join(f"export {name}={value}\n" for name, value in ({"KREG_HOME": home} | fast_runtime).items())
    return Board(home, write_script(home / "ssh", LOCAL_SSH.replace("exec", f"{settings}echo Welcome\nexec")))


@pytest.fixture
def board(piped_board, monkeypatch):
    monkeypatch.setenv("KREG_SSH", os.fspath(piped_board.ssh))
    return piped_board


@pytest.fixture
def board_at():
    return Board
