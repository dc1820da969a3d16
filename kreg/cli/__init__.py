"""The command line: it parses, calls and prints."""

import contextlib
import importlib
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

import click

from kreg import __version__
from kreg.core.errors import KregError

STARTED = time.monotonic()  # --budget counts from here

# Each command lives in kreg/cli/<name>.py as `command`, and is imported only when it is run.
COMMANDS = {
    "test": "Check kernels against their references, on real and edge-case data.",
    "tune": "Search for the fastest kernel and configuration.",
    "bench": "Time the best known kernel for each problem.",
    "run": "Run a whole model on the registry's kernels.",
    "capture": "Run a model, and save every op's real tensors as a pack.",
    "inspect": "List a model's inputs and ops, and what the registry covers.",
    "list": "List the registry's ops and kernels.",
    "show": "Print an op's generated source and launches.",
    "new": "Add a registry entry and a starter kernel for an op.",
    "check": "Validate a registry, and hold it to TensorFlow's op definitions.",
    "export": "Write tuned kernels as a C library that needs only OpenCL.",
    "runs": "List the recorded runs.",
    "replay": "Repeat a recorded run or result exactly.",
    "compare": "Show what changed in verdicts and speed between two runs.",
    "report": "Write an HTML report of the recorded runs.",
    "winners": "Export or import tuned configurations.",
    "trials": "Export tuning trials as CSV or T4.",
    "worker": "Offer this machine's devices to a cluster.",
    "devices": "List the OpenCL devices, and whether they work.",
    "cache": "Show, trim or clear the cached binaries and captures.",
}


@contextlib.contextmanager
def _ending_on_closed_pipe() -> Iterator[None]:
    """Ends as SIGPIPE would. click would give 1, which here means that a kernel failed."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python's last flush would fail too
        sys.exit(128 + signal.SIGPIPE)


class _Commands(click.Group):
    def make_context(self, *args: Any, **keywords: Any) -> click.Context:
        with _ending_on_closed_pipe():
            return super().make_context(*args, **keywords)

    def invoke(self, ctx: click.Context) -> Any:
        with _ending_on_closed_pipe():
            return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            from kreg.core.errors import suggestion

            ctx.fail(f'no such command "{cmd_name}"{suggestion(cmd_name, COMMANDS)}')
        command: click.Command = importlib.import_module(f"kreg.cli.{cmd_name}").command
        command.help = command.help or COMMANDS[cmd_name]
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="kreg")
def cli() -> None:
    """A registry of OpenCL neural-network kernels, tested on real checkpoints and autotuned.

    Exit status: 0 all held; 1 a kernel failed; 2 bad usage, input or set-up, or nothing was tested.
    """
    from kreg.store import blobs

    blobs.limit_bytes()  # a bad limit is reported before any work
    blobs.trim_at_exit()


def main() -> None:
    logging.basicConfig(format="kreg: %(message)s", level=logging.WARNING)
    logging.getLogger("kreg").setLevel(logging.INFO)
    signal.signal(signal.SIGINT, _interrupted)
    try:
        sys.exit(cli.main(prog_name="kreg", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except (KregError, MemoryError) as error:
        click.echo(f"kreg: {error or 'out of memory'}", err=True)
        sys.exit(2)
    except OSError as error:
        click.echo(f"kreg: {error.filename or 'system error'}: {error.strerror or error}", err=True)
        sys.exit(2)


def _interrupted(signum: int, frame: object) -> None:
    # Results are stored as they finish and workers end with this process, so there is nothing to wait for.
    os.write(2, b"\x1b[?25h\nkreg: interrupted\n" if os.isatty(2) else b"kreg: interrupted\n")
    os._exit(130)
