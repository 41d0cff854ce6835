import re
import time
from random import Random
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.learning.lessons import CacheId, EntryUse
from keepwarm.money import DOLLAR
from keepwarm.report import drawings
from keepwarm.report.page import ledger_view
from keepwarm.store.files import ledger_file
from keepwarm.store.ledger import Ledger
from keepwarm.store.reading import Group
from keepwarm.store.rows import Sums, day_of
from tests.support.ledger import HOSTILE, call, keepwarm, miss, probe, record

DAY = 86400
# leather warns of any point that lies outside its chart.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_the_page_is_one_file_in_which_names_stay_text(tmp_path):
    names = dict.fromkeys(("session", "agent", "model", "route"), HOSTILE)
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


def test_the_timeline_is_of_the_last_rescued_sessions_main_conversation():
    now = time.time()
    own = [miss(now - 900), probe(now - 620), call(now - 500, saved="0.27")]
    record(*own, call(now - 400, role="subagent", conversation="sub"), call(now, session="later"))
    assert ledger_view(None)["calls"] == own
    assert [row.at for row in ledger_view(None, "later")["calls"]] == [now]
    assert ledger_view(None, "unknown")["calls"] == []


def test_a_curve_shows_the_stated_lifetime_or_else_what_was_learned():
    plan = CacheId("https://api.kimi.com/coding", "k3")
    record(call(), call(route="plan", **plan._asdict()), call(model="unheard-of", tier=""))
    with Ledger() as ledger:
        ages_s = Random(1).sample(range(500, 1000, 10), 50)
        ledger.remember(EntryUse(plan, age_s, age_s < 750) for age_s in ages_s)

    stated, learned = (curve for curve, _ in ledger_view(None)["curves"])
    assert (stated.route, stated.uses, stated.belief.median_s) == ("kimi", 0, 300)
    assert (learned.route, learned.uses) == ("plan", 50)
    assert learned.belief.alive(650) > 0.8 > 0.2 > learned.belief.alive(850)

    keepwarm("set", "route.kimi.lifetime=20m")
    assert ledger_view(None)["curves"][0][0].belief.median_s == 1200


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
    assert 7 <= len(re.findall("[ML]", line.get("d"))) <= 62
    assert 3 <= len(shapes(svg, "text")) <= 12


@pytest.mark.parametrize("span_s", [0, 50, 3000, 20 * 3600, 2 * DAY, 40 * DAY])
@pytest.mark.parametrize("cost", [None, "0.000004", "12"])
def test_any_conversation_gives_a_readable_timeline(span_s, cost):
    svg = drawings.timeline([miss(1.8e9, cost=cost), probe(1.8e9 + span_s, cost=cost)])
    assert [dot.get("fill") for dot in shapes(svg, "circle")] == ["var(--cold)", "var(--other)"]
    labels = [label.text for label in shapes(svg, "text")]
    assert 4 <= len(set(labels)) == len(labels) <= 13
