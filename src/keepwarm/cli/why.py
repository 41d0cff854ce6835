"""`keepwarm why`: what broke a session's cache."""

import click

from keepwarm.cli.output import json_option, may_be_logged, print_json, session_option
from keepwarm.control.hook import own_proxy
from keepwarm.control.survey import NotRunning, one_session, sessions_named, survey
from keepwarm.control.words import session_title
from keepwarm.report.session import MOST_CALLS
from keepwarm.store.files import ledger_file
from keepwarm.store.reading import read_ledger
from keepwarm.text import printable
from keepwarm.why.culprits import kind_for
from keepwarm.why.explanation import recalled
from keepwarm.why.misses import Miss, latest_costly, why_lines


@click.command()
@click.option("--all", "every", is_flag=True, help="Every miss of the session, oldest first.")
@session_option
@json_option
def why(every: bool, session: str | None, as_json: bool) -> None:
    """Explain a session's latest costly miss: the text, its price and the remedy.

    At a terminal it shows the prompt's words, less any value that may be a credential. A pipe or
    --json gets only dates, times and names, and the shape of the rest. Once the agent has exited,
    the answer comes from the ledger, without the text.
    """
    misses: list[Miss] = []
    titles: dict[str, str] = {}
    shows_words = not (as_json or may_be_logged())
    try:
        is_named = session or own_proxy()
        for one in one_session(session) if is_named else sessions_named(survey(), None):
            titles[one.name] = session_title(one.status)
            misses += one.proxy.ask("why", {"session": one.name, "words": shows_words})["misses"]
    except NotRunning:
        if (stored := _from_the_ledger(session, as_json)) is None:
            raise
        misses = stored
    misses.sort(key=lambda miss: miss["at"])
    if as_json:
        print_json({"misses": misses if every else latest_costly(misses)})
    else:
        click.echo("\n".join(why_lines(misses, every=every, titles=titles)))


def _from_the_ledger(name: str | None, is_quiet: bool) -> list[Miss] | None:
    """Returns those of the last session with this folder or start of an id, if there is one."""
    with read_ledger(ledger_file()) as ledger:
        for one in ledger.newest_sessions(None if name else 1):
            if name == one.project or one.name.startswith(name or ""):
                title = printable(one.project or one.name)
                click.echo(f"From the ledger, since {title} is not running.", err=is_quiet)
                calls = ledger.calls_of(one.name, MOST_CALLS)
                return [recalled(call) for call in calls if kind_for(call.cause)]
    return None
