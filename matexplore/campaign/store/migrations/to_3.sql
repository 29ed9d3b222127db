-- From version 1 or 2, which have the same tables, to version 3.
CREATE TABLE retractions (observation INTEGER PRIMARY KEY REFERENCES observations, time TEXT NOT NULL);
CREATE TABLE imports (observation INTEGER PRIMARY KEY REFERENCES observations, sheet TEXT NOT NULL);
INSERT OR IGNORE INTO settings VALUES ('parts', '[]'), ('property', '1'), ('limits', '[]'),
    ('filters', '{"exclude": [], "require": [], "where": []}');
