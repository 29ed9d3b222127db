-- A campaign file. schema_3.sql goes on, and docs/files.md describes both;
-- a change here needs a new version and a migration.
PRAGMA application_id = 0x4D415458;
PRAGMA user_version = 3;

CREATE TABLE settings (name TEXT PRIMARY KEY, json TEXT NOT NULL);

CREATE TABLE candidates (
    row INTEGER PRIMARY KEY,  -- from 0, as in the feature blocks
    id TEXT NOT NULL UNIQUE,
    composition TEXT,
    columns TEXT              -- a JSON object: the user's other columns
);

-- A block is cut into runs of rows, since SQLite caps a value at 1 GB.
CREATE TABLE feature_blocks (
    name TEXT NOT NULL,
    first_row INTEGER NOT NULL,
    columns TEXT NOT NULL,    -- a JSON list of names
    data BLOB NOT NULL,       -- little-endian float64, row by row
    PRIMARY KEY (name, first_row)
);

CREATE TABLE featurizer (part TEXT PRIMARY KEY, safetensors BLOB NOT NULL);

-- The settings say which one the goal applies to. The first has no name until it is given one.
CREATE TABLE properties (number INTEGER PRIMARY KEY, name TEXT);

CREATE TABLE observations (
    number INTEGER PRIMARY KEY,
    row INTEGER NOT NULL REFERENCES candidates,
    property INTEGER NOT NULL REFERENCES properties,
    value REAL,
    sd REAL,
    status TEXT NOT NULL CHECK (status IN ('measured', 'failed', 'impossible')),
    note TEXT NOT NULL,
    time TEXT NOT NULL,
    supersedes INTEGER UNIQUE REFERENCES observations,
    CHECK ((status = 'measured') = (value IS NOT NULL))
);
CREATE TRIGGER observations_never_change BEFORE UPDATE ON observations
BEGIN SELECT RAISE(ABORT, 'observations are append-only'); END;
CREATE TRIGGER observations_never_go BEFORE DELETE ON observations
BEGIN SELECT RAISE(ABORT, 'observations are append-only'); END;

CREATE TABLE suggestions (
    number INTEGER PRIMARY KEY,
    row INTEGER NOT NULL REFERENCES candidates,
    time TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('pending', 'done', 'withdrawn')),
    method TEXT NOT NULL,
    sampler TEXT,
    mean REAL,
    sd REAL,
    seed INTEGER NOT NULL,
    warm_start TEXT           -- a JSON list: where the next fit begins
);
CREATE INDEX suggestions_by_row ON suggestions (row);
