import csv
import io
import re
import time
from datetime import datetime
from random import Random

import pytest

from keepwarm.report.figures import parse_moment
from keepwarm.report.words import percent
from keepwarm.store.files import ledger_file
from tests.support.ledger import HOSTILE, call, keepwarm, miss, probe, record, reported

DAY = 86400
NOON = datetime(2026, 3, 10, 12).timestamp()


@pytest.fixture
def two_sessions():
    loser = {"session": "loser", "agent": "claude", "model": "claude-sonnet-5", "project": "shop"}
    record(
        miss(NOON, session="winner"),
        probe(NOON + 280, session="winner"),
        call(NOON + 400, session="winner", saved="0.27"),
        miss(NOON + DAY, **loser),
        probe(NOON + DAY + 280, **loser),
        probe(NOON + DAY + 560, **loser),
        miss(NOON + DAY + 600, "tools_changed", detail="tool 2 was added", extra="0.27", **loser),
    )


def test_the_totals_the_causes_and_both_sides(two_sessions):
    report = reported()
    expected = {
        "sessions": 2, "requests": 4, "probes": 3, "rescues": 1, "hit_rate": 0.25,
        "bill_usd": 0.93, "spent_usd": 0.09, "saved_usd": 0.27, "net_usd": 0.18, "notional": None,
    }  # fmt: skip
    assert {name: report[name] for name in expected} == expected
    assert {cause: n for cause, n in report["misses"].items() if n} == {
        "first_request": 2,
        "tools_changed": 1,
    }
    assert report["misses_usd"]["tools_changed"] == report["extra_usd"] == 0.27
    assert (report["gained"]["net_usd"], report["lost"]["net_usd"]) == (0.24, -0.06)


@pytest.mark.parametrize(
    ("by", "names"),
    [
        ("day", ["2026-03-11", "2026-03-10"]),
        ("session", ["loser", "winner"]),
        ("agent", ["claude", "pi"]),
        ("model", ["claude-sonnet-5", "kimi-k3"]),
        ("project", ["shop", ""]),
    ],
)
def test_json_and_csv_have_the_same_rows(two_sessions, by, names):
    rows = reported("--by", by)["rows"]
    table = list(csv.DictReader(io.StringIO(keepwarm("report", "--by", by, "--csv").stdout)))
    assert [row[by] for row in rows] == [row[by] for row in table] == names
    assert [row["net_usd"] for row in rows] == [-0.06, 0.24]
    assert [row["net_usd"] for row in table] == ["-0.06", "0.24"]
    assert list(rows[0]) == list(table[0])


def test_the_terminal_shows_a_loss_as_plainly_as_a_gain(two_sessions):
    text = keepwarm("report").stdout
    assert "1 session gained, +$0.24 in all" in text
    assert "1 session lost money, -$0.06 in all" in text
    assert "estimates from dated prices, not an invoice" in text


def test_a_session_goes_by_its_project_and_start_and_a_loss_says_why(two_sessions):
    why = "2 probes for $0.06, then the next request missed anyway (tools changed)"
    lost = keepwarm("report").stdout.partition("lost money")[2].splitlines()
    assert lost[3].startswith("shop ")
    assert re.fullmatch(r"  Mar 11( 2026)? 12:00, claude, loser *", lost[4])
    assert lost[5].strip() == why

    [loser] = reported()["lost"]["largest"]
    assert (loser["project"], loser["why"]) == ("shop", why)
    assert datetime.fromisoformat(loser["first_call"]).timestamp() == NOON + DAY


def test_culprits_are_ranked_by_dollars_each_with_its_agents_remedy():
    record(
        *[miss(None, "system_changed", culprit="date", agent="opencode", extra="0.1")] * 3,
        miss(None, "system_changed", culprit="instructions", extra="2"),
        miss(None, "system_changed", extra="0.05"),  # As an earlier release stores it.
        miss(None, "expired", extra="1"),
        miss(),
    )
    for since in ((), ("--since", "10m")):
        report = reported(*since)
        ranked = [(one["culprit"], one["misses"], one["extra_usd"]) for one in report["culprits"]]
        assert ranked == [
            ("instructions", 1, 2), ("expiry", 1, 1), ("date", 3, 0.3), ("system_prompt", 1, 0.05),
        ]  # fmt: skip
    assert "opencode" in report["culprits"][2]["remedy"]
    for flags in ((), ("--html", "-")):
        text = keepwarm("report", *flags).stdout
        assert text.index("an instruction file") < text.index("opencode puts the date")


