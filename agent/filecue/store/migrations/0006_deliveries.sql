-- Sets, order and duplicates. Foreign keys are off while this runs, so that `runs` can be made anew for a new status.

CREATE TABLE new_runs (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    id       TEXT NOT NULL UNIQUE,
    source   TEXT NOT NULL,                -- the monitor or inbox, or ''
    chain    TEXT NOT NULL,
    route    TEXT,
    cause    TEXT NOT NULL,
    -- Not IN, for which SQLite builds a table at each statement.
    status   TEXT NOT NULL CHECK (status = 'queued' OR status = 'running' OR status = 'succeeded' OR status = 'failed'
             OR status = 'vanished' OR status = 'superseded' OR status = 'cancelled' OR status = 'duplicate'),
    created  REAL NOT NULL,
    started  REAL,
    finished REAL CHECK ((finished IS NULL) = (status IN ('queued', 'running'))),
    due      REAL NOT NULL,                -- a queued run waits until then; 0 once it may start, -1 until its turn
    delay    REAL NOT NULL,                -- how far ahead that was, which bounds the wait if the clock is set back
    room     INTEGER NOT NULL,             -- how many more files its batch takes
    waiting  TEXT,
    cancel   INTEGER NOT NULL,
    cursor   TEXT NOT NULL,
    params   TEXT NOT NULL,
    origin   TEXT,
    locks    TEXT NOT NULL DEFAULT ''      -- those that it waits for, one a line
);
INSERT INTO new_runs SELECT * FROM runs;
DELETE FROM sqlite_sequence WHERE name = 'new_runs';
UPDATE sqlite_sequence SET name = 'new_runs' WHERE name = 'runs';
DROP TABLE runs;
ALTER TABLE new_runs RENAME TO runs;
CREATE INDEX runs_in_line ON runs (source, chain, locks, due, seq) WHERE status = 'queued';
CREATE INDEX runs_not_due ON runs (due) WHERE status = 'queued' AND due > 0;
CREATE INDEX runs_with_room ON runs (source, chain) WHERE room > 0;
CREATE INDEX runs_under_way ON runs (chain) WHERE started IS NOT NULL AND finished IS NULL;
CREATE INDEX runs_finished ON runs (finished) WHERE finished IS NOT NULL;

ALTER TABLE run_files ADD COLUMN place INTEGER NOT NULL DEFAULT 0; -- in its set, from 1
ALTER TABLE run_files ADD COLUMN key BLOB;                         -- what a duplicate has in common with it
UPDATE run_files SET key = digest WHERE digest IS NOT NULL;
CREATE INDEX run_files_by_key ON run_files (source, key) WHERE key IS NOT NULL;

-- The places in the line of a monitor with an order. One with no run is kept for a file that is held.
CREATE TABLE line (
    id       INTEGER PRIMARY KEY,
    source   TEXT NOT NULL,
    rank     BLOB,                         -- NULL until its monitor has worked it out
    path     BLOB NOT NULL,
    run      INTEGER UNIQUE REFERENCES runs ON DELETE CASCADE,
    has_turn INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX line_in_order ON line (source, rank);
CREATE INDEX line_by_path ON line (source, path);
CREATE INDEX line_with_turn ON line (source) WHERE has_turn;

-- The number that a sequence awaits, and the later ones that it need not wait for.
CREATE TABLE sequences (
    snapshot   INTEGER NOT NULL REFERENCES snapshots ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    is_awaited INTEGER NOT NULL,
    PRIMARY KEY (snapshot, number, is_awaited)
) WITHOUT ROWID;
