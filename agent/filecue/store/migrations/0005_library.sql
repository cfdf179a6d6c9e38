-- What the operating commands need to know when they are given only the state. Definitions are JSON, without secrets.

-- The latest agent: its agent.toml, or else its settings. There is at most one row.
CREATE TABLE agent (definition TEXT NOT NULL);

-- The monitors that an application has made.
CREATE TABLE handlers (
    name       TEXT PRIMARY KEY,
    definition TEXT NOT NULL,
    is_added   INTEGER NOT NULL,  -- by `Agent.add`, so it stays on record when an agent starts without it
    is_current INTEGER NOT NULL   -- the latest agent has it
);

-- Named watches and waits, and what each last said of itself.
CREATE TABLE watches (
    snapshot       INTEGER PRIMARY KEY REFERENCES snapshots ON DELETE CASCADE,
    definition     TEXT NOT NULL,
    last_good_scan REAL,
    report         TEXT NOT NULL
);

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

-- A folder's last listing, while all of its pages are in `pages` and its own stamp can tell whether it still holds.
CREATE TABLE listings (
    folder INTEGER PRIMARY KEY REFERENCES folders ON DELETE CASCADE,
    record BLOB NOT NULL,                -- as MessagePack
    names  BLOB                          -- of its files, packed; NULL if no write to one can matter to the monitor
);

CREATE TRIGGER listing_needs_its_pages AFTER DELETE ON pages
BEGIN
    DELETE FROM listings WHERE folder = old.folder;
END;