def test_payers_add_up_to_the_total_and_no_name_merges_two_credentials():
    record(
        call(payer="key-a", payer_name="ann", cost="4", saved="1"),
        probe(payer="key-a", payer_name="ann"),
        call(payer="key-b", payer_name="ann", cost="3"),
        call(payer="key-c", cost="2", notional=True),
        miss(None, "expired", culprit="expiry", cost="1"),
    )
    for since in ((), ("--since", "10m")):
        rows = reported("--by", "payer", *since)["rows"]
        assert [(r["payer"], r["payer_id"], r["bill_usd"], r["net_usd"]) for r in rows] == [
            ("ann", "key-a", 4, 0.97), ("ann", "key-b", 3, 0),
            ("key-c", "key-c", 2, 0), ("", "", 1, 0),
        ]  # fmt: skip
        assert [row["notional"] for row in rows] == [False, False, True, False]
    assert "ann key-b " in keepwarm("report", "--by", "payer").stdout


def test_long_names_are_shown_where_they_differ():
    record(*(call(session=end, project=f"a-very-long-name-of-a-folder-{end}") for end in "12"))
    text = keepwarm("report", "--by", "session").stdout
    assert all(f"a-very-long-name-of-a-folder-{end}" in text for end in "12")


def test_the_released_columns_keep_their_places():
    assert keepwarm("report", "--by", "session", "--csv").stdout.startswith(
        "session,agent,model,last_call,notional,requests,request_hits,rescues,unpriced,"
        "not_inspected,prompt_tokens,cached_tokens,hit_rate,probes,probe_hits,probe_misses,"
        "probe_tokens,bill_usd,extra_usd,spent_usd,spent_estimated_usd,saved_usd,net_usd,"
        "unverified_usd,"
    )


def test_each_credit_is_of_one_kind_and_an_assumed_price_is_marked():
    record(
        call(saved="1"),
        call(saved="2", basis="documented"),
        call(saved="4", basis="estimated", model="new", price_assumed=True),
        call(saved="8", basis="documented", notional=True),
        call(unverified="16"),
    )
    report = reported()
    kinds = ("verified", "documented", "estimated", "assumed")
    assert [report[f"saved_{kind}_usd"] for kind in kinds] == [1, 10, 4, 4]
    assert (report["saved_usd"], report["assumed_usd"]) == (15, 0.03)
    text = " ".join(keepwarm("report", "--by", "model").stdout.split())
    assert (
        "$15.00 by 5 rescues $1.00 verified $2.00 on a documented lifetime $4.00 estimated "
        "$8.00 notional $16.00 unverified, not in net"
    ) in text
    assert all(words in text for words in ("new† ", "kimi-k3* ", "† At an assumed price: $0.03"))


def timed_requests(count, tokens_a_second, dice, **fields):
    """So many hits and misses, whose replies begin after a second or two and the prefill."""
    for _ in range(count):
        for make, uncached in ((call, 1000), (miss, dice.randrange(20_000, 90_000))):
            waited_s = dice.uniform(1, 2) + uncached / tokens_a_second
            yield make(cached_tokens=100_000 - uncached, first_token_s=waited_s, **fields)


def test_the_waiting_saved_follows_from_each_models_own_hits_and_misses():
    dice, rescue = Random(1), {"saved": "1", "rescued_tokens": 100_000}
    record(*(call(model=model, **rescue) for model in ("slow", "quick", "untimed")))
    record(*timed_requests(9, 2000, dice, model="slow"))
    assert reported()["waiting_saved"] is None
    assert "Waiting" not in keepwarm("report").stdout

    record(*timed_requests(21, 2000, dice, model="slow"))
    record(*timed_requests(30, 10_000, dice, model="quick"))
    seconds = pytest.approx(50 + 10, rel=0.05)
    expected = {"seconds": seconds, "rescues": 2, "hits": 60, "misses": 60}
    assert reported()["waiting_saved"] == expected
    assert "saved by rescues, an estimate" in keepwarm("report").stdout


def test_no_waiting_is_claimed_where_misses_are_as_quick_as_hits():
    record(call(saved="1", rescued_tokens=100_000), *timed_requests(40, 1e9, Random(1)))
    assert reported()["waiting_saved"] is None


