-- Runs keep to their version of a file. Foreign keys are off while this runs, so that `runs` can be made anew.

CREATE TABLE new_runs (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    id       TEXT NOT NULL UNIQUE,
    source   TEXT NOT NULL,                -- the monitor or inbox, or ''
    chain    TEXT NOT NULL,
    route    TEXT,
    cause    TEXT NOT NULL,
    status   TEXT NOT NULL
             CHECK (status IN ('queued', 'running', 'succeeded', 'failed', 'vanished', 'superseded', 'cancelled')),
    created  REAL NOT NULL,
    started  REAL,
    finished REAL CHECK ((finished IS NULL) = (status IN ('queued', 'running'))),
    due      REAL NOT NULL,                -- a queued run waits until then; 0 once it may start
    delay    REAL NOT NULL,                -- how far ahead that was, which bounds the wait if the clock is set back
    room     INTEGER NOT NULL,             -- how many more files its batch takes
    waiting  TEXT,
    cancel   INTEGER NOT NULL,
    cursor   TEXT NOT NULL,
    params   TEXT NOT NULL,
    origin   TEXT
);
INSERT INTO new_runs
SELECT seq, id, source, chain, route, cause, status, created, started, finished, due, max(due - created, 0), room,
       waiting, cancel,
       CASE WHEN EXISTS (SELECT 1 FROM attempts WHERE run = seq AND status != 'skipped')
                 OR json_extract(cursor, '$.attempt')
            THEN json_set(json_remove(cursor, '$.retried'), '$.is_bound', json('true'))
            ELSE json_remove(cursor, '$.retried') END,
       params, origin
FROM runs;
DELETE FROM sqlite_sequence WHERE name = 'new_runs';
UPDATE sqlite_sequence SET name = 'new_runs' WHERE name = 'runs';
DROP TABLE runs;
ALTER TABLE new_runs RENAME TO runs;
CREATE INDEX runs_in_line ON runs (source, chain, due, seq) WHERE status = 'queued';
CREATE INDEX runs_not_due ON runs (due) WHERE status = 'queued' AND due > 0;
CREATE INDEX runs_with_room ON runs (source, chain) WHERE room > 0;
CREATE INDEX runs_under_way ON runs (chain) WHERE started IS NOT NULL AND finished IS NULL;
CREATE INDEX runs_finished ON runs (finished) WHERE finished IS NOT NULL;

-- Runs that a command has ended, and that the agent has yet to log and count.
CREATE TABLE unannounced (run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE);

ALTER TABLE run_files ADD COLUMN digest BLOB;
ALTER TABLE run_files ADD COLUMN rounds INTEGER NOT NULL DEFAULT 0;
-- Where versions are compared by content, the snapshot has the hash of each that is still current.
UPDATE run_files SET digest = (
    SELECT files.digest FROM snapshots
    JOIN folders ON folders.snapshot = snapshots.id  -- The path's folder is what is left without its last name.
                AND folders.path = CAST(rtrim(rtrim(run_files.path, replace(run_files.path, '/', '')), '/') AS BLOB)
    JOIN files ON files.folder = folders.id AND files.name = substr(run_files.path, length(folders.path) + 2)
    WHERE snapshots.owner = 'agent' AND snapshots.name = CAST(run_files.source AS BLOB)
      AND files.ctime = run_files.ctime AND files.inode = run_files.inode)
WHERE slot IS NOT NULL AND size IS NOT NULL;

-- The files that wait steps found. In format 2, those were the files of a run that had no monitor or inbox.
CREATE TABLE found_files (
    run      INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    path     BLOB NOT NULL,
    step     TEXT NOT NULL,                -- '' stands for the run's first wait step
    snapshot INTEGER,
    base     BLOB NOT NULL,
    event    TEXT NOT NULL,
    size     INTEGER,
    mtime    INTEGER,
    ctime    INTEGER,
    inode    INTEGER,
    digest   BLOB,
    PRIMARY KEY (run, path)
) WITHOUT ROWID;
CREATE INDEX found_files_by_path ON found_files (path);
INSERT INTO found_files
SELECT run, path, '', NULL, CAST('/' AS BLOB), event, size, mtime, ctime, inode, NULL FROM run_files WHERE source = '';

ALTER TABLE moves ADD COLUMN digest BLOB;
ALTER TABLE moves ADD COLUMN leader BLOB;                          -- for a sibling: the source of its file
ALTER TABLE moves ADD COLUMN is_intact INTEGER NOT NULL DEFAULT 1; -- on the way back: it was not changed meanwhile
ALTER TABLE moves ADD COLUMN landed TEXT;                          -- its stat at `moved_to`, as JSON
ALTER TABLE moves ADD COLUMN is_stranded INTEGER NOT NULL DEFAULT 0;
-- What was moved with a run's files, and is none of them, is a sibling.
UPDATE moves SET leader = (
    SELECT file.source FROM moves file JOIN run_files ON run_files.run = file.run
    WHERE file.run = moves.run AND run_files.path IN (file.source, file.target) LIMIT 1)
WHERE NOT EXISTS (SELECT 1 FROM run_files WHERE run = moves.run AND path IN (moves.source, moves.target));
UPDATE moves SET is_intact = 0
WHERE EXISTS (SELECT 1 FROM run_files WHERE run = moves.run AND path = moves.target
              AND (size != moves.size OR abs(mtime - moves.mtime) > 2000000000));
-- A replay got its file's version only once the file was back.
UPDATE run_files SET (size, mtime, ctime, inode) =
    (SELECT size, mtime, ctime, inode FROM moves WHERE run = run_files.run AND target = run_files.path)
WHERE size IS NULL AND EXISTS (SELECT 1 FROM moves WHERE run = run_files.run AND target = run_files.path);

-- Siblings whose file has been moved, and that follow it once no other run needs them.
CREATE TABLE left_behind (
    path    BLOB PRIMARY KEY,
    version TEXT NOT NULL,
    target  BLOB NOT NULL,
    since   REAL NOT NULL
) WITHOUT ROWID;

-- `markers` now has the versions of all of a file's siblings, and the version of the file that they let through.
ALTER TABLE markers ADD COLUMN file TEXT;                          -- its stat, as JSON
ALTER TABLE markers ADD COLUMN has_left INTEGER NOT NULL DEFAULT 0;
