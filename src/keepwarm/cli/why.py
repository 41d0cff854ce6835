"""`keepwarm why`: what broke a running session's cache."""

import click

from keepwarm.cli.output import json_option, may_be_logged, print_json, session_option
from keepwarm.control.survey import one_session
from keepwarm.why.misses import Miss, latest_costly, why_lines


@click.command()
@click.option("--all", "every", is_flag=True, help="Every miss of the session, oldest first.")
@session_option
@json_option
def why(every: bool, session: str | None, as_json: bool) -> None:
    """Explain a running session's latest costly miss: the text, its price and the remedy.

    At a terminal it shows the prompt's words, less any value that may be a credential. A pipe or
    --json gets only dates, times and names, and the shape of the rest.
    """
    misses: list[Miss] = []
    shows_words = not (as_json or may_be_logged())
    for one in one_session(session):
        misses += one.proxy.ask("why", {"session": one.name, "words": shows_words})["misses"]
    misses.sort(key=lambda miss: miss["at"])
    if as_json:
        print_json({"misses": misses if every else latest_costly(misses)})
    else:
        click.echo("\n".join(why_lines(misses, every=every)))
