"""`keepwarm whatif`: whether probes would pay, by the logs that agents already keep."""

import atexit
import gc
import json
import os

import click

from keepwarm.agents.claude.logs import variables
from keepwarm.agents.logs import LoggedConversation, LogReading, agents_with_logs, find_logs
from keepwarm.cli.output import console, json_option, set_option, warn
from keepwarm.cli.report import when
from keepwarm.errors import KeepwarmError
from keepwarm.learning.knowledge import Knowledge
from keepwarm.store import files
from keepwarm.store.database import LedgerError
from keepwarm.store.keys import parse_assignments
from keepwarm.store.ledger import stored_lessons
from keepwarm.store.reading import probe_times
from keepwarm.store.settings import load_settings
from keepwarm.text import counted

_WHERE_ELSE = """\
keepwarm looked in the usual folders, and where CLAUDE_CONFIG_DIR, CODEX_HOME,
KIMI_CODE_HOME, OPENCODE_DB, XDG_DATA_HOME or PI_CODING_AGENT_DIR point.
Without logs, `keepwarm run -- AGENT` observes for free, and `keepwarm report`
then shows what expiry costs. `keepwarm demo` needs no agent at all."""


@click.command("whatif")
@click.option(
    "--agent",
    "agents",
    multiple=True,
    type=click.Choice(agents_with_logs(), case_sensitive=False),
    help="Only this agent's logs. Repeats.",
)
@click.option("--since", type=when, help="A duration (30d) or a date (2026-12-01).")
@click.option("--detail", "in_detail", is_flag=True, help="Also show each cache, mode and tier.")
@set_option
@json_option
def command(
    agents: tuple[str, ...],
    since: float | None,
    in_detail: bool,
    assignments: tuple[str, ...],
    as_json: bool,
) -> None:
    """Work out from your agents' logs what expiry costs, and what would save the most.

    It reads the times and token counts in the logs of Pi, Kimi Code, Claude Code, Codex and
    opencode. Your stored settings apply, under --set. Nothing is sent, and nothing is written.
    """
    settings = load_settings(parse_assignments(assignments))
    names = sorted(set(agents)) or agents_with_logs()
    if not (logs := find_logs(names)):
        raise KeepwarmError(f"found no logs of {', '.join(names)}.\n{_WHERE_ELSE}")

    # Nearly all that it makes lives to the end, so collecting garbage would only take time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Or numpy starts one on every core.
    from keepwarm.whatif import data, detail, history, words
    from keepwarm.whatif.study import Study

    reading = LogReading()
    with console(stderr=True).status("") as progress:
        conversations: list[LoggedConversation] = []
        for number, log in enumerate(logs, 1):
            progress.update(f"Reading log {number:,} of {len(logs):,}")
            conversations += reading.conversations(log, since or 0.0)
        if not conversations:
            period = " in that period" if since else ""
            fault = f"found {counted(len(logs), 'log')}, but no answered request{period}."
            raise KeepwarmError("\n".join([fault, *words.left_out(reading)]))
        progress.update("Replaying")
        probes, knowledge = _from_the_ledger()
        histories = history.sort_by_cache(conversations, probes, settings)
        study = Study(histories, settings, knowledge, variables(reading))
        if as_json:
            lines = [json.dumps(data.as_data(conversations, reading, study), indent=2)]
        else:
            lines = [*words.answer(study, detail=in_detail), ""]
            lines += words.sources(conversations, reading, detail=in_detail)
            lines += detail.lines(study) if in_detail else []
    click.echo("\n".join(lines))


def _from_the_ledger() -> tuple[dict[str, list[float]], Knowledge]:
    try:
        return probe_times(files.ledger_file()), Knowledge(stored_lessons())
    except LedgerError as error:
        warn(f"idle periods that keepwarm kept warm will pass for a long lifetime, since {error}")
        return {}, Knowledge()
