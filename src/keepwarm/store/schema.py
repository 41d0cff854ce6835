"""The ledger's tables, as numbered migrations. A released migration is never edited.

Money columns hold picodollars, times are Unix seconds, and a day is the local date.
"""

APPLICATION_ID = 0x4B505752

_SUMS_1 = """requests INTEGER NOT NULL,
            request_hits INTEGER NOT NULL,
            rescues INTEGER NOT NULL,
            unpriced INTEGER NOT NULL,
            not_inspected INTEGER NOT NULL,
            prompt_tokens INTEGER NOT NULL,
            cached_tokens INTEGER NOT NULL,
            bill INTEGER NOT NULL,
            extra INTEGER NOT NULL,
            saved INTEGER NOT NULL,
            unverified INTEGER NOT NULL,
            probes INTEGER NOT NULL,
            probe_hits INTEGER NOT NULL,
            probe_misses INTEGER NOT NULL,
            probe_tokens INTEGER NOT NULL,
            spent INTEGER NOT NULL,
            spent_estimated INTEGER NOT NULL"""

_SUMS_2 = ("documented", "saved_estimated", "saved_assumed", "assumed", "rescued_tokens")

LABELS = ("payer", "payer_name", "culprit", "cause", "agent")
"""The columns by which `label_totals` sums the calls that have a payer or a culprit."""
_LABEL_COLUMNS = ",".join(f"{label} TEXT NOT NULL DEFAULT ''" for label in LABELS)

