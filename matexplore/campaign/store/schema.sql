-- A campaign file, as docs/files.md describes it. A change here needs a new version and a migration.
PRAGMA application_id = 0x4D415458;
PRAGMA user_version = 5;

CREATE TABLE settings (name TEXT PRIMARY KEY, json TEXT NOT NULL);

CREATE TABLE candidates (
    row INTEGER PRIMARY KEY,  -- from 0, as in the feature blocks
    id TEXT NOT NULL UNIQUE,
    composition TEXT,
    columns TEXT              -- a JSON object: the user's other columns
);

-- A candidate's crystal, as its lattice, species and fractional coords.
CREATE TABLE structures (row INTEGER PRIMARY KEY REFERENCES candidates, json TEXT NOT NULL);

-- At most one row: a byte for each candidate, 1 where a filter or a limit on a column excludes it.
CREATE TABLE excluded (mask BLOB NOT NULL);

-- A block is cut into runs of rows, since SQLite caps a value at 1 GB.
CREATE TABLE feature_blocks (
    name TEXT NOT NULL,
    first_row INTEGER NOT NULL,
    columns TEXT NOT NULL,    -- a JSON list of names
    data BLOB NOT NULL,       -- little-endian float64, row by row
    role TEXT NOT NULL DEFAULT 'features',  -- or 'estimates' or 'descriptors'
    PRIMARY KEY (name, first_row)
);

CREATE TABLE featurizer (part TEXT PRIMARY KEY, safetensors BLOB NOT NULL);

CREATE TABLE properties (
    number INTEGER PRIMARY KEY,
    name TEXT,                -- the first has none until it is given one
    scale TEXT NOT NULL DEFAULT 'auto' CHECK (scale IN ('auto', 'linear', 'log')),
    cost REAL CHECK (cost > 0)  -- of one measurement; with it, a property may be asked for
);

CREATE TABLE goals (
    number INTEGER PRIMARY KEY,
    property INTEGER NOT NULL UNIQUE REFERENCES properties,
    json TEXT NOT NULL
);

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
    bound TEXT NOT NULL DEFAULT '' CHECK (bound IN ('', '<', '>')),  -- the sign before the value
    date TEXT,                -- of the measurement, as the user spelt it; `time` is that of its entry
    CHECK ((status = 'measured') = (value IS NOT NULL))
);
CREATE TRIGGER observations_never_change BEFORE UPDATE ON observations
BEGIN SELECT RAISE(ABORT, 'observations are append-only'); END;
CREATE TRIGGER observations_never_go BEFORE DELETE ON observations
BEGIN SELECT RAISE(ABORT, 'observations are append-only'); END;

-- Results that never were. They stay in the history, and count for nothing.
CREATE TABLE retractions (observation INTEGER PRIMARY KEY REFERENCES observations, time TEXT NOT NULL);

-- The table that an observation came from: the names FILE/WORKSHEET/FOLDER, or the first alone.
CREATE TABLE imports (observation INTEGER PRIMARY KEY REFERENCES observations, sheet TEXT NOT NULL);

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
    warm_start TEXT,          -- a JSON list: where the next fit begins
    property INTEGER REFERENCES properties,  -- what to measure
    low REAL,                 -- the predicted 90% interval
    high REAL
);
CREATE INDEX suggestions_by_row ON suggestions (row);

-- Each column of the pool's table, in order, with its role and the reason for that.
CREATE TABLE columns (
    number INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,       -- such as id, number, category, formula, molecule, outcome or note
    reason TEXT NOT NULL,     -- empty if the user set the role
    json TEXT                 -- whether it gives the ids or formulas, names molecules, or was merged
);

-- A search space, where candidates are drawn and not listed. Widening it adds a row.
CREATE TABLE spaces (number INTEGER PRIMARY KEY, time TEXT NOT NULL, json TEXT NOT NULL);

-- Results of related campaigns or sheets. Their candidates need not be in the pool.
CREATE TABLE related (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE related_results (
    number INTEGER PRIMARY KEY,
    related INTEGER NOT NULL REFERENCES related,
    candidate TEXT NOT NULL,  -- a JSON object: its id, settings, formula or structure
    property TEXT NOT NULL,
    value REAL,
    sd REAL,
    status TEXT NOT NULL,
    bound TEXT NOT NULL DEFAULT ''
);

-- The programs and calculators of closed loops. The fingerprint changes when one does.
CREATE TABLE oracles (number INTEGER PRIMARY KEY, label TEXT NOT NULL, fingerprint TEXT NOT NULL);

-- The suggestions that a loop has made, and its observations.
CREATE TABLE runs (
    suggestion INTEGER PRIMARY KEY REFERENCES suggestions,
    oracle INTEGER NOT NULL REFERENCES oracles
);
CREATE TABLE computed (
    observation INTEGER PRIMARY KEY REFERENCES observations,
    oracle INTEGER NOT NULL REFERENCES oracles
);

-- Known compounds, against which a candidate's stability is judged.
CREATE TABLE competitors (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    composition TEXT NOT NULL,
    json TEXT NOT NULL        -- as in structures
);

-- A candidate or a competitor after relaxation, with its total energy in eV if that is known.
CREATE TABLE relaxed (
    number INTEGER PRIMARY KEY,
    row INTEGER REFERENCES candidates,
    competitor INTEGER REFERENCES competitors,
    oracle INTEGER NOT NULL REFERENCES oracles,
    energy REAL,
    json TEXT NOT NULL,       -- as in structures
    first_observation INTEGER REFERENCES observations,  -- of a candidate's run
    last_observation INTEGER REFERENCES observations,
    CHECK ((row IS NULL) != (competitor IS NULL))
);
