-- Runs that wait for locks stand in a line of their own, so that the runs behind them can pass.
ALTER TABLE runs ADD COLUMN locks TEXT NOT NULL DEFAULT '';        -- their names, one a line
DROP INDEX runs_in_line;
CREATE INDEX runs_in_line ON runs (source, chain, locks, due, seq) WHERE status = 'queued';

-- What `${NAME}` in the configuration's paths stood for when an agent last read it.
CREATE TABLE variables (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
