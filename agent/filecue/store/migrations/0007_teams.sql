-- The board of deadlines, schedules, messages and the audit trail.

-- `name` now has the names of all members of a set, with a slash between them.
ALTER TABLE arrivals ADD COLUMN path BLOB;
ALTER TABLE arrivals ADD COLUMN size INTEGER;
ALTER TABLE arrivals ADD COLUMN run INTEGER;
ALTER TABLE arrivals ADD COLUMN late_for REAL;   -- the missed deadline that it belongs to; it then counts for no other
UPDATE arrivals SET path = name;

-- What became of each deadline that has passed.
CREATE TABLE verdicts (
    monitor    TEXT NOT NULL,
    deadline   REAL NOT NULL,
    since      REAL NOT NULL,                    -- a file counts for it if it became ready after this
    expected   BLOB NOT NULL,
    wanted     INTEGER NOT NULL,
    files      INTEGER NOT NULL,                 -- how many of those have come
    size       INTEGER,
    ready      REAL,                             -- this and the next two are of the last of them
    path       BLOB,
    run        INTEGER,
    done_by    REAL,
    is_overdue INTEGER,                          -- NULL until `done_by` has been judged
    PRIMARY KEY (monitor, deadline)
) WITHOUT ROWID;
CREATE INDEX verdicts_pending ON verdicts (monitor, done_by) WHERE done_by IS NOT NULL AND is_overdue IS NULL;

-- Up to when each chain's schedule has been served.
CREATE TABLE starts (chain TEXT PRIMARY KEY, schedule TEXT NOT NULL, judged REAL NOT NULL) WITHOUT ROWID;

-- Messages that have yet to be sent.
CREATE TABLE outbox (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    notifier TEXT NOT NULL,
    kind     TEXT NOT NULL,                      -- of problem, or ''
    created  REAL NOT NULL,
    about    TEXT NOT NULL,                      -- the monitor or chain
    title    TEXT NOT NULL,
    body     TEXT NOT NULL,
    error    TEXT                                -- why the last try failed, on the oldest message of that try
);
CREATE INDEX outbox_in_order ON outbox (notifier, kind, seq);

CREATE TABLE audit (
    seq       INTEGER PRIMARY KEY AUTOINCREMENT,
    time      REAL NOT NULL,
    who       TEXT NOT NULL,
    action    TEXT NOT NULL,
    target    TEXT NOT NULL,
    detail    TEXT,
    reason    TEXT,
    is_logged INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX audit_to_log ON audit (seq) WHERE NOT is_logged;

ALTER TABLE paused ADD COLUMN until REAL;
ALTER TABLE skips ADD COLUMN until REAL;
ALTER TABLE problems ADD COLUMN detail TEXT NOT NULL DEFAULT '';
CREATE INDEX runs_failed ON runs (source) WHERE status = 'failed';