def test_what_is_not_sure_or_not_real_is_set_apart():
    record(
        call(unverified="0.27"),
        call(cost=None),
        call(cost=None, role="not inspected", prompt_tokens=None, cached_tokens=None),
        probe(estimated=True),
        call(session="plan", notional=True, cost="2", saved="1"),
    )
    report = reported()
    assert (report["net_usd"], report["unverified_usd"], report["hit_rate"]) == (0.97, 0.27, 1)
    assert (report["notional"]["bill_usd"], report["notional"]["net_usd"]) == (2, 1)
    text = " ".join(keepwarm("report").stdout.split())
    for caveat in (
        "Unverified, and not in net: $0.27",
        "on a subscription: $2.00 of the bill",
        "$0.03 of what was spent",
        "for want of a price: 1 request",
        "not inspected: 1 request",
    ):
        assert caveat in text


@pytest.mark.parametrize("by", ["session", "model"])
def test_a_teams_figures_and_long_names_fit_80_columns(by):
    names = {"session": "6302601e-39c0-461a-8e1b-5775af36ae7f", "model": "模型" * 50}
    record(call(cost="654321", saved="98765", **names), probe(cost="123456", **names))
    lines = keepwarm("report", "--by", by).stdout.splitlines()
    assert max(len(line) + line.count("模") + line.count("型") for line in lines) <= 80
    assert lines[11].split()[-5:] == ["$654,321", "1", "$123,456", "$98,765", "-$24,691"]


def test_names_stay_text():
    record(call(session=HOSTILE, agent=HOSTILE, model=HOSTILE, project=HOSTILE, payer_name=HOSTILE))
    assert "\x1b" not in keepwarm("report", "--by", "session").stdout
    text = keepwarm("report", "--by", "model").stdout
    assert "\x1b" not in text
    assert "[red]" in "".join(line[:40].split(" ")[0] for line in text.splitlines())

    [row] = csv.DictReader(io.StringIO(keepwarm("report", "--by", "session", "--csv").stdout))
    quoted = "'" + HOSTILE.replace("\x1b", r"\x1b").replace("\n", r"\n")
    assert row["session"] == row["agent"] == row["model"] == row["project"] == quoted
    assert reported("--by", "agent")["rows"][0]["agent"] == HOSTILE

    [row] = csv.DictReader(io.StringIO(keepwarm("report", "--by", "payer", "--csv").stdout))
    assert row["payer"] == quoted
    assert "\x1b" not in keepwarm("report", "--by", "payer").stdout


def test_no_ledger_reads_as_an_empty_one_and_is_not_created():
    assert "No requests" in keepwarm("report").stdout
    assert (reported()["requests"], reported("--since", "2h")["hit_rate"]) == (0, None)
    assert keepwarm("report", "--csv").stdout.startswith("day,notional,requests,")
    assert "Deleted 0 calls" in keepwarm("prune").stdout
    assert not ledger_file().exists()


@pytest.mark.parametrize("command", ["report", "report --html -", "prune"])
def test_a_damaged_ledger_is_named_and_left_alone(home, command):
    home.mkdir()
    ledger_file().write_text("not a database, but precious")
    result = keepwarm(*command.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert "ledger.db cannot be used" in result.stderr
    assert ledger_file().read_text() == "not a database, but precious"


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--since", "01/02/2026"], "year first"),
        (["--since", "7"], "such as 7d"),
        (["--since", "2999-01-01"], "in the future"),
        (["--json", "--csv"], "only one of"),
    ],
)
def test_wrong_usage_says_what_is_accepted(flags, named):
    result = keepwarm("report", *flags)
    assert result.exit_code == 2
    assert named in result.stderr


def test_since_counts_from_the_very_moment():
    now = time.time()
    record(call(now - 3 * DAY), call(now - 7300), call(now - 7100))
    assert [reported("--since", since)["requests"] for since in ("2h", "2d", "1w")] == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "hours_ago"),
    [("90 min", 1.5), (" Today", 12), ("yesterday", 36), ("2026-03-10 09:30", 2.5)],
)
def test_moments_as_people_type_them(text, hours_ago):
    assert parse_moment(text, NOON) == NOON - hours_ago * 3600


def test_rounding_hides_no_miss():
    assert [percent(share) for share in (None, 0.994, 0.999, 1)] == ["-", "99%", ">99%", "100%"]
