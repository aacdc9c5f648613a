"""The `recall-monitor` command. Exit status: 0 success, 1 a gate failed, 2 bad usage, configuration or input.

A small job is mostly start-up. So only the command that is named is loaded, and it imports what it needs when
it runs.
"""

import atexit
import gc
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

from monitor.core.errors import MonitorError
from monitor.core.text import printable

if TYPE_CHECKING:
    from typer import Typer

_MODULES = {  # By command, in the order of `--help`.
    "demo": "demo",
    "run": "run",
    "check": "check",
    "replay": "replay",
    "report": "files",
    "compare": "files",
    "incidents": "incidents",
    "rejects": "rejects",
    "worker": "worker",
}


def make_app(commands: Iterable[str] = _MODULES) -> "Typer":
    from typer import Exit, Option, Typer

    app = Typer(
        help="Per-class recall for classifiers in production, and an alert when a rare class collapses.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # They print local variables, which may be secrets.
        rich_markup_mode=None,
    )

    def show_version(is_asked: bool) -> None:
        if is_asked:
            print(import_module("importlib.metadata").version("recall-monitor"))
            raise Exit

    @app.callback()
    def options(
        _: Annotated[
            bool, Option("--version", help="Show the version and exit.", callback=show_version)
        ] = False,
    ) -> None:
        pass

    for name in commands:
        app.command()(getattr(import_module(f"monitor.cli.{_MODULES[name]}"), name))
    return app


def main() -> None:
    # Imports and decoding make many objects and few cycles, so collecting them often only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Nor is a last collection of any use.
    # NumPy's BLAS would start a thread for each core, and they spin while it loads. No matrix here is large.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        make_app(_MODULES.keys() & sys.argv[1:2] or _MODULES)(prog_name="recall-monitor")
    except MonitorError as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2)
