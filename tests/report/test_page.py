import re
import time
from random import Random
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup

from keepwarm.learning.lessons import CacheId, EntryUse
from keepwarm.money import DOLLAR
from keepwarm.report import drawings
from keepwarm.report.page import fill, page_contents
from keepwarm.store.files import ledger_file
from keepwarm.store.ledger import Ledger
from keepwarm.store.reading import Group, midnight_before
from keepwarm.store.rows import Sums, added, day_of, sums_of
from tests.support.ledger import HOSTILE, call, keepwarm, miss, probe, record

DAY = 86400
# leather warns of any point that lies outside its chart.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_the_page_is_one_file_in_which_names_stay_text(tmp_path):
    names = dict.fromkeys(("session", "agent", "model", "route", "project", "payer_name"), HOSTILE)
    record(miss(None, "model_changed", detail=HOSTILE, **names), call(saved="1", **names))
    with Ledger() as ledger:
        ledger.remember([EntryUse(CacheId("https://api.moonshot.ai", HOSTILE, "5m"), 99, True)])
    assert keepwarm("report", "--html", tmp_path / "page.html").exit_code == 0

    page = (tmp_path / "page.html").read_text()
    assert page.count('class="chart"') == 3
    assert "&lt;script&gt;alert(1)&lt;/script&gt;&#34;&#39;[red]x[/red]{{7*7}}" in page
    assert "<script" not in page
    assert "\x1b" not in page
    assert re.findall(r"(?:src|href)=\"(.*?)\"|url\(|@import", page) == ["data:,"]


def test_an_empty_ledger_says_how_to_fill_it():
    page = keepwarm("report", "--html", "-").stdout
    assert "No requests yet" in page
    assert "<svg" not in page


def test_the_page_never_replaces_the_ledger_and_a_missing_folder_is_named(tmp_path):
    record(call())
    assert "is the ledger itself" in keepwarm("report", "--html", ledger_file()).stderr
    result = keepwarm("report", "--html", tmp_path / "absent" / "page.html")
    assert (result.exit_code, "No such file" in result.stderr) == (1, True)


def test_the_last_rescued_session_is_open_with_every_call_of_every_conversation():
    now = time.time()
    own = [
        miss(now - 3 * DAY),
        probe(now - 3 * DAY + 280),
        call(now - 3 * DAY + 500, role="side", conversation="", saved="0.27"),
        miss(now - 900, conversation="resumed", process="another"),
        call(now - 400, role="subagent", conversation="sub"),
    ]
    record(*own, call(now, session="later"))
    assert page_contents(None)["opened"]["calls"] == own
    assert [row.at for row in page_contents(None, "later")["opened"]["calls"]] == [now]
    assert page_contents(None, "unknown")["opened"] is None

    for since in (now - DAY, now - 100):
        opened = page_contents(since, "s")["opened"]
        assert opened["calls"] == own
        assert opened["share"] == added(sums_of(row) for row in own if row.at >= since)


def test_the_pages_of_a_long_session_show_each_call_once_and_add_up_even_after_pruning():
    start = time.time() - 3000
    rows = [probe(start + n) if n % 3 else call(start + n, saved="0.1") for n in range(700)]
    record(miss(start - 200 * DAY), *rows)
    keepwarm("prune")
    pages = [page_contents(None, "s", number)["opened"] for number in (3, 2, 1)]
    assert [row for page in pages for row in page["calls"]] == rows
    for page in pages:
        parts = [page["earlier"], *map(sums_of, page["calls"]), page["later"]]
        assert added(parts) == page["session"].sums
    assert pages[0]["earlier"].requests == 1


def test_a_curve_shows_the_stated_lifetime_or_else_what_was_learned():
    plan = CacheId("https://api.kimi.com/coding", "k3")
    record(call(), call(route="plan", **plan._asdict()), call(model="unheard-of", tier=""))
    with Ledger() as ledger:
        ages_s = Random(1).sample(range(500, 1000, 10), 50)
        ledger.remember(EntryUse(plan, age_s, age_s < 750) for age_s in ages_s)

    stated, learned = (curve for curve, _ in page_contents(None)["curves"])
    assert (stated.route, stated.uses, stated.belief.median_s) == ("kimi", 0, 300)
    assert (learned.route, learned.uses) == ("plan", 50)
    assert learned.belief.alive(650) > 0.8 > 0.2 > learned.belief.alive(850)

    keepwarm("set", "route.kimi.lifetime=20m")
    assert page_contents(None)["curves"][0][0].belief.median_s == 1200


def test_a_lifetime_that_only_the_proxy_was_given_is_shown_as_stated():
    keepwarm("set", "route.kimi.lifetime=20m")
    record(call(), call(stated_s=420), call(route="own", model="unheard-of", stated_s=90))
    page = keepwarm("report", "--html", "-").stdout
    assert re.findall(r"<strong>(.*?), as stated", page) == ["7m", "1m30s"]


