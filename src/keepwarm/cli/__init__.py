"""The command line. Each command lives in a module that is imported only when it runs."""

import importlib
from typing import Any

import click

from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.store.database import sqlite_fault
from keepwarm.text import printable

# Section -> command -> (module, summary). The summaries stand here so that --help imports nothing.
COMMANDS = {
    "Every day": {
        "install": ("install", "Have an agent start with keepwarm from now on."),
        "on": ("settings", "Allow probes."),
        "off": ("settings", "Stop probes for every agent, and only observe."),
        "status": ("status", "Show what happens next, and what is at stake."),
        "hold": ("sessions", "Keep a cache warm until you are back."),
        "done": ("sessions", "Say that you are finished with a session."),
        "why": ("why", "Show what broke the cache, its price and the remedy."),
        "report": ("report", "Show what probes cost and saved."),
    },
    "Setting up": {
        "whatif": ("whatif", "Work out from your agents' logs whether probes would pay."),
        "demo": ("demo", "Play one conversation with and without probes; needs no key."),
        "run": ("run", "Start an agent with keepwarm, this once."),
        "serve": ("serve", "Run a proxy that keeps running."),
        "setup": ("settings", "Choose the guardrails, step by step."),
        "set": ("settings", "Store settings, or show them."),
        "doctor": ("doctor", "Say whether each agent will be kept warm."),
        "uninstall": ("install", "Undo `keepwarm install`."),
    },
    "Now and then": {
        "dashboard": ("dashboard", "Serve the report as a live page."),
        "now": ("sessions", "Send one probe at once."),
        "resume": ("sessions", "Clear a pause."),
        "reset": ("sessions", "Zero a session's counters and its cap."),
        "prices": ("prices", "Show a model's rates, or fetch a newer list."),
        "prune": ("prune", "Delete old detail from the ledger; totals stay."),
    },
    "Studying a cache": {
        "lab": ("lab", "Measure a provider's cache under control."),
        "check": ("check", "Judge how well a request caches."),
        "cost": ("cost", "Price a usage object, a response or a saved stream."),
        "replay": ("replay", "Run each mode over a recorded trace."),
        "simulate": ("simulate", "Run a simulated provider with a real prefix cache."),
    },
}
_MODULES = {name: entry[0] for section in COMMANDS.values() for name, entry in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"{__name__}.{_MODULES[cmd_name]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:9}", entry[1]) for name, entry in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has left.
        except (KeepwarmError, OSError) as error:
            lines = (printable(line, 2000) for line in str(error).split("\n"))
            failure = click.ClickException("\n".join(lines))
            if isinstance(error, UsageError):
                failure = click.UsageError(failure.message)
            raise failure from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="keepwarm")
def main() -> None:
    """Keep a coding agent's prompt cache warm while it is idle, and see what that was worth."""
    if fault := sqlite_fault():
        click.echo(f"Warning: {fault}", err=True)
