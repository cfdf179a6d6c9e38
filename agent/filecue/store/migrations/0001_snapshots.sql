-- What each monitor has seen. Paths and names are the bytes that the file system gave; file times are in ns.

CREATE TABLE snapshots (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    owner    TEXT NOT NULL CHECK (owner IN ('wait', 'agent')),
    name     BLOB NOT NULL,
    criteria TEXT NOT NULL,              -- the patterns and filters that it was last used with, as JSON
    since    INTEGER NOT NULL DEFAULT 0, -- when it got those
    min_size INTEGER NOT NULL,
    used     REAL NOT NULL,
    reset    INTEGER NOT NULL DEFAULT 0, -- its next user starts afresh
    UNIQUE (owner, name)
);

CREATE TABLE folders (
    id        INTEGER PRIMARY KEY,
    snapshot  INTEGER NOT NULL REFERENCES snapshots ON DELETE CASCADE,
    path      BLOB NOT NULL,
    mount     BLOB,                      -- the mount point that it was last listed on
    remote    INTEGER NOT NULL DEFAULT 0,
    baselines TEXT,                      -- first runs that have yet to judge its files, as JSON
    UNIQUE (snapshot, path)
);

-- No foreign key: checking one for each row would slow a first run. Whatever drops a folder drops its files.
CREATE TABLE files (
    folder INTEGER NOT NULL,
    name   BLOB NOT NULL,
    size   INTEGER NOT NULL,
    mtime  INTEGER NOT NULL,
    ctime  INTEGER NOT NULL,
    inode  INTEGER NOT NULL,
    mark   INTEGER NOT NULL,
    digest BLOB,
    PRIMARY KEY (folder, name)
) WITHOUT ROWID;

-- A row says that the files with after < name <= upto are exactly the listing that has this digest.
CREATE TABLE pages (
    folder INTEGER NOT NULL REFERENCES folders ON DELETE CASCADE,
    after  BLOB NOT NULL,
    upto   BLOB,
    digest BLOB NOT NULL,
    PRIMARY KEY (folder, after)
) WITHOUT ROWID;

-- The versions of the marker and checksum file that last released each file. They outlive it, as stale markers do.
CREATE TABLE markers (
    snapshot INTEGER NOT NULL REFERENCES snapshots ON DELETE CASCADE,
    path     BLOB NOT NULL,
    version  TEXT NOT NULL,
    released REAL NOT NULL,
    PRIMARY KEY (snapshot, path)
) WITHOUT ROWID;

-- Changes whose `--exec` failed, and that now stand behind the others.
CREATE TABLE deferred (
    snapshot INTEGER NOT NULL REFERENCES snapshots ON DELETE CASCADE,
    path     BLOB NOT NULL,
    turn     INTEGER NOT NULL,
    PRIMARY KEY (snapshot, path)
) WITHOUT ROWID;
