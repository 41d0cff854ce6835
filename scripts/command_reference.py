"""Print docs/commands.md from the command line's own help."""

from collections.abc import Iterator

import click

from keepwarm.cli import main

INTRODUCTION = """\
# Commands

`make docs` writes this page from the commands' own help. The exit status is 0, or 1 for a job that
failed, or 2 for wrong usage. `run` returns the agent's own. An option is explained where it first
appears.
"""
_explained: set[tuple[str, str]] = set()


def sections(command: click.Command, name: str, parent: click.Context | None) -> Iterator[str]:
    context = click.Context(command, parent, name, **command.context_settings)
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from sections(command.get_command(context, child), child, context)
        return
    arguments = (piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]")
    paragraphs = [" ".join(text.split()) for text in command.help.split("\n\n")]
    flags = (each for each in command.params if isinstance(each, click.Option) and not each.hidden)
    options = [flag.get_help_record(context) for flag in flags]
    new = [f"- `{o[0]}`: {' '.join(o[1].split())}" for o in options if o not in _explained]
    known = ", ".join(
        f"`{option[0].split()[0].rstrip(',')}`" for option in options if option in _explained
    )
    _explained.update(options)
    heading = f"## `{' '.join([context.command_path, *arguments])}`"
    parts = [heading, *paragraphs, "\n".join(new), known and f"Options as above: {known}."]
    yield "\n\n".join(filter(None, parts)) + "\n"


print(INTRODUCTION, *sections(main, "keepwarm", None), sep="\n", end="")