@pytest.mark.parametrize(
    ("credit", "card"),
    [
        ({"saved": "0.27"}, "$0.27 by 1 rescue, verified"),
        ({"saved": "0.27", "basis": "documented"}, "$0.27 by 1 rescue, on a documented lifetime"),
        ({"saved": "0.27", "basis": "estimated"}, "$0.27 by 1 rescue, estimated"),
        ({"saved": "0.27", "notional": True}, "Saved*$0.27 by 1 rescue, notional"),
        ({"unverified": "0.27"}, "$0.00 by 1 rescue $0.27 unverified, not in net"),
        ({"unverified": "0.27", "notional": True}, "$0.00 by 1 rescue $0.27 notional and"),
        ({"saved": "0.27", "price_assumed": True}, "Saved†$0.27 by 1 rescue"),
    ],
)
def test_the_card_gives_a_credit_with_its_kind(credit, card):
    record(call(**credit))
    assert card in Markup(keepwarm("report", "--html", "-").stdout).striptags()


def table_of(page, by):
    section = re.search(f'<section id="by-{by}">(.*?)</section>', page, re.DOTALL)
    return section and re.findall(r'<tr data-key="(.*?)"', section[1])


def test_every_row_can_be_reached_and_by_picks_one_table(monkeypatch):
    monkeypatch.setattr("keepwarm.report.page._MOST_ROWS", 20)
    record(*(call(time.time() - n * DAY, session=f"s{n}", payer_name="ann") for n in range(30)))
    page = keepwarm("report", "--html", "-").stdout
    assert table_of(page, "session") == [f"s{n}" for n in range(20)]
    assert table_of(page, "payer") == ["ann"]
    assert "<code>keepwarm report --by day --html FILE</code> has them all" in page

    page = keepwarm("report", "--html", "-", "--by", "day").stdout
    assert (len(table_of(page, "day")), table_of(page, "session")) == (30, None)


def test_today_is_drawn_by_the_hour_and_an_older_session_had_no_calls_in_it():
    today = midnight_before(time.time())
    record(probe(today - DAY, session="old"), probe(today + 1), call(today + 7300, saved="0.27"))
    contents = page_contents(today, "old")
    labels = [label.text for label in shapes(contents["net_chart"], "text")]
    assert [label for label in labels if "$" not in label] == ["00:00", "01:00", "02:00"]
    assert "ending at +$0.24" in contents["net_chart"]
    page = fill("report.html", live=False, **contents)
    assert "had no calls in this period" in page
    assert "No probe was sent" not in page


def test_broken_settings_are_named_above_a_whole_report(home):
    record(call())
    (home / "settings.toml").write_text("not TOML")
    page = keepwarm("report", "--html", "-").stdout
    assert page.index("settings.toml") < page.index("for 1 request")


AMOUNTS = st.integers(0, 10**6) | st.integers(0, 100_000 * DOLLAR)


def shapes(svg, tag):
    return list(ElementTree.fromstring(svg).find("svg").iterfind(f".//g[@class]/{tag}"))


@given(st.dictionaries(st.integers(0, 900), st.tuples(AMOUNTS, AMOUNTS), min_size=1, max_size=4))
def test_any_days_give_a_readable_chart(amounts):
    days = [
        Group(day_of(1.8e9 + n * DAY), Sums(saved=saved, spent=spent), Sums())
        for n, (saved, spent) in sorted(amounts.items())
    ]
    svg = drawings.net_over_time(days)
    *bars, line = shapes(svg, "path")
    assert len(bars) <= len([day for day in days if day.sums.net])
    assert 1 <= len(re.findall("[ML]", line.get("d"))) <= 62
    assert 3 <= len(shapes(svg, "text")) <= 12


@pytest.mark.parametrize("span_s", [0, 50, 3000, 20 * 3600, 2 * DAY, 40 * DAY])
@pytest.mark.parametrize("cost", [None, "0.000004", "12"])
def test_any_conversation_gives_a_readable_timeline(span_s, cost):
    svg = drawings.timeline([miss(1.8e9, cost=cost), probe(1.8e9 + span_s, cost=cost)])
    assert [dot.get("fill") for dot in shapes(svg, "circle")] == ["var(--cold)", "var(--other)"]
    labels = [label.text for label in shapes(svg, "text")]
    assert 4 <= len(set(labels)) == len(labels) <= 13


def test_a_command_in_a_message_is_shown_as_code():
    record(call(saved="0.27", price_assumed=True))
    assert "Try <code>keepwarm prices update</code>." in keepwarm("report", "--html", "-").stdout
