"""The `evenhand` command: its list of commands, and how each kind of failure ends."""

import os
import signal
import sys
import threading
import time
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.cli.logging_setup import set_up_logging
from evenhand.cli.options.common import switch

# Each command is the function, or the group, of that name in a module of this package.
_COMMANDS: dict[str, dict[str, str]] = {
    "Serve": {
        "serve": "run.serve",
    },
    "Try it": {
        "demo": "run.demo",
        "replay": "run.replay",
    },
    "Run one role": {
        "broker": "run.roles",
        "worker": "run.roles",
        "oracle": "run.roles",
        "monitor": "run.roles",
        "gateway": "run.gateway",
    },
    "Operate": {
        "status": "operate.status",
        "compare": "operate.compare",
        "audit": "operate.audit",
        "explain": "operate.explain",
        "arms": "operate.arms",
        "model": "operate.model",
        "export": "operate.export",
        "forget": "operate.erase",
        "reset": "operate.erase",
        "warm-start": "operate.warm_start",
        "dashboards": "operate.dashboards",
    },
    "Study": {
        "simulate": "offline.simulate",
        "study": "offline.study",
        "evaluate": "offline.evaluate",
        "datasets": "offline.datasets",
    },
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def _evenhand(
    show_version: Annotated[bool, switch("--version", "Print the version.")] = False,
    child: Annotated[bool, typer.Option("--child", hidden=True)] = False,
) -> None:
    """A streaming bandit recommender that shows how well it serves each user.

    Settings come from flags, then EVENHAND_* variables, then evenhand.toml in this folder.
    """
    if show_version:
        print(version("evenhand"))
        raise typer.Exit
    if child:
        threading.Thread(target=_stop_with_parent, daemon=True).start()


def _stop_with_parent() -> None:
    """The parent holds our standard input open for as long as it lives."""
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(8)
    os._exit(1)


for _panel, _modules in _COMMANDS.items():
    for _name, _module in _modules.items():
        _command = getattr(import_module(f"evenhand.cli.{_module}"), _name.replace("-", "_"))
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, name=_name, rich_help_panel=_panel)
        else:
            app.command(_name, rich_help_panel=_panel)(_command)


def main() -> None:
    """Run a command. A mistake exits 2 and a failure exits 1, each with one message."""
    # Our matrices are small. A pool of spinning threads would only take cores from other roles.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    set_up_logging()
    try:
        app(prog_name="evenhand")
    except (InvalidInput, Failure, OSError, UnicodeError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
