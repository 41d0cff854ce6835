import json

import click

from keepwarm.cli.output import json_option, print_json, session_option, warn
from keepwarm.control.hook import status_line
from keepwarm.control.registry import lasting_warnings
from keepwarm.control.survey import sessions_named, survey, unanswered
from keepwarm.control.words import one_line, proxy_lines, settings_line
from keepwarm.errors import KeepwarmError


@click.command()
@session_option
@click.option("--line", is_flag=True, help="One short line, for a status line or tmux.")
@json_option
def status(session: str | None, line: bool, as_json: bool) -> None:
    """Show what happens next in each running session, and what is at stake.

    --json adds settings, ids and every count. With --line, a JSON object on standard input picks
    the session, as agents' status lines pass it.
    """
    if line:
        found = sessions_named(survey(), session)[0].status if session else None
        text = one_line(found, found["enabled"]) if found else status_line()
        click.echo(json.dumps({"line": text}) if as_json else text)
        return
    for warning in lasting_warnings():
        warn(warning)
    statuses = survey()
    proxies = [proxy for _, proxy in statuses]
    silent = "" if session else unanswered(statuses)
    if silent and (proxies or as_json):
        warn(f"{silent}, so its sessions are left out")
    if session:
        names = {found.name for found in sessions_named(statuses, session)}
        for proxy in proxies:
            proxy["sessions"] = [s for s in proxy["sessions"] if s["session"] in names]
        proxies = [proxy for proxy in proxies if proxy["sessions"]]
    if as_json:
        sessions = [{**s, "pid": proxy["pid"]} for proxy in proxies for s in proxy["sessions"]]
        bare = [{key: v for key, v in proxy.items() if key != "sessions"} for proxy in proxies]
        print_json({"proxies": bare, "sessions": sessions})
    elif proxies:
        click.echo("\n\n".join("\n".join(proxy_lines(proxy)) for proxy in proxies))
    elif silent:
        raise KeepwarmError(silent)
    else:
        click.echo("No agent is running with keepwarm.")
        # These take longer to import than all that `--line` does.
        from keepwarm.store.keys import describe
        from keepwarm.store.settings import stored_values

        click.echo(settings_line(describe(stored_values())))