# Version 2's sums in SQL, for the calls that a gateway made before there were totals by payer.
_PAYERS_SO_FAR = """INSERT INTO label_totals (
        day, notional, payer, requests, request_hits, rescues, unpriced, not_inspected,
        prompt_tokens, cached_tokens, bill, extra, saved, unverified, probes, probe_hits,
        probe_misses, probe_tokens, spent, spent_estimated, documented, saved_estimated,
        saved_assumed, assumed, rescued_tokens
    ) SELECT
        day, notional, payer, sum(request), sum(request AND outcome = 'hit'),
        sum(request AND saved + unverified > 0),
        sum(request AND cost IS NULL AND prompt_tokens IS NOT NULL), sum(role = 'not inspected'),
        sum(request * tokens * (cached_tokens IS NOT NULL)),
        sum(request * ifnull(cached_tokens, 0)), sum(request * paid), sum(request * extra),
        sum(request * saved), sum(request * unverified), sum(probe), sum(probe AND outcome = 'hit'),
        sum(probe AND outcome = 'miss'), sum(probe * tokens), sum(probe * paid),
        sum(probe * paid * estimated), sum(request * saved * (basis = 'documented')),
        sum(request * saved * (basis = 'estimated')), sum(request * saved * price_assumed),
        sum(paid * price_assumed), sum(request * rescued_tokens)
    FROM (
        SELECT *, role = 'probe' AS probe, role <> 'probe' AS request, ifnull(cost, 0) AS paid,
            ifnull(prompt_tokens, 0) AS tokens
        FROM calls WHERE payer <> ''
    ) GROUP BY day, notional, payer"""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE calls (
            id INTEGER PRIMARY KEY,
            at REAL NOT NULL,
            day TEXT NOT NULL,
            process TEXT NOT NULL,
            session TEXT NOT NULL,
            conversation TEXT NOT NULL,
            payer TEXT NOT NULL,
            agent TEXT NOT NULL,
            route TEXT NOT NULL,
            upstream TEXT NOT NULL,
            model TEXT NOT NULL,
            tier TEXT NOT NULL,
            role TEXT NOT NULL,
            outcome TEXT NOT NULL,
            status INTEGER,
            duration_s REAL,
            gap_s REAL,
            age_s REAL,
            prompt_tokens INTEGER,
            reusable_tokens INTEGER,
            cached_tokens INTEGER,
            written_tokens INTEGER,
            output_tokens INTEGER,
            cost INTEGER,
            estimated INTEGER NOT NULL,
            notional INTEGER NOT NULL,
            saved INTEGER NOT NULL,
            unverified INTEGER NOT NULL,
            cause TEXT NOT NULL,
            detail TEXT NOT NULL,
            extra INTEGER NOT NULL
        )""",
        "CREATE INDEX calls_by_time ON calls (at)",
        "CREATE INDEX calls_by_conversation ON calls (conversation)",
        "CREATE INDEX calls_with_detail ON calls (at) WHERE cause <> '' AND detail <> ''",
        # The next three are kept in step with `calls`, so that reports are quick and pruning
        # changes no total. There may be as many sessions as calls, so they are summed apart.
        f"""CREATE TABLE totals (
            day TEXT NOT NULL,
            agent TEXT NOT NULL,
            model TEXT NOT NULL,
            notional INTEGER NOT NULL,
            cause TEXT NOT NULL,
            {_SUMS_1},
            PRIMARY KEY (day, agent, model, notional, cause)
        ) WITHOUT ROWID""",
        f"""CREATE TABLE session_days (
            session TEXT NOT NULL,
            day TEXT NOT NULL,
            {_SUMS_1},
            PRIMARY KEY (session, day)
        ) WITHOUT ROWID""",
        f"""CREATE TABLE sessions (
            session TEXT PRIMARY KEY,
            agent TEXT NOT NULL,
            model TEXT NOT NULL,
            notional INTEGER NOT NULL,
            first_day TEXT NOT NULL,
            last_at REAL NOT NULL,
            {_SUMS_1}
        ) WITHOUT ROWID""",
        "CREATE INDEX sessions_by_time ON sessions (last_at, first_day)",
        "CREATE INDEX sessions_by_net ON sessions (saved - spent, first_day, saved, spent)"
        " WHERE saved <> spent",
        # What counts against `cap` and `dailycap`. Unlike a total, a session's can be reset.
        "CREATE TABLE budgets (scope TEXT PRIMARY KEY, spent INTEGER NOT NULL) WITHOUT ROWID",
        """CREATE TABLE lessons (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            process TEXT NOT NULL,
            topic TEXT NOT NULL,
            lesson TEXT NOT NULL
        )""",
        "CREATE INDEX lessons_by_topic ON lessons (topic, id)",
    ),
    (
        "ALTER TABLE calls ADD project TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE calls ADD first_token_s REAL",
        "ALTER TABLE calls ADD basis TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE calls ADD price_assumed INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE calls ADD stated_s REAL",
        "ALTER TABLE calls ADD rescued_tokens INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE calls ADD probed_by TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX calls_by_session ON calls (session, at)",
        "CREATE INDEX calls_by_prober ON calls (probed_by) WHERE probed_by <> ''",
        "CREATE INDEX probes_in_flight ON calls (at) WHERE role = 'probe' AND duration_s IS NULL",
        # A primary key cannot be altered, so the table is made anew.
        "ALTER TABLE totals RENAME TO totals_1",
        f"""CREATE TABLE totals (
            day TEXT NOT NULL,
            agent TEXT NOT NULL,
            model TEXT NOT NULL,
            notional INTEGER NOT NULL,
            cause TEXT NOT NULL,
            {_SUMS_1},
            project TEXT NOT NULL DEFAULT '',
            PRIMARY KEY (day, agent, model, notional, cause, project)
        ) WITHOUT ROWID""",
        "INSERT INTO totals SELECT *, '' FROM totals_1",
        "DROP TABLE totals_1",
        *(
            f"ALTER TABLE {table} ADD {column} INTEGER NOT NULL DEFAULT 0"
            for table in ("totals", "session_days", "sessions")
            for column in _SUMS_2
        ),
        "ALTER TABLE sessions ADD project TEXT NOT NULL DEFAULT ''",
        # Unknown for an older session whose first calls were pruned.
        "ALTER TABLE sessions ADD first_at REAL",
        """UPDATE sessions SET first_at = (
            SELECT min(at) FROM calls WHERE session = sessions.session AND day = first_day
        )""",
        # The shadow cache, as keyed hashes. A process finds what is new by the id.
        """CREATE TABLE shadow (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            key INTEGER NOT NULL UNIQUE,
            process TEXT NOT NULL,
            expires REAL NOT NULL,
            entry BLOB NOT NULL
        )""",
        "CREATE INDEX shadow_by_expiry ON shadow (expires)",
    ),
    (
        "CREATE TABLE format (version INTEGER NOT NULL)",
        "ALTER TABLE calls ADD culprit TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE calls ADD payer_name TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE calls ADD stopped_by TEXT NOT NULL DEFAULT ''",
        """CREATE TABLE unsent_runs (
            process TEXT NOT NULL,
            session TEXT NOT NULL,
            conversation TEXT NOT NULL,
            turn INTEGER NOT NULL,
            payer TEXT NOT NULL,
            stopped_by TEXT NOT NULL,
            at REAL NOT NULL,
            first_at REAL NOT NULL,
            idle_s REAL NOT NULL,
            cadence_s REAL NOT NULL,
            probes REAL NOT NULL,
            probe_price INTEGER NOT NULL,
            session_spent INTEGER NOT NULL,
            cap INTEGER NOT NULL,
            dailycap INTEGER NOT NULL,
            maxidle_s REAL NOT NULL,
            PRIMARY KEY (conversation, turn)
        )""",
        "CREATE INDEX unsent_runs_by_time ON unsent_runs (at)",
        # Only calls that have a label are summed here. The others, and those that an earlier
        # release writes, are what is left of `totals`.
        f"""CREATE TABLE label_totals (
            day TEXT NOT NULL,
            notional INTEGER NOT NULL,
            {_LABEL_COLUMNS},
            {_SUMS_1},
            {"".join(f"{column} INTEGER NOT NULL," for column in _SUMS_2)}
            PRIMARY KEY (day, notional, {",".join(LABELS)})
        ) WITHOUT ROWID""",
        _PAYERS_SO_FAR,
    ),
    (
        "DROP TABLE format",
        "DROP TABLE unsent_runs",
        "ALTER TABLE calls ADD hold_s REAL",
        "CREATE INDEX calls_after_limits ON calls (at) WHERE stopped_by <> ''",
    ),
)
