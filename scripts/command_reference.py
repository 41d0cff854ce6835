"""Print docs/commands.md from the command line's own help."""

from collections.abc import Iterator

import click

from keepwarm.cli import main

INTRODUCTION = """\
# Commands

`keepwarm COMMAND --help` explains each option. Whatever prints a result also takes `--json`. The
exit status is 0, or 1 for a job that failed, or 2 for wrong usage. `run` returns the agent's own.

| Command | What it does |
|---|---|"""


def rows(command: click.Command, name: str, parent: click.Context | None) -> Iterator[str]:
    context = click.Context(command, parent, name, **command.context_settings)
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from rows(command.get_command(context, child), child, context)
        return
    arguments = (piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]")
    usage = " ".join([context.command_path.removeprefix("keepwarm "), *arguments])
    summary = " ".join(command.help.split("\n\n")[0].split())
    yield "| `{}` | {} |".format(usage.replace("|", r"\|"), summary)


print(INTRODUCTION, *rows(main, "keepwarm", None), sep="\n")
