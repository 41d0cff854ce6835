import sqlite3
import time
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keepwarm.engine.entries import Entry, Use
from keepwarm.engine.reasons import Reason
from keepwarm.engine.settings import Settings
from keepwarm.learning.knowledge import LESSONS_KEPT
from keepwarm.learning.lessons import CacheId, EntryUse, MeasuredRenewal
from keepwarm.store.database import LedgerError
from keepwarm.store.files import ledger_file
from keepwarm.store.ledger import Ledger
from keepwarm.store.rows import row_of
from tests.support.systems import windows_lacks
from tests.support.timeline import timeline

CACHE = CacheId("https://up", "m")


def a_probe():
    line = timeline()
    line.request()
    line.until(300)
    return row_of(line.probes[0], at=1e9, process="p")


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(1, 400), st.none() | st.integers(0, 400)), max_size=12))
def test_reservations_never_pass_a_cap_and_the_totals_equal_the_rows(tmp_path_factory, probes):
    template, limits, spent = a_probe(), Settings(cap=1000, dailycap=0), 0
    with Ledger(tmp_path_factory.mktemp("ledger") / "ledger.db") as ledger:
        for price, cost in probes:
            reserved = template._replace(cost=price)
            row_id = ledger.reserve(reserved, limits)
            assert isinstance(row_id, Reason) == (spent + price > 1000)
            if not isinstance(row_id, Reason):
                ledger.settle(
                    row_id, reserved, None if cost is None else reserved._replace(cost=cost)
                )
                spent += cost or 0
        with ledger.database.reading() as db:
            sums = "SELECT (SELECT total(cost) FROM calls), (SELECT total(spent) FROM totals)"
            assert db.execute(sums).fetchone() == (spent, spent)


def test_a_reset_lifts_the_sessions_cap_and_never_the_daily_one():
    probe = a_probe()
    limits = Settings(cap=probe.cost, dailycap=2 * probe.cost)
    with Ledger() as ledger:
        answers = []
        for _ in range(3):
            answers += [ledger.reserve(probe, limits), ledger.reserve(probe, limits)]
            ledger.reset_cap(probe.session)
        tomorrow = ledger.reserve(probe._replace(day="2100-01-01"), limits)
    shown = [getattr(answer, "why", "sent") for answer in (*answers, tomorrow)]
    assert shown == ["sent", "cap", "sent", "cap", "dailycap", "dailycap", "sent"]


def test_many_lessons_of_one_kind_never_push_out_those_of_another():
    verdict = MeasuredRenewal(CACHE, renews=False)
    with Ledger() as ledger:
        ledger.remember(
            [verdict, *(EntryUse(CACHE, n, True) for n in range(LESSONS_KEPT + 5))], "a"
        )
        lessons, bookmark = ledger.recall()
        assert (lessons[:2], len(lessons)) == (
            [verdict, EntryUse(CACHE, 5, True)],
            LESSONS_KEPT + 1,
        )
        assert ledger.recall(not_from="a") == ledger.recall(bookmark) == ([], bookmark)


@windows_lacks("file modes")
def test_the_ledger_is_private():
    with Ledger():
        assert ledger_file().stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("statement", "named"),
    [("PRAGMA user_version = 99", "newer keepwarm"), ("PRAGMA application_id = 1", "another")],
)
def test_a_ledger_that_is_not_ours_to_write_is_left_alone(statement, named):
    with Ledger():
        pass
    with closing(sqlite3.connect(ledger_file())) as db:
        db.execute(statement)
    before = ledger_file().read_bytes()
    with pytest.raises(LedgerError, match=named):
        Ledger()
    assert ledger_file().read_bytes() == before


def test_a_bookmark_from_a_replaced_ledger_hides_no_lesson():
    lesson = EntryUse(CacheId("https://up", "m"), 200, True)
    with Ledger() as ledger:
        ledger.remember([lesson])
        assert ledger.recall(after=500) == ([lesson], 1)


@pytest.mark.parametrize("second_writer", ["one", "two"])
@pytest.mark.parametrize("kept_s", [(604_800, 3600), (3600, 604_800)])
def test_an_entrys_later_use_counts_however_long_each_was_to_be_kept(second_writer, kept_s):
    now, ledger = time.time(), Ledger(ledger_file())
    first, later = (Entry(1, 0, 7, 3, 900, b"", "5m", now + n, kept_s[n]) for n in (0, 1))
    with ledger:
        ledger.share([first], [], "one")
        ledger.share([later], [], second_writer)
        ledger.share([first], [], "slow")
        for reader in ("new", "slow"):
            [entry], _ = ledger.shared(0, reader)
            assert (entry.at, entry.kept_s, entry.unprobed) == (now + 1, kept_s[1], later.real)


def test_a_request_that_is_shared_after_a_later_probe_still_moves_the_unprobed_clock():
    now = time.time()
    requested = Entry(1, 0, 7, 3, 900, b"", "5m", now, 3600)
    probed = Entry(1, 0, 7, 3, 900, b"", "5m", now + 5, 3600, "mine", Use("5m", now - 280))
    with Ledger(ledger_file()) as ledger:
        ledger.share([probed], [], "one")
        ledger.share([requested], [], "two")
        [entry], _ = ledger.shared(0, "new")
    assert (entry.real.at, entry.unprobed.at) == (now + 5, now)
