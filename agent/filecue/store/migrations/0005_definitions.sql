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
