"""When keepwarm has probed, for those who read other records of the same conversations."""

from collections import defaultdict
from contextlib import closing
from pathlib import Path

from keepwarm.engine.calls import Role
from keepwarm.store.database import Database


def probe_times(ledger: Path) -> dict[str, list[float]]:
    """For each model, in order. A ledger that does not exist is not created."""
    times: defaultdict[str, list[float]] = defaultdict(list)
    if ledger.exists():
        with closing(Database(ledger)) as database, database.reading() as db:
            query = "SELECT model, at FROM calls WHERE role = ? ORDER BY at"
            for model, at in db.execute(query, (Role.PROBE.value,)):
                times[model].append(at)
    return dict(times)
