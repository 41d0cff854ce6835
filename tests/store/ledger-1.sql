-- A made-up ledger in version 1 of the format. Never edit it: every release must still read it.
PRAGMA application_id = 1263556434;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE budgets (scope TEXT PRIMARY KEY, spent INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "budgets" VALUES('day 2026-03-10 ',30000000000);
INSERT INTO "budgets" VALUES('session old',30000000000);
CREATE TABLE calls ( id INTEGER PRIMARY KEY, at REAL NOT NULL, day TEXT NOT NULL, process TEXT NOT
  NULL, session TEXT NOT NULL, conversation TEXT NOT NULL, payer TEXT NOT NULL, agent TEXT NOT NULL,
  route TEXT NOT NULL, upstream TEXT NOT NULL, model TEXT NOT NULL, tier TEXT NOT NULL, role TEXT
  NOT NULL, outcome TEXT NOT NULL, status INTEGER, duration_s REAL, gap_s REAL, age_s REAL,
  prompt_tokens INTEGER, reusable_tokens INTEGER, cached_tokens INTEGER, written_tokens INTEGER,
  output_tokens INTEGER, cost INTEGER, estimated INTEGER NOT NULL, notional INTEGER NOT NULL, saved
  INTEGER NOT NULL, unverified INTEGER NOT NULL, cause TEXT NOT NULL, detail TEXT NOT NULL, extra
  INTEGER NOT NULL );
INSERT INTO "calls" VALUES(1,1773144000.0,'2026-03-10','p','old','c-old','','pi','kimi','https://api.moonshot.ai','kimi-k3','5m','main','miss',NULL,NULL,NULL,NULL,100000,NULL,0,NULL,NULL,300000000000,0,0,0,0,'first_request','',0);
INSERT INTO "calls" VALUES(2,1773144280.0,'2026-03-10','p','old','c-old','','pi','kimi','https://api.moonshot.ai','kimi-k3','5m','probe','hit',NULL,NULL,NULL,NULL,100000,NULL,100000,NULL,NULL,30000000000,0,0,0,0,'','',0);
INSERT INTO "calls" VALUES(3,1773144400.0,'2026-03-10','p','old','c-old','','pi','kimi','https://api.moonshot.ai','kimi-k3','5m','main','hit',NULL,NULL,NULL,NULL,100000,NULL,100000,NULL,NULL,30000000000,0,0,270000000000,0,'','',0);
INSERT INTO "calls" VALUES(4,1773144500.0,'2026-03-10','p','old','c-old','','pi','kimi','https://api.moonshot.ai','kimi-k3','5m','main','miss',NULL,NULL,NULL,NULL,100000,NULL,0,NULL,NULL,300000000000,0,0,0,0,'tools_changed','tool 2 was added',270000000000);
CREATE TABLE lessons ( id INTEGER PRIMARY KEY AUTOINCREMENT, process TEXT NOT NULL, topic TEXT NOT
  NULL, lesson TEXT NOT NULL );
INSERT INTO "lessons" VALUES(1,'p','survival https://api.moonshot.ai kimi-k3 5m','{"type":"survival","cache":["https://api.moonshot.ai","kimi-k3","5m"],"age_s":280,"hit":true}');
INSERT INTO "lessons" VALUES(2,'p','lifetime https://api.moonshot.ai kimi-k3 5m','{"type":"lifetime","cache":["https://api.moonshot.ai","kimi-k3","5m"],"lifetime_s":310}');
CREATE TABLE session_days ( session TEXT NOT NULL, day TEXT NOT NULL, requests INTEGER NOT NULL,
  request_hits INTEGER NOT NULL, rescues INTEGER NOT NULL, unpriced INTEGER NOT NULL, not_inspected
  INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL, cached_tokens INTEGER NOT NULL, bill INTEGER NOT
  NULL, extra INTEGER NOT NULL, saved INTEGER NOT NULL, unverified INTEGER NOT NULL, probes INTEGER
  NOT NULL, probe_hits INTEGER NOT NULL, probe_misses INTEGER NOT NULL, probe_tokens INTEGER NOT
  NULL, spent INTEGER NOT NULL, spent_estimated INTEGER NOT NULL, PRIMARY KEY (session, day) )
  WITHOUT ROWID;
INSERT INTO "session_days" VALUES('old','2026-03-10',3,1,1,0,0,300000,100000,630000000000,270000000000,270000000000,0,1,1,0,100000,30000000000,0);
CREATE TABLE sessions ( session TEXT PRIMARY KEY, agent TEXT NOT NULL, model TEXT NOT NULL, notional
  INTEGER NOT NULL, first_day TEXT NOT NULL, last_at REAL NOT NULL, requests INTEGER NOT NULL,
  request_hits INTEGER NOT NULL, rescues INTEGER NOT NULL, unpriced INTEGER NOT NULL, not_inspected
  INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL, cached_tokens INTEGER NOT NULL, bill INTEGER NOT
  NULL, extra INTEGER NOT NULL, saved INTEGER NOT NULL, unverified INTEGER NOT NULL, probes INTEGER
  NOT NULL, probe_hits INTEGER NOT NULL, probe_misses INTEGER NOT NULL, probe_tokens INTEGER NOT
  NULL, spent INTEGER NOT NULL, spent_estimated INTEGER NOT NULL ) WITHOUT ROWID;
INSERT INTO "sessions" VALUES('old','pi','kimi-k3',0,'2026-03-10',1773144500.0,3,1,1,0,0,300000,100000,630000000000,270000000000,270000000000,0,1,1,0,100000,30000000000,0);
CREATE TABLE totals ( day TEXT NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL, notional INTEGER
  NOT NULL, cause TEXT NOT NULL, requests INTEGER NOT NULL, request_hits INTEGER NOT NULL, rescues
  INTEGER NOT NULL, unpriced INTEGER NOT NULL, not_inspected INTEGER NOT NULL, prompt_tokens INTEGER
  NOT NULL, cached_tokens INTEGER NOT NULL, bill INTEGER NOT NULL, extra INTEGER NOT NULL, saved
  INTEGER NOT NULL, unverified INTEGER NOT NULL, probes INTEGER NOT NULL, probe_hits INTEGER NOT
  NULL, probe_misses INTEGER NOT NULL, probe_tokens INTEGER NOT NULL, spent INTEGER NOT NULL,
  spent_estimated INTEGER NOT NULL, PRIMARY KEY (day, agent, model, notional, cause) ) WITHOUT
  ROWID;
INSERT INTO "totals" VALUES('2026-03-10','pi','kimi-k3',0,'',1,1,1,0,0,100000,100000,30000000000,0,270000000000,0,1,1,0,100000,30000000000,0);
INSERT INTO "totals" VALUES('2026-03-10','pi','kimi-k3',0,'first_request',1,0,0,0,0,100000,0,300000000000,0,0,0,0,0,0,0,0,0);
INSERT INTO "totals" VALUES('2026-03-10','pi','kimi-k3',0,'tools_changed',1,0,0,0,0,100000,0,300000000000,270000000000,0,0,0,0,0,0,0,0);
CREATE INDEX calls_by_time ON calls (at);
CREATE INDEX calls_by_conversation ON calls (conversation);
CREATE INDEX calls_with_detail ON calls (at) WHERE cause <> '' AND detail <> '';
CREATE INDEX sessions_by_time ON sessions (last_at, first_day);
CREATE INDEX sessions_by_net ON sessions (saved - spent, first_day, saved, spent) WHERE saved <>
  spent;
CREATE INDEX lessons_by_topic ON lessons (topic, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('lessons',2);
COMMIT;
