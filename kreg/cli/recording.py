"""The options that name, skip and resume the record of a run."""

import contextlib
import logging
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click
import msgspec

from kreg.cli.options import CommonOptions, with_options
from kreg.core.digest import digest
from kreg.core.errors import KregError
from kreg.core.files import state_dir
from kreg.core.problem import freeze
from kreg.records.recorder import Recorder, versions
from kreg.store.records import Records, Run

# These change how a run is shown or kept, not what it does.
_INCIDENTAL = (
    "as_json",
    "verbose",
    "junit",
    "name",
    "no_record",
    "record_host",
    "resume",
    "dry_run",
    "fail_fast",
    "forget",
)
log = logging.getLogger("kreg")


def _check_name(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    if name is not None and (name == "last" or not name.strip("0123456789. ") or not name.isprintable()):
        raise click.BadParameter(f'{name!r} cannot name a run: use printable text, other than a number or "last"')
    return name


_OPTIONS = (
    click.option("--name", metavar="TEXT", callback=_check_name, help="Label the recorded run."),
    click.option("--no-record", is_flag=True, help="Do not record the run."),
    click.option("--record-host", is_flag=True, help="Record this machine's name with the run."),
)


@dataclass
class Recording:
    command: str
    options: dict[str, Any]
    name: str | None
    no_record: bool
    record_host: bool
    resume: str | None

    @contextlib.contextmanager
    def start(self, common: CommonOptions) -> Iterator[Recorder]:
        store = None if self.no_record else Records()
        # Only a model that has been opened counts: a cached property appears in vars() once it is used.
        model = model_key(common) if "supply" in vars(common) else None
        run = store and self.resume and self._interrupted(store, common, model)
        if not run:
            run = Run(
                self.command,
                [argument.encode(errors="replace").decode() for argument in sys.argv[2:]],
                self.options,
                str(Path.cwd()).encode(errors="replace").decode(),
                common.device,
                versions(),
                time.time(),
                seed=self.options.get("seed") or 0,
                name=self.name,
                host=platform.node() if self.record_host else None,
                model=model,
            )
        with Recorder(store, run, common.registry).writing() as recorder:
            yield recorder

    def _interrupted(self, store: Records, common: CommonOptions, model: str | None) -> Run | None:
        wanted = (str(Path.cwd()), common.device.key, common.device.driver, model)
        for run in _unfinished(store, self.command, self.resume or "last", self.name):
            # An option that the run's release lacked was not given.
            same = all(run.options[key] == new if key in run.options else not new for key, new in self.options.items())
            if same and (run.folder, run.device.key, run.device.driver, run.model) == wanted and store.claim(run):
                log.info("resuming run %d", run.id)
                return run
        log.info("no interrupted run has these options, this model and this device; starting a new one")
        return None


def model_key(common: CommonOptions) -> str | None:
    return digest([pack.graph.files for pack in common.supply.packs]) if common.supply.packs else None


def enter_folder(run: Run) -> None:
    """Relative paths in a run's options start from the folder that it was made in."""
    if os.environ.get("KREG_HOME"):
        os.environ["KREG_HOME"] = str(state_dir())
    with contextlib.suppress(OSError):
        os.chdir(run.folder)


def _unfinished(store: Records, command: str, which: str, name: str | None, insist: bool = False) -> list[Run]:
    """Latest first, without those that are still going."""
    runs = [run for run in reversed(store.runs()) if run.command == command and run.exit is None]
    runs = [run for run in runs if which in ("last", str(run.id), run.name) and name in (None, run.name)]
    stopped = [run for run in runs if not store.is_running(run)]
    if runs and not stopped and (insist or which != "last"):
        raise KregError(f"run {runs[0].id} is still going; wait for it, or stop it and then resume it")
    return stopped


def _resumed(command: str, options: dict[str, Any]) -> dict[str, Any]:
    """Without ops of its own, --resume takes the interrupted run's options."""
    store, which = Records(), options["resume"]
    if options["no_record"]:
        raise click.UsageError("give --resume or --no-record, not both")
    if not which.isdecimal() and which not in ("last", *(run.name for run in store.runs())):
        return options | {"ops": (which, *options["ops"]), "resume": "last"}  # as in `--resume Relu`
    if options["ops"] or options["everything"]:
        return options
    run = next(iter(_unfinished(store, command, which, options["name"], insist=True)), None)
    if run is None:
        label = "" if which == "last" else f' "{which}"'
        raise KregError(f"there is no interrupted {command} run{label} to resume; `kreg runs` lists the runs")
    enter_folder(run)
    return options | {name: freeze(value) for name, value in run.options.items() if name in options}


def record_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options, and passes them as one `recording` argument. With --resume, it must come first."""

    @wraps(command)
    def wrapper(**options: Any) -> Any:
        context = click.get_current_context()
        name, given = context.info_name or "", context.params
        if options.get("resume"):
            given = options = _resumed(name, options)
        essential = {key: value for key, value in given.items() if key not in _INCIDENTAL}
        try:
            plain = msgspec.json.decode(msgspec.json.encode(essential, enc_hook=str))
        except UnicodeError:
            raise KregError("an argument is not valid UTF-8; rename the file that it names") from None
        own = {key: options.pop(key, None) for key in ("name", "no_record", "record_host", "resume")}
        return command(recording=Recording(name, plain, **own), **options)

    return with_options(wrapper, _OPTIONS)


resume_option = click.option(
    "--resume", is_flag=False, flag_value="last", metavar="[RUN]", help="Finish an interrupted run."
)
