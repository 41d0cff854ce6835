"""Print docs/commands.md from the command line's own help."""

from collections.abc import Iterator

import click

from keepwarm.cli import main

INTRODUCTION = """\
# Commands

`make docs` writes this page from the commands' own help, and `make lint` fails if it is stale.

The exit status is 0, or 1 for a job that failed, or 2 for wrong usage.
`run` returns the agent's own.
"""


def sections(command: click.Command, name: str, parent: click.Context | None) -> Iterator[str]:
    context = click.Context(command, parent, name, terminal_width=80, **command.context_settings)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from sections(command.get_command(context, child), child, context)


print(INTRODUCTION, *sections(main, "keepwarm", None), sep="\n", end="")
