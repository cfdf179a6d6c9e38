-- Changes that a watch or a claim has handed on, and that have not been acknowledged.
CREATE TABLE deliveries (
    snapshot   INTEGER NOT NULL REFERENCES snapshots ON DELETE CASCADE,
    path       BLOB NOT NULL,
    version    TEXT NOT NULL,            -- the stat that the rest is about, as JSON
    number     INTEGER NOT NULL,
    not_before REAL NOT NULL,            -- the time of the retry that was asked for, or 0
    noted      REAL NOT NULL,
    PRIMARY KEY (snapshot, path)
) WITHOUT ROWID;
