"""The entry point: gathers the commands, and turns failures into messages and exit statuses."""

import atexit
import gc
import logging
import os
import sys
from pathlib import Path

import typer

from glve_cedt.flows.cli import operating, predicting, scoring, training
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.machine import keep_freed_memory
from glve_cedt.infra.storage.files import DISK_FULL
from glve_cedt.infra.storage.workspace import Workspace

app = typer.Typer(
    help="Train, compare and release chest X-ray report generators. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
SERVERS = ("listen", "serve", "up")  # these commands wait for requests, so a silent log is normal
for commands in (training, scoring, predicting, operating):
    app.add_typer(commands.app)


@app.callback()
def log_signs_of_life(context: typer.Context) -> None:
    from glve_cedt.infra.progress import doing

    if context.invoked_subcommand not in SERVERS:
        context.with_resource(doing(f"glve {context.invoked_subcommand}"))


class CurrentStderrHandler(logging.StreamHandler):
    """Looks up `sys.stderr` for each line, because a progress bar replaces it in order to print lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


def main() -> None:
    # The libraries make about a million lasting objects. Python's garbage collector would spend seconds on going
    # through them, both while they are imported and at the exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    keep_freed_memory()
    log = logging.getLogger("glve_cedt")
    log.addHandler(CurrentStderrHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    os.environ.setdefault("MPLCONFIGDIR", str(Workspace.current().root / "matplotlib"))
    try:
        app(prog_name="glve")
    except GlveError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_status)
    except OSError as error:
        if not error.errno:
            raise
        typer.echo(f"Error: {_disk_message(error)}", err=True)
        sys.exit(1)


def _disk_message(error: OSError) -> str:
    workspace = Workspace.current().root
    has_path = isinstance(error.filename, str | bytes | Path)
    place = Path(os.fsdecode(error.filename)).absolute() if has_path else workspace
    if error.errno not in DISK_FULL:
        return f"{place}: {error.strerror}."
    where = "(`glve prune --days 0`)" if place.resolve().is_relative_to(workspace) else "on that disk"
    return f"{place}: {error.strerror}. Finished work is kept: free some space {where} and run the same command."
