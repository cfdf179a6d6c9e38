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

-- The last round of its watches' notes that has been committed. A power cut can bring back notes that are long past.
ALTER TABLE snapshots ADD COLUMN last_round INTEGER NOT NULL DEFAULT 0;
