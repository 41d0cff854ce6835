"""A report as tables that fit 80 columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from keepwarm.money import DOLLAR, Money, format_usd
from keepwarm.report import words
from keepwarm.report.figures import Blame, By, Report, Side
from keepwarm.report.session import ProbeGroup
from keepwarm.report.words import percent
from keepwarm.store.reading import Group, SessionTotal
from keepwarm.text import counted, printable

WIDTH = 80
MOST_LINES = 30
_SESSION_WIDTH = 18
_HEADINGS = ("Requests", "Hit", "Bill", "Probes", "Spent", "Saved", "Net")


def tables(
    report: Report, by: By, lines: Sequence[Group | SessionTotal]
) -> Iterator[RenderableType]:
    """Of `lines`, the first `MOST_LINES` are shown."""
    if report.is_empty:
        yield f"No requests in the ledger ({words.period_in_words(report)})."
        yield "Start an agent with `keepwarm run -- AGENT`, or try `keepwarm demo`."
        return
    yield _heading(
        f"{counted(report.sessions, 'session')}, {words.period_in_words(report)}", first=True
    )
    yield _summary(report)
    yield _heading(f"By {by}")
    shown = lines[:MOST_LINES]
    sessions = [line for line in shown if isinstance(line, SessionTotal)]
    yield _SessionTable(sessions, {}) if sessions else _lines(by, shown)
    if len(lines) > MOST_LINES:
        yield Text(f"Only {MOST_LINES} are shown; --csv and --json have all.", "dim")
    if report.culprits:
        yield _heading("What broke the cache, the costliest first")
        yield _culprits(report.culprits)
    if report.gained.sessions or report.lost.sessions:
        yield from _side("gained", report.gained, {})
        yield from _side("lost money", report.lost, report.losses)
    yield ""
    if report.undecided.sessions:
        yield words.undecided(report.undecided)
    yield from words.caveats(report)
    yield Text(words.fine_print(report), "dim")


def _summary(report: Report) -> Table:
    total, marks = report.total, words.total_marks(report)
    grid = Table.grid(padding=(0, 2))
    grid.add_column()
    grid.add_column(justify="right")
    tokens = f"of {total.prompt_tokens:,} prompt tokens came from the cache"
    grid.add_row("Hit rate", percent(total.hit_rate), tokens)
    requests = f"for {counted(total.requests, 'request')}"
    extra = f"; misses cost {format_usd(total.extra)} of that" if total.extra else ""
    grid.add_row(f"Bill{marks}", format_usd(total.bill), requests + extra)
    grid.add_row("Spent", format_usd(total.spent), f"on {counted(total.probes, 'probe')}")
    grid.add_row("Saved", format_usd(total.saved), f"by {counted(total.rescues, 'rescue')}")
    for amount, kind in words.credits(total, report.notional):
        grid.add_row("", "", f"{format_usd(amount)} {kind}", style="dim")
    grid.add_row(f"Net{marks}", _net(total.net), "saved less spent")
    if report.waiting:
        grid.add_row("Waiting", words.waiting_time(report.waiting), "saved by rescues, an estimate")
    return grid


def _lines(by: By, lines: Sequence[Group | SessionTotal]) -> Table:
    table = _table()
    # The name alone gives way, and it folds: two names may differ only at their ends.
    table.add_column(by.capitalize(), overflow="fold")
    for heading in _HEADINGS:
        table.add_column(heading, justify="right", no_wrap=True)
    for line in lines:
        sums = line.sums
        name = Text(
            printable(words.title(line), _SESSION_WIDTH if by == "session" else 300)
            + words.marks(line)
        )
        if isinstance(line, Group) and line.payer_id not in ("", line.name):
            name.append(f" {line.payer_id[:6]}", "dim")
        if by == "session":
            name.no_wrap, name.overflow = True, "ellipsis"
        bill, spent, saved = map(_cell, (sums.bill, sums.spent, sums.saved))
        table.add_row(
            name, f"{sums.requests:,}", percent(sums.hit_rate),
            bill, f"{sums.probes:,}", spent, saved, _net(sums.net),
        )  # fmt: skip
    return table


@dataclass
class _SessionTable:
    """Under each row: a name that it cut short, the session's start and id, and why it lost."""

    sessions: Sequence[SessionTotal]
    losses: Mapping[str, list[ProbeGroup]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        table = _lines("session", self.sessions)
        heading, rule, *rows = console.render_lines(table, options, pad=False, new_lines=True)
        yield from (*heading, *rule)
        for session, row in zip(self.sessions, rows, strict=True):
            yield from row
            is_cut = session.project not in "".join(segment.text for segment in row)
            about = (
                session.project if is_cut else "",
                words.started(session),
                session.agent,
                session.name,
            )
            notes = [Text(printable(", ".join(filter(None, about)), 600), "dim")]
            notes += (Text(words.why_lost(way)) for way in self.losses.get(session.name, ()))
            yield from (Padding(note, (0, 0, 0, 2), expand=False) for note in notes)


def _culprits(culprits: list[Blame]) -> Table:
    table = _table()
    table.add_column("Culprit", max_width=20)
    table.add_column("Misses", justify="right", no_wrap=True)
    table.add_column("Extra", justify="right", no_wrap=True)
    table.add_column("Remedy")
    for one in culprits:
        count, extra = f"{one.misses:,}", format_usd(one.extra)
        table.add_row(Text(printable(one.label)), count, extra, Text(one.remedy))
    return table


def _side(
    verb: str, side: Side, losses: Mapping[str, list[ProbeGroup]]
) -> Iterator[RenderableType]:
    in_all = f", {format_usd(side.net, signed=True)} in all" if side.sessions else ""
    shown = f"; the largest {len(side.largest)}" if side.sessions > len(side.largest) else ""
    yield _heading(f"{counted(side.sessions, 'session')} {verb}{in_all}{shown}")
    if side.largest:
        yield _SessionTable(side.largest, losses)


def _table() -> Table:
    return Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1), header_style=""
    )


def _heading(text: str, *, first: bool = False) -> Text:
    return Text(text if first else f"\n{text}", "bold")


def _net(amount: Money) -> Text:
    tone = "red" if amount < 0 else "green" if amount else ""
    return Text(_cell(amount, signed=True), tone)


def _cell(amount: Money, *, signed: bool = False) -> str:
    """Drop the cents from $10,000 on, or a team's row would not fit."""
    if abs(amount) < 10_000 * DOLLAR:
        return format_usd(amount, signed=signed)
    return format_usd(round(amount / DOLLAR) * DOLLAR, signed=signed).removesuffix(".00")
