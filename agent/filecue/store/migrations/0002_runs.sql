-- The agent's queue and history. Times are seconds since the epoch.

CREATE TABLE runs (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    id       TEXT NOT NULL UNIQUE,
    source   TEXT NOT NULL,                -- the monitor or inbox, or ''
    chain    TEXT NOT NULL,
    route    TEXT,
    cause    TEXT NOT NULL,
    status   TEXT NOT NULL CHECK (status IN ('queued', 'running', 'succeeded', 'failed', 'vanished', 'cancelled')),
    created  REAL NOT NULL,
    started  REAL,
    finished REAL CHECK ((finished IS NULL) = (status IN ('queued', 'running'))),
    due      REAL NOT NULL,                -- a queued run waits until then; 0 once it may start
    room     INTEGER NOT NULL,             -- how many more files its batch takes
    waiting  TEXT,
    cancel   INTEGER NOT NULL,
    cursor   TEXT NOT NULL,
    params   TEXT NOT NULL,
    origin   TEXT
);
CREATE INDEX runs_in_line ON runs (source, chain, due, seq) WHERE status = 'queued';
CREATE INDEX runs_not_due ON runs (due) WHERE status = 'queued' AND due > 0;
CREATE INDEX runs_with_room ON runs (source, chain) WHERE room > 0;
CREATE INDEX runs_under_way ON runs (chain) WHERE started IS NOT NULL AND finished IS NULL;
CREATE INDEX runs_finished ON runs (finished) WHERE finished IS NOT NULL;

CREATE TABLE run_files (
    run    INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    path   BLOB NOT NULL,
    source TEXT NOT NULL,
    slot   TEXT CHECK (slot IN ('queued', 'active')),
    event  TEXT NOT NULL,
    size   INTEGER,
    mtime  INTEGER,
    ctime  INTEGER,
    inode  INTEGER,
    PRIMARY KEY (run, path)
) WITHOUT ROWID;
-- One path has at most one run under way and one queued, for each monitor.
CREATE UNIQUE INDEX run_files_slots ON run_files (source, path, slot) WHERE slot IS NOT NULL;
CREATE INDEX run_files_by_path ON run_files (path);

CREATE TABLE attempts (
    run       INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    step      TEXT NOT NULL,
    attempt   INTEGER NOT NULL,
    status    TEXT NOT NULL CHECK (status IN ('running', 'succeeded', 'failed', 'skipped')),
    note      TEXT,
    pid       INTEGER,
    exit_code INTEGER,
    started   REAL NOT NULL,
    finished  REAL,
    pid_seen  REAL,                        -- when that process began, to tell it from a later one with its pid
    output    BLOB,
    UNIQUE (run, step, attempt)
);

-- The intent to archive, quarantine or bring back a file, and then where it went.
CREATE TABLE moves (
    run      INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    source   BLOB NOT NULL,
    target   BLOB NOT NULL,
    size     INTEGER NOT NULL,
    mtime    INTEGER NOT NULL,
    ctime    INTEGER NOT NULL,
    inode    INTEGER NOT NULL,
    tag      TEXT NOT NULL,
    moved_to BLOB,
    PRIMARY KEY (run, source)
) WITHOUT ROWID;

-- Trigger files that are deleted or set aside when their run ends.
CREATE TABLE triggers (
    run      INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    path     BLOB NOT NULL,
    size     INTEGER NOT NULL,
    mtime    INTEGER NOT NULL,
    ctime    INTEGER NOT NULL,
    inode    INTEGER NOT NULL,
    is_aside INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (run, path)
) WITHOUT ROWID;

-- The folders that we write trigger files to.
CREATE TABLE trigger_counters (
    folder BLOB PRIMARY KEY,
    day    TEXT NOT NULL,
    last   INTEGER NOT NULL
) WITHOUT ROWID;

-- The network mounts that have been seen at or below a trigger, archive or quarantine folder, or a root of an inbox.
CREATE TABLE shares (folder BLOB NOT NULL, point BLOB NOT NULL, PRIMARY KEY (folder, point)) WITHOUT ROWID;

CREATE TABLE paused (source TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE skips (chain TEXT PRIMARY KEY, only_critical INTEGER NOT NULL) WITHOUT ROWID;

-- The latest times that each step took, as a JSON list, for `finish_by`.
CREATE TABLE durations (
    chain   TEXT NOT NULL,
    step    TEXT NOT NULL,
    seconds TEXT NOT NULL,
    PRIMARY KEY (chain, step)
) WITHOUT ROWID;

-- For `expect`: when files became ready, and up to when the deadlines have been judged.
CREATE TABLE arrivals (monitor TEXT NOT NULL, ready REAL NOT NULL, name BLOB NOT NULL);
CREATE INDEX arrivals_in_order ON arrivals (monitor, ready);
CREATE TABLE deadlines (monitor TEXT PRIMARY KEY, schedule TEXT NOT NULL, judged REAL NOT NULL) WITHOUT ROWID;

-- Lasting problems for which `on_problem` has been started.
CREATE TABLE problems (
    source TEXT NOT NULL,
    kind   TEXT NOT NULL,
    path   BLOB NOT NULL,
    PRIMARY KEY (source, kind, path)
) WITHOUT ROWID;

-- What the agent last said of each monitor and inbox, as JSON, for `status` and `explain`.
CREATE TABLE reports (source TEXT PRIMARY KEY, last_good_scan REAL, report TEXT NOT NULL);
