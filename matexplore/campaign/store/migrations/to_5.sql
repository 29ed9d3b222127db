-- From version 4 to version 5. schema.sql explains the tables.
CREATE TABLE columns (
    number INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,
    reason TEXT NOT NULL,
    json TEXT
);
CREATE TABLE spaces (number INTEGER PRIMARY KEY, time TEXT NOT NULL, json TEXT NOT NULL);
CREATE TABLE related (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE related_results (
    number INTEGER PRIMARY KEY,
    related INTEGER NOT NULL REFERENCES related,
    candidate TEXT NOT NULL,
    property TEXT NOT NULL,
    value REAL,
    sd REAL,
    status TEXT NOT NULL,
    bound TEXT NOT NULL DEFAULT ''
);
CREATE TABLE oracles (number INTEGER PRIMARY KEY, label TEXT NOT NULL, fingerprint TEXT NOT NULL);
CREATE TABLE runs (
    suggestion INTEGER PRIMARY KEY REFERENCES suggestions,
    oracle INTEGER NOT NULL REFERENCES oracles
);
CREATE TABLE computed (
    observation INTEGER PRIMARY KEY REFERENCES observations,
    oracle INTEGER NOT NULL REFERENCES oracles
);
CREATE TABLE competitors (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    composition TEXT NOT NULL,
    json TEXT NOT NULL
);
CREATE TABLE relaxed (
    number INTEGER PRIMARY KEY,
    row INTEGER REFERENCES candidates,
    competitor INTEGER REFERENCES competitors,
    oracle INTEGER NOT NULL REFERENCES oracles,
    energy REAL,
    json TEXT NOT NULL,
    first_observation INTEGER REFERENCES observations,
    last_observation INTEGER REFERENCES observations,
    CHECK ((row IS NULL) != (competitor IS NULL))
);

-- The chance of a better candidate was that of another model.
DELETE FROM settings WHERE name = 'outlook';
